"""Live agent frameworks with scripted models: a success, a failure, an approval and a denial."""

import pytest
from checks import assert_forwarded_hashes, assert_no_leak, assert_seal_announced
from senders import run_agent

FOUND = ("find_order", "call_1", "ok", None)
DECLINED = ("charge_card", "call_2", "error", None)
APPROVED = ("refund_order", "call_3", "ok", True)
# The same tool as in the approved call, so that only the id tells the two apart.
DENIED = ("refund_order", "call_4", "denied", False)

pytestmark = pytest.mark.parametrize("framework", ["pydantic-ai", "vercel-ai"])


@pytest.fixture(autouse=True)
def _chain(spanseal, backend):
    backend.start()
    spanseal.serve("--forward", f"http://{backend.http}")


def test_a_conversation_under_one_span_is_one_safe_run(spanseal, backend, framework):
    run_agent(framework, spanseal, "--one-trace")

    (run,) = spanseal.wait_all_sealed(1)
    evidence = spanseal.evidence(run["run_id"])
    assert evidence.lines() == [FOUND, DECLINED, APPROVED, DENIED]
    assert (evidence.receipt["verdict"], evidence.receipt["reasonCodes"]) == ("safe", [])
    assert spanseal.disclose(run["run_id"], 3, "arguments") == {
        "arguments": '{"query":"CANARY-order"}'
    }
    assert_forwarded_hashes(backend, evidence)
    assert_seal_announced(backend, evidence)
    assert_no_leak(spanseal, backend)


def test_each_resumption_is_a_run_without_the_earlier_calls(spanseal, backend, framework):
    run_agent(framework, spanseal)

    runs = [spanseal.evidence(run["run_id"]) for run in spanseal.wait_all_sealed(3)]
    paused = ["capture.request_unmatched"]
    assert sorted((run.lines(), run.receipt["reasonCodes"]) for run in runs) == sorted(
        [([FOUND, DECLINED], paused), ([APPROVED], paused), ([DENIED], [])]
    )
    for run in runs:
        assert_seal_announced(backend, run)
    assert_no_leak(spanseal, backend)
