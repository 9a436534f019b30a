"""RFC 3161, with `openssl ts` as the authority and as a second verifier."""

import base64
import json
import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from parties import P256, P384, RSA, STAMPING, Authority, ask, execute, judge, sealed_bundle
from processes import REPOSITORY, wait_for


def use(spanseal, *authorities, **settings):
    endpoints = [{"endpoint": authority.url, **settings} for authority in authorities]
    spanseal.config["ledger"] = {
        "timestamp_authorities": endpoints,
        "interval": "100ms",
        "timeout": "30s",
    }
    return spanseal.serve()


def checkpoint(bundle):
    return (json.loads(bundle.read_text())["ledger"].split("\n\n")[1] + "\n").encode()


def responses(bundle):
    return [base64.b64decode(text) for text in json.loads(bundle.read_text())["timestamps"]]


def with_response(bundle, response, name="edited.json"):
    parts = json.loads(bundle.read_text()) | {"timestamps": [base64.b64encode(response).decode()]}
    bundle.with_name(name).write_text(json.dumps(parts))
    return bundle.with_name(name)


@pytest.mark.parametrize(
    ("key", "digest", "certificate_id"),
    [
        (RSA, "sha256", "sha1"),
        (RSA, "sha512", "sha512"),
        (P256, "sha256", "sha256"),
        (P384, "sha384", "sha256"),
    ],
)
def test_openssl_is_the_authority_and_verifies_the_token(
    make, spanseal, key, digest, certificate_id
):
    authority = make(Authority, "authority", key, digest, certificate_id)
    bundle = sealed_bundle(use(spanseal, authority, root_file=str(authority.root)))

    (response,) = responses(bundle)
    (authority.folder / "ours").write_bytes(response)
    (authority.folder / "data").write_bytes(checkpoint(bundle))
    files = ["-data", "data", "-in", "ours", "-CAfile", "root.pem"]
    assert b"Verification: OK" in authority.openssl("ts", "-verify", *files)

    stamped = judge(spanseal, bundle, "--timestamp-root", authority.root)["ledger"]["timestamp"]
    assert stamped["authority"] == "CN=signer"
    assert abs(datetime.fromisoformat(stamped["time"]) - datetime.now(UTC)) < timedelta(minutes=5)
    assert judge(spanseal, bundle)["ledger"]["unchecked_timestamps"] == 1
    spanseal.cli("ledger", "verify")


def test_a_wrong_imprint_root_or_key_usage_fails(make, spanseal):
    authority, stranger = make(Authority, "authority"), make(Authority, "stranger")
    bundle = sealed_bundle(use(spanseal, authority))
    (response,) = responses(bundle)

    def problem(response, root=authority.root, status=1):
        edited = with_response(bundle, response)
        return judge(spanseal, edited, "--timestamp-root", root, status=status)["problem"]

    assert "imprint" in problem(authority.stamp(b"another checkpoint\n"))
    assert "given root" in problem(response, stranger.root)
    assert "given root" in problem(stranger.stamp(checkpoint(bundle)))
    assert "signature" in problem(response[:-1] + bytes([response[-1] ^ 1]))
    assert "refused" in problem(bytes.fromhex("30053003020102"))

    assert problem(authority.signed_again(response, "signer"), status=0) is None
    for extensions in [
        ["basicConstraints = CA:false"],
        ["extendedKeyUsage = timeStamping"],
        ["extendedKeyUsage = critical, serverAuth"],
        [f"{STAMPING}, codeSigning"],
        [STAMPING, "keyUsage = critical, keyAgreement"],
    ]:
        authority.certify("unfit", "middle", *extensions)
        assert "key usage" in problem(authority.signed_again(response, "unfit")), extensions

    def backdate(info):
        return re.sub(rb"(\x18.)20\d\d", rb"\g<1>2001", info, count=1, flags=re.DOTALL)

    assert "not valid at the time" in problem(authority.signed_again(response, "signer", backdate))
    assert "signature" in problem(backdate(response))

    pinned = authority.folder / "signer.pem"
    assert problem(response, pinned, status=0) is None
    assert "at the time" in problem(authority.signed_again(response, "signer", backdate), pinned)


def test_a_damaged_response_is_refused_or_says_the_same(make, spanseal):
    authority = make(Authority, "authority")
    bundle = sealed_bundle(use(spanseal, authority))
    (response,) = responses(bundle)
    flags = ["--timestamp-root", authority.root]
    expected = judge(spanseal, bundle, *flags)["ledger"]["timestamp"]

    rng, files = random.Random(3161), []
    for number in range(300):
        damaged = bytearray(response)
        damaged[rng.randrange(len(damaged))] ^= 1 << rng.randrange(8)
        files.append(with_response(bundle, damaged, f"damaged-{number}.json"))
    lines = spanseal.cli("verify", *files, *flags, "--json", status=1).splitlines()
    assert len(lines) == len(files)
    for result in map(json.loads, lines):
        assert result["status"] == 1 or result["ledger"]["timestamp"] == expected


def test_a_replayed_answer_is_not_kept_and_stops_no_sealing(make, spanseal):
    authority = make(Authority, "authority")
    authority.tamper = lambda query: authority.answer(
        query[:-4] + bytes([query[-4] ^ 1]) + query[-3:]
    )
    bundle = sealed_bundle(use(spanseal, authority))
    assert responses(bundle) == []
    assert (
        "has none"
        in judge(spanseal, bundle, "--timestamp-root", authority.root, status=1)["problem"]
    )
    wait_for(lambda: "nonce" in spanseal.log(), "the complaint")

    authority.tamper = None
    wait_for(lambda: "witness_lag_seconds 0\n" in ask(spanseal.api, "/metrics")[1], "a timestamp")
    spanseal.evidence(bundle.stem)
    judge(spanseal, bundle, "--timestamp-root", authority.root)


def test_each_client_checks_its_own_authority_and_javascript_says_it_checked_none(make, spanseal):
    authorities = [make(Authority, "first"), make(Authority, "second")]
    bundle = sealed_bundle(use(spanseal, *authorities))
    receipt = json.loads(bundle.read_text())["receipt"]["payload"]["id"]
    envelope = spanseal.folder / "envelope.json"
    envelope.write_text(ask(spanseal.api, f"/api/trust/receipt/{receipt}")[1])
    for authority in authorities:
        judge(spanseal, bundle, "--timestamp-root", authority.root)
        judge(spanseal, envelope, "--timestamp-root", authority.root)

    key = spanseal.folder / "issuer.pem"
    done = execute("node", REPOSITORY / "verifier/verify.mjs", bundle, "--key", key)
    assert done.returncode == 0
    assert re.search(r"timestamp.*not.*check|not check.*timestamp", done.stdout.decode(), re.I)
