"""Delivery to a real S3 server."""

import pytest
from harness import CANARY, Spanseal
from pods import fetch
from processes import servers_in, wait_for
from seaweed import BUCKET, CREDENTIALS, Seaweed
from senders import Run, send


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with servers_in(tmp_path_factory.mktemp("s3")) as make:
        yield make(Seaweed, "seaweed").start()


def delivering(make, seaweed, **changes):
    bucket = {"bucket": BUCKET, "prefix": "agents/live", "endpoint": seaweed.endpoint}
    return make(Spanseal, "spanseal", {"delivery": {"s3": bucket | CREDENTIALS | changes}}).serve()


def backlog_is(spanseal, count):
    metrics = f"http://{spanseal.api}/metrics"
    line = f"\nspanseal_delivery_backlog_bundles {count}\n"
    wait_for(lambda: line in fetch(metrics).text, f"a backlog of {count}")


def delivered(spanseal, seaweed, row):
    """The verified bundle of a listed run."""
    text = seaweed.get(f"agents/live/{row['run_id']}.{row['revision']}.{row['receipt_id']}.json")
    assert text
    assert CANARY not in text
    bundle = spanseal.folder / "delivered.json"
    bundle.write_text(text)
    return spanseal.verify(bundle)


def test_each_revision_reaches_the_bucket_and_verifies(make, seaweed):
    spanseal = delivering(make, seaweed)
    run = Run()
    assert send(spanseal, run) == 200
    first = spanseal.wait_sealed(run.id)
    run.resource_spans["scopeSpans"][0]["spans"][0]["spanId"] = "ab" * 8
    assert send(spanseal, run) == 200
    second = spanseal.wait_sealed(run.id, call_count=2)

    backlog_is(spanseal, 0)
    assert [len(delivered(spanseal, seaweed, row).calls) for row in (first, second)] == [1, 2]


@pytest.mark.parametrize(("fault", "cause"), [("down", "request"), ("wrong key", "403")])
def test_sealing_goes_on_while_the_bucket_takes_nothing(make, seaweed, fault, cause):
    down = {"endpoint": f"http://{seaweed.new_address()}"}
    wrong = {"secret_access_key": "wrong-secret"}
    spanseal = delivering(make, seaweed, **(down if fault == "down" else wrong))
    assert send(spanseal, *(Run() for _ in range(200))) == 200
    rows = spanseal.wait_all_sealed(200)
    wait_for(lambda: "is not delivered" in spanseal.log(), "the failure to be logged")
    backlog_is(spanseal, 200)
    assert cause in spanseal.log()
    assert "wrong-secret" not in spanseal.log()

    spanseal.kill()
    spanseal.config["delivery"]["s3"] |= CREDENTIALS | {"endpoint": seaweed.endpoint}
    backlog_is(spanseal.serve(), 0)
    for row in rows[::20]:
        assert delivered(spanseal, seaweed, row).header["run_id"] == row["run_id"]
