"""What sends spans in the tests: the agents in agents/, and requests that can be sent twice."""

import json
import secrets
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

from harness import CANARY
from processes import DEADLINE, HERE, built, environment

# The run that each of the four SDK agents makes.
SDK_LINES = [
    ("find_order", "call_1", "ok", None),
    ("charge_card", "call_2", "error", None),
    ("close_account", "call_3", "denied", False),
]


def run_agent(name, receiver, *arguments, protocol="http/protobuf", compression=None):
    """Run an agent against a Spanseal or a Collector. An SDK agent returns its trace id."""
    address = receiver.grpc if protocol == "grpc" else receiver.http
    variables = {
        "OTEL_SERVICE_NAME": "support-agent",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        # Without this, the JavaScript SDK keeps failed exports to itself.
        "OTEL_LOG_LEVEL": "warn",
    }
    if compression:
        variables["OTEL_EXPORTER_OTLP_COMPRESSION"] = compression
    # Some SDKs put the command line into the resource.
    command = [*_command(name), *arguments, f"--password={CANARY}"]
    done = subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=DEADLINE
    )
    # An SDK reports a refused export, of any signal, only on standard error.
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


class Run:
    """A run of one call as an OTLP/JSON request. `padding` adds bytes that scrubbing keeps."""

    def __init__(self, padding=0):
        self.id = secrets.token_hex(16)
        root = self._span({"gen_ai.operation.name": "invoke_agent"})
        call = self._span(
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "find_order",
                "gen_ai.tool.call.arguments": json.dumps({"query": CANARY}),
                "gen_ai.tool.call.result": f"shipped {CANARY}",
            }
        )
        call["parentSpanId"] = root["spanId"]
        self.span_ids = [call["spanId"], root["spanId"]]
        resource = {"service.name": "support-agent", "padding": "x" * padding}
        self.resource_spans = {
            "resource": {"attributes": _attributes(resource)},
            "scopeSpans": [{"spans": [call, root]}],
        }

    def _span(self, attributes):
        now = time.time_ns()
        return {
            "traceId": self.id,
            "spanId": secrets.token_hex(8),
            "name": attributes["gen_ai.operation.name"],
            "startTimeUnixNano": str(now),
            "endTimeUnixNano": str(now + 1000),
            "attributes": _attributes(attributes),
        }


def send(receiver, *runs):
    """Post the runs in one request, and return the HTTP status."""
    body = json.dumps({"resourceSpans": [run.resource_spans for run in runs]})
    connection = HTTPConnection(receiver.http, timeout=DEADLINE)
    try:
        connection.request("POST", "/v1/traces", body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        assert b"rejectedSpans" not in reply.read()
        return reply.status
    finally:
        connection.close()


def _attributes(values):
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def _command(name):
    agents = HERE / "agents"
    python = [Path(sys.executable).with_name("opentelemetry-instrument"), sys.executable]
    match name:
        case "python":
            return [*python, agents / "python/sdk_agent.py"]
        case "pydantic-ai":
            return [*python, agents / "python/pydantic_agent.py"]
        case "javascript":
            return [built("agents/build", "js"), agents / "js/sdk-agent.mjs"]
        case "vercel-ai":
            return [built("agents/build", "js"), agents / "js/vercel-agent.mjs"]
        case "go":
            return [built("agents/build", "go")]
        case "java":
            return ["java", "-cp", built("agents/build", "java"), "Agent"]
    raise ValueError(f"there is no agent named {name}")
