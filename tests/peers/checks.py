"""Assertions that several test files share."""

from harness import files_with_canary
from senders import SDK_LINES


def assert_sdk_run(evidence):
    """The evidence is that of an SDK agent's whole run."""
    assert evidence.lines() == SDK_LINES
    assert evidence.header["service"] == "support-agent"
    assert evidence.header["gaps"] == []
    assert (evidence.receipt["verdict"], evidence.receipt["confidence"]) == ("safe", "high")


def assert_forwarded_hashes(backend, evidence):
    """Every copy of a tool span arrives with its manifest line's hashes in place of content."""
    calls = [call for call in evidence.calls if call["source"] == "span"]
    assert any(call["arguments"] and call["result"] for call in calls)
    for call in calls:
        for span in backend.wait_spans(call["span_ids"]):
            for field in ("arguments", "result"):
                expected = call[field] and f"sha256:{call[field]['sha256']}"
                assert span["attributes"].get(f"gen_ai.tool.call.{field}") == expected


def assert_seal_announced(backend, evidence):
    records = backend.wait_event("spanseal.run.sealed", evidence.header["run_id"])
    expected = {
        "spanseal.receipt.id": evidence.receipt["id"],
        "spanseal.verdict": evidence.receipt["verdict"],
        "spanseal.revision": evidence.header["revision"],
    }
    assert any(expected.items() <= record["attributes"].items() for record in records), records


def assert_sdk_run_forwarded(backend, evidence):
    """The backend has an SDK agent's spans, log record and metric, and the seal."""
    assert_forwarded_hashes(backend, evidence)
    assert_seal_announced(backend, evidence)
    (record,) = backend.wait_event("support.answered", evidence.header["run_id"])
    assert record["body"] == {"stringValue": "[withheld]"}
    (point,) = backend.wait_metric("support.tickets")["sum"]["dataPoints"]
    assert float(point.get("asInt") or point["asDouble"]) == 1


def assert_no_leak(*servers):
    """Stop the servers. No canary is readable in their data, logs, exports or output."""
    for server in servers:
        # Before the stop as well, which removes a database's journal.
        assert files_with_canary(server.folder) == []
        server.stop()
        assert files_with_canary(server.folder) == []
