"""Any replica takes any span, and each run is sealed once, into one ledger."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import Trace, deliver, is_waiting, post, request, writes_held
from harness import CANARY, Evidence, Spanseal
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from otelcol import Backend
from processes import REPOSITORY, wait_for

CAPTURES = REPOSITORY.parent / "shared/captures"


def exported(spanseal, count):
    """The verified evidence of all runs by id, once there are `count` and all are sealed."""
    assert len(spanseal.wait_all_sealed(count)) == count
    spanseal.cli("export", "--all", "--out", "bundles")
    (spanseal.folder / "issuer.pem").write_text(spanseal.cli("key", "public"))
    spanseal.cli("verify", "bundles", "--key", "issuer.pem")
    found = {}
    for path in (spanseal.folder / "bundles").iterdir():
        bundle = json.loads(path.read_text())
        header, *calls = map(json.loads, bundle["manifest"].splitlines())
        found[header["run_id"]] = Evidence(header, calls, bundle["receipt"]["payload"], [])
    return found


def test_three_replicas_lose_and_double_nothing_through_kills_and_restarts(fleet, database, make):
    chance = random.Random(8)
    backend = make(Backend, "backend").start()
    forward = f"--forward=http://{backend.http}"
    replicas = [fleet.replica(seal={"grace": "50ms"}).serve(forward) for _ in range(3)]

    traces = [Trace(chance.choice([1, 2, 5, 20])) for _ in range(400)]
    # A third is sent twice, in other company. Most spans stay near their trace's others, so that
    # replicas meet on a run, and some come long after its seal.
    stream = [
        (number + chance.choice([10, 10, 10, 200]) * chance.random(), span)
        for number, trace in enumerate(traces)
        for span in trace.spans
        for _ in range(chance.choice([1, 1, 2]))
    ]
    spans = [span for _, span in sorted(stream, key=lambda entry: entry[0])]
    batches = [request(spans[start : start + 8]) for start in range(0, len(spans), 8)]
    statuses = []

    def send(batch):
        def acknowledged():
            statuses.append(status := post(chance.choice(replicas), batch))
            return status == 200

        wait_for(acknowledged, "an acknowledgement")

    faults = [*replicas, database, *replicas, database, *reversed(replicas), database]
    share = len(batches) // len(faults) + 1
    with ThreadPoolExecutor(6) as senders:
        for number, victim in enumerate(faults):
            sent = [senders.submit(send, batch) for batch in batches[number * share :][:share]]
            sent[len(sent) // 3].result()
            if victim is database:
                (database.stop if number == 7 else database.kill)()
                database.start()
            else:
                victim.kill()
                victim.serve(forward)
            for one in sent:
                one.result()
    assert set(statuses) == {200, 503, None}

    runs = exported(fleet.admin, len(traces))
    for trace in traces:
        trace.assert_whole(runs[trace.id])
    revisions = [run.header["revision"] for run in runs.values()]
    assert max(revisions) > 1
    assert database.sql("SELECT size FROM head") == str(sum(revisions))
    fleet.admin.cli("ledger", "verify")

    wait_for(
        lambda: json.loads(fleet.admin.cli("queue", "--json"))["queued_bytes"] == 0, "no queue"
    )
    lines = {call["span_ids"][0]: call for run in runs.values() for call in run.calls}
    copies = backend.wait_spans(lines)
    assert len(copies) > len(lines)
    for copy in copies:
        for field in ("arguments", "result"):
            sealed = lines[copy["spanId"]][field]["sha256"]
            assert copy["attributes"][f"gen_ai.tool.call.{field}"] == f"sha256:{sealed}"

    for trace in chance.sample(traces, 10):
        last = len(trace.calls)
        assert fleet.admin.disclose(trace.id, last, "result") == {
            "result": f'"{CANARY} {last - 1}"'
        }
    assert "deadlock" not in database.log()
    assert CANARY not in database.log() + "".join(replica.log() for replica in replicas)
    # Nothing but the keys needs a disk.
    assert not any(replica.data.exists() for replica in replicas)


@pytest.mark.parametrize("capture", ["mcp-sdk", "fastmcp", "pydantic-ai-mcp"])
def test_mcp_client_and_server_spans_at_different_replicas_give_the_lines_of_one(
    capture, fleet, make
):
    files = sorted((CAPTURES / capture).glob("traces-*.binpb"))
    alone = make(Spanseal, "alone")
    alone.cli("seal", *files, "--out", "out")
    expected = exported(alone, len(alone.runs()))

    def side(path, of_server):
        message = ExportTraceServiceRequest.FromString(path.read_bytes())
        for scope in (scope for group in message.resource_spans for scope in group.scope_spans):
            kept = [s for s in scope.spans if (s.kind == Span.SPAN_KIND_SERVER) == of_server]
            del scope.spans[:]
            scope.spans.extend(kept)
        return message

    def send_side(of_server):
        replica = fleet.receiver(seal=timers).serve()
        for path in files:
            assert post(replica, side(path, of_server)) == 200

    timers = {"grace": "100ms", "remote_grace": "100ms", "idle_timeout": "2s"}
    send_side(of_server=True)
    assert fleet.admin.runs()
    send_side(of_server=False)
    fleet.replica(seal=timers).serve()
    found = exported(fleet.admin, len(expected))

    def unsalted(run):
        # A conversation's pseudonym depends on the store's keys.
        lines = [{**run.header, "conversation": bool(run.header["conversation"])}, *run.calls]
        return [
            {k: v.get("form") if isinstance(v, dict) else v for k, v in n.items()} for n in lines
        ]

    assert any(len(call["span_ids"]) > 1 for run in found.values() for call in run.calls)
    assert {id: unsalted(run) for id, run in found.items()} == {
        id: unsalted(run) for id, run in expected.items()
    }


def test_a_link_that_one_replica_stores_while_another_makes_the_run_is_sealed(fleet, database):
    sealer, other = fleet.replica().serve(), fleet.receiver().serve()
    trace = Trace()
    with ThreadPoolExecutor() as background:
        with writes_held(database, "links"):
            link = background.submit(deliver, other, [trace.step])
            wait_for(lambda: is_waiting(database, "relation"), "the link to be held up")
            deliver(sealer, [*trace.calls, trace.root])
            wait_for(
                lambda: is_waiting(database, "advisory") or sealer.runs()[0]["revision"],
                "the sealer to reach the run",
            )
        link.result()
    trace.assert_whole(sealer.evidence(trace.id))


def test_replicas_that_start_together_make_one_store(fleet, database):
    replicas = [fleet.replica() for _ in range(4)]
    with ThreadPoolExecutor(len(replicas)) as starters:
        list(starters.map(Spanseal.serve, replicas))
    trace = Trace(2)
    for replica, span in zip(replicas, trace.spans, strict=True):
        assert post(replica, [span]) == 200
    trace.assert_whole(fleet.admin.evidence(trace.id, call_count=2))
    assert database.sql("SELECT count(*) FROM head, identity, signing_keys") == "1"


def test_a_replica_without_the_stores_keys_makes_none(fleet):
    fleet.admin.cli("key", "public")
    stranger = fleet.replica(keys="keys")
    with pytest.raises(AssertionError, match=r"intake\.pem is missing"):
        stranger.serve()
    assert not (stranger.folder / "keys").exists()


def test_stores_in_two_schemas_of_one_database_each_have_a_sealer(fleet, database):
    database.sql("CREATE SCHEMA other")
    urls = [database.url(), database.url() + "?options=-csearch_path%3Dother"]
    for replica in [fleet.replica(url).serve() for url in urls]:
        trace = Trace()
        deliver(replica, trace.spans)
        trace.assert_whole(replica.evidence(trace.id))
        assert len(replica.runs()) == 1


def test_times_are_the_databases(fleet, database):
    trace, admin = Trace(), fleet.admin
    (admin.folder / "spans.binpb").write_bytes(request(trace.spans).SerializeToString())
    sealing = admin._command("seal", "spans.binpb", "--out", "out")
    admin._run(["faketime", "--exclude-monotonic", "-f", "-400d", *sealing], status=0)
    for time in [admin.runs()[0]["last_seen"], admin.evidence(trace.id).receipt["issuedAt"]]:
        assert database.sql(f"SELECT now() - '{time}' BETWEEN '0' AND '1 hour'") == "t"


def test_names_that_postgresql_cannot_hold_stop_nothing(fleet, make):
    backend = make(Backend, "backend").start()
    replica, trace = fleet.replica().serve(f"--forward=http://{backend.http}"), Trace()
    long_key = "app." + random.Random(1).randbytes(3000).hex()
    for key in ["app.\0", long_key, "app.note"]:
        trace.root.attributes.add(key=key).value.string_value = CANARY
    deliver(replica, request(trace.spans, service="support\0agent"))
    trace.assert_whole(replica.evidence(trace.id))
    replica.stop()
    assert "app.note" in replica.cli("withheld")
