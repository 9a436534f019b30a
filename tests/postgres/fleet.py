"""Replicas on one database, spans to spread over them, and ways to hold the database up."""

import contextlib
import json
import secrets
import shutil
import subprocess
from http.client import HTTPConnection, HTTPException

from harness import CANARY, Spanseal
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from processes import DEADLINE, wait_for


class Fleet:
    """Makes replicas that share keys, as from one Secret. `admin` is for commands."""

    def __init__(self, make, url):
        self._make, self._url, self._count = make, url, 0
        generator = make(Spanseal, "keys")
        generator.cli("key", "generate")
        self.keys = generator.data / "keys"
        self.admin = self.replica()

    def replica(self, url=None, **config):
        """One that is not started yet."""
        self._count += 1
        config = {"keys": str(self.keys), **config}
        return self._make(Spanseal, f"replica-{self._count}", config, ["--store", url or self._url])

    def receiver(self, url=None, **config):
        """A receive-only replica, which has no key but intake.pem."""
        self.admin.cli("key", "public")
        replica = self.replica(url, role="receiver", keys=".", **config)
        shutil.copy(self.keys / "intake.pem", replica.folder)
        return replica


class Trace:
    """An HTTP request, an ordinary span under it, and calls under that.

    The first two are not known to belong to a run until a call arrives.
    """

    def __init__(self, calls=1):
        self.id = secrets.token_hex(16)
        self.root = self._span("POST /chat", b"", {"http.request.method": "POST"})
        self.step = self._span("plan", self.root.span_id, {})
        self.calls = [self._call(number) for number in range(calls)]
        self.spans = [*self.calls, self.step, self.root]

    def assert_whole(self, evidence):
        """Each call is in the manifest once, and no span between it and the root is missing."""
        expected = [[call.span_id.hex()] for call in self.calls]
        assert [call["span_ids"] for call in evidence.calls] == expected
        assert (evidence.header["root"], evidence.header["gaps"]) == ("local", [])

    def _call(self, number):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "find_order",
            "gen_ai.tool.call.arguments": json.dumps({"query": CANARY}),
            "gen_ai.tool.call.result": f"{CANARY} {number}",
        }
        return self._span("execute_tool find_order", self.step.span_id, attributes, number + 1)

    def _span(self, name, parent, attributes, second=0):
        start = (1_800_000_000 + second) * 10**9
        return Span(
            trace_id=bytes.fromhex(self.id),
            span_id=secrets.token_bytes(8),
            parent_span_id=parent,
            name=name,
            start_time_unix_nano=start,
            end_time_unix_nano=start + 1000,
            attributes=pairs(attributes),
        )


def pairs(values):
    return [{"key": key, "value": {"string_value": value}} for key, value in values.items()]


def request(spans, service="support-agent"):
    resource = {"attributes": pairs({"service.name": service})}
    return ExportTraceServiceRequest(
        resource_spans=[{"resource": resource, "scope_spans": [{"spans": spans}]}]
    )


def post(replica, message):
    """Send spans or a whole request. Returns the HTTP status, or None if no reply came."""
    body = (request(message) if isinstance(message, list) else message).SerializeToString()
    with contextlib.closing(HTTPConnection(replica.http, timeout=DEADLINE)) as connection:
        try:
            connection.request(
                "POST", "/v1/traces", body, {"Content-Type": "application/x-protobuf"}
            )
            reply = connection.getresponse()
            refusals = reply.read()
        except (ConnectionError, HTTPException):
            return None
    assert (reply.status, refusals) == (200, b"") or reply.status == 503, (reply.status, refusals)
    return reply.status


def deliver(replica, message):
    """Send until it is acknowledged, as an exporter does."""
    wait_for(lambda: post(replica, message) == 200, "an acknowledgement")


@contextlib.contextmanager
def writes_held(database, table):
    """Meanwhile, a transaction that writes to `table` waits there."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(database.psql(), **pipes) as psql:
        print(f"BEGIN; LOCK {table} IN SHARE MODE; SELECT 'held';", file=psql.stdin, flush=True)
        assert psql.stdout.readline() == "held\n"
        yield


def is_waiting(database, locktype):
    query = f"SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = '{locktype}'"
    return database.sql(query) != "0"
