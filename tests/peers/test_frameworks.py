"""Live agent frameworks with scripted models: a success, a failure, an approval and a denial."""

import pytest
from checks import assert_forwarded_hashes, assert_no_leak, assert_seal_announced
from processes import wait_for
from senders import run_agent

FOUND = ("find_order", "call_1", "ok", None)
DECLINED = ("charge_card", "call_2", "error", None)
APPROVED = ("refund_order", "call_3", "ok", True)
# The same tool as in the approved call, so that only the id tells the two apart.
DENIED = ("refund_order", "call_4", "denied", False)
FIRST_PAUSE = ("refund_order", "call_3", "pending", None)
SECOND_PAUSE = ("refund_order", "call_4", "pending", None)

each_framework = pytest.mark.parametrize("framework", ["pydantic-ai", "vercel-ai"])


@pytest.fixture(autouse=True)
def _chain(spanseal, backend):
    backend.start()
    spanseal.serve("--forward", f"http://{backend.http}")


@each_framework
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


def conversation(spanseal):
    """The three runs in their order, once each of the first two names the next."""

    def all_safe():
        runs = spanseal.wait_all_sealed(3)
        return all(run["verdict"] == "safe" for run in runs) and runs

    runs = [spanseal.evidence(run["run_id"]) for run in wait_for(all_safe, "three safe runs")]
    runs.sort(key=lambda run: run.calls[0]["started_at"])
    assert [run.lines() for run in runs] == [
        [FOUND, DECLINED, FIRST_PAUSE],
        [APPROVED, SECOND_PAUSE],
        [DENIED],
    ]
    ids = [run.header["run_id"] for run in runs]
    assert [run.header["continued_in"] for run in runs] == [ids[1:2], ids[2:], []]
    return ids


@each_framework
def test_each_resumption_is_a_run_that_continues_the_one_before(spanseal, backend, framework):
    run_agent(framework, spanseal)

    conversation(spanseal)
    assert_no_leak(spanseal, backend)


def test_a_conversation_over_three_processes_is_safe(spanseal, backend, tmp_path_factory):
    state = tmp_path_factory.mktemp("agent") / "history.json"
    for count in (1, 2, 3):
        run_agent("pydantic-ai", spanseal, f"--state={state}")
        spanseal.wait_all_sealed(count)

    asked, approved, refused = conversation(spanseal)
    first, *rest = (spanseal.folder / f"{run}.json" for run in (asked, approved, refused))
    spanseal.verify(first, *rest, "--require", "safe")
    assert spanseal.disclose(approved, 1, "approver") == {"approver": '"CANARY-reviewer"'}
    assert spanseal.disclose(refused, 1, "arguments") == {"arguments": '{"query":"CANARY-again"}'}
    assert_no_leak(spanseal, backend)
