"""The ledger against Go's libraries, the JavaScript verifier and someone else's witness."""

import base64
import json
import os
import shutil

import pytest
from parties import Tracekit, Witness, ask, execute, judge, sealed_bundle
from processes import REPOSITORY, wait_for
from senders import Run, send

BOTH = pytest.mark.parametrize("kind", [Witness, Tracekit])


def javascript(spanseal, bundle, witness):
    script, key = REPOSITORY / "verifier/verify.mjs", spanseal.folder / "issuer.pem"
    return execute("node", script, bundle, "--key", key, "--policy", witness.policy).returncode


def with_other_time(proof):
    """The proof with its cosignature's time moved by a second."""
    rest, encoded = proof.rstrip("\n").rsplit(" ", 1)
    line = bytearray(base64.b64decode(encoded))
    line[11] ^= 1
    return f"{rest} {base64.b64encode(line).decode()}\n"


@BOTH
def test_go_and_javascript_accept_our_checkpoints_proofs_and_cosignatures(make, spanseal, kind):
    witness = make(kind, "witness").start(spanseal)
    spanseal.serve()
    bundles = [sealed_bundle(spanseal) for _ in range(7)]

    def go(proof):
        command = [os.environ["GO_LEDGER"], witness.log_key, witness.key, f"http://{spanseal.api}"]
        return execute(*command, stdin=proof.encode())

    for size, bundle in enumerate(bundles, 1):
        done = go(json.loads(bundle.read_text())["ledger"])
        assert (done.returncode, done.stdout) == (0, f"{size} 7\n".encode()), done.stderr
    assert len(judge(spanseal, bundle, "--policy", witness.policy)["ledger"]["witnesses"]) == 1
    assert javascript(spanseal, bundle, witness) == 0

    parts = json.loads(bundle.read_text())
    for edited in with_other_time(parts["ledger"]), parts["ledger"].replace("index 6", "index 5"):
        bundle.write_text(json.dumps(parts | {"ledger": edited}))
        assert go(edited).returncode == 1
        assert javascript(spanseal, bundle, witness) == 1
        judge(spanseal, bundle, "--policy", witness.policy, status=1)


@BOTH
def test_a_restored_and_resealed_run_is_refused_by_witness_and_policy(make, spanseal, kind):
    witness = make(kind, "witness").start(spanseal)
    spanseal.serve()
    sealed_bundle(spanseal)
    spanseal.cli("backup", spanseal.folder / "backup")
    honest, rewritten = Run(), Run()
    send(spanseal, honest)
    spanseal.evidence(honest.id)
    bundle = spanseal.folder / f"{honest.id}.json"
    judge(spanseal, bundle, "--policy", witness.policy)
    spanseal.stop()

    # The operator seals another version of the run while the witness is not asked.
    shutil.rmtree(spanseal.data)
    (spanseal.folder / "backup").rename(spanseal.data)
    settings = spanseal.config.pop("ledger")
    for span in rewritten.resource_spans["scopeSpans"][0]["spans"]:
        span["traceId"] = honest.id
    send(spanseal.serve(), rewritten)
    spanseal.wait_sealed(honest.id)
    spanseal.stop()

    spanseal.config["ledger"] = settings
    spanseal.serve()
    wait_for(lambda: "spanseal_ledger_halted 1" in ask(spanseal.api, "/metrics")[1], "the halt")
    assert spanseal.evidence(honest.id).calls[0]["span_ids"] == rewritten.span_ids[:1]
    assert "too few" in judge(spanseal, bundle, "--policy", witness.policy, status=1)["problem"]
    assert javascript(spanseal, bundle, witness) == 1
    assert send(spanseal, Run()) == 200
