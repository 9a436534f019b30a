"""Tokens, TLS and client certificates on the receivers, against OpenSSL and gRPC's C library."""

import json
import ssl
from http.client import HTTPSConnection

import grpc
import pytest
import trustme
from harness import Spanseal
from parties import ask
from processes import DEADLINE, wait_for
from senders import Run

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
TOKENS = {
    "bearertokenauth/strict": {"token": "strict-token"},
    "bearertokenauth": {"token": "plain"},
}
POLICIES = [
    {"name": "loose", "services": ["support-agent"], "allowed_tools": ["*"]},
    {"credentials": ["bearertokenauth/strict"], "allowed_tools": ["by_token"]},
    {"credentials": ["cert/agent.example.com"], "allowed_tools": ["by_certificate"]},
]


class Gateway(Spanseal):
    """An instance whose receivers have these settings, and TLS if it is given an authority."""

    def __init__(self, folder, authority=None, clients=None, **receiver):
        super().__init__(folder, {"extensions": TOKENS, "policies": POLICIES})
        if authority:
            self.renew(authority)
            receiver["tls"] = {"cert_file": "cert.pem", "key_file": "key.pem"}
            self.config["api"] = {"tls": dict(receiver["tls"])}
        if clients:
            clients.cert_pem.write_to_path(folder / "clients.pem")
            receiver["tls"]["client_ca_file"] = "clients.pem"
        self.config["receivers"] = {"otlp": {"protocols": {"grpc": receiver, "http": receiver}}}

    def renew(self, authority):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(self.folder / "cert.pem")
        issued.private_key_pem.write_to_path(self.folder / "key.pem")

    def over_https(self, authority, run, identity=None, token=None):
        """The HTTP status, or None if the handshake fails."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.configure_trust(context)
        if identity:
            identity.configure_cert(context)
        connection = HTTPSConnection(self.http, context=context, timeout=DEADLINE)
        try:
            body = json.dumps({"resourceSpans": [run.resource_spans]})
            connection.request("POST", "/v1/traces", body, headers(token))
            return connection.getresponse().status
        except (ssl.SSLError, ConnectionError):
            return None
        finally:
            connection.close()

    def over_grpc(self, authority, identity=None, token=None):
        own = [identity.private_key_pem, identity.cert_chain_pems[0]] if identity else []
        credentials = grpc.ssl_channel_credentials(
            *(pem.bytes() for pem in [authority.cert_pem, *own])
        )
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(self.grpc, credentials, options) as channel:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            call = channel.unary_unary(EXPORT).future(b"", metadata=metadata, timeout=DEADLINE)
            return call.code().name


def headers(token):
    bearer = {"Authorization": f"Bearer {token}"} if token else {}
    return {"Content-Type": "application/json"} | bearer


def test_a_token_is_needed_and_binds_its_policy_whatever_the_service(make):
    authority = trustme.CA()
    gateway = make(Gateway, "gateway", authority, auth={"authenticator": list(TOKENS)}).serve()
    refused = Run()
    for token in None, "strict", "strict-token-":
        assert gateway.over_https(authority, refused, token=token) == 401
        assert gateway.over_grpc(authority, token=token) == "UNAUTHENTICATED"
    assert gateway.over_grpc(authority, token="plain") == "OK"

    for token, tools, verdict in ("plain", ["*"], "safe"), ("strict-token", ["by_token"], "unsafe"):
        run = Run()
        assert gateway.over_https(authority, run, token=token) == 200
        evidence = gateway.evidence(run.id)
        assert (evidence.header["allowed_tools"], evidence.receipt["verdict"]) == (tools, verdict)
    assert refused.id not in [run["run_id"] for run in gateway.runs()]
    assert "strict-token" not in gateway.log()


def test_a_client_certificate_is_needed_and_binds_its_policy(make):
    authority, clients = trustme.CA(), trustme.CA()
    gateway = make(Gateway, "gateway", authority, clients).serve()
    for identity in None, trustme.CA().issue_cert("agent.example.com"):
        assert gateway.over_https(authority, Run(), identity) is None
        assert gateway.over_grpc(authority, identity) == "UNAVAILABLE"
    assert gateway.runs() == []

    for name, tools in ("agent.example.com", ["by_certificate"]), ("other.example.com", ["*"]):
        run, identity = Run(), clients.issue_cert(name)
        assert gateway.over_grpc(authority, identity) == "OK"
        assert gateway.over_https(authority, run, identity) == 200
        assert gateway.evidence(run.id).header["allowed_tools"] == tools


def test_certificates_are_reloaded_and_a_broken_one_keeps_the_old(make):
    first, second = trustme.CA(), trustme.CA()
    gateway = make(Gateway, "gateway", first).serve()
    assert gateway.over_https(first, Run()) == 200
    (gateway.folder / "key.pem").write_text("half written")
    assert gateway.over_https(first, Run()) == 200
    wait_for(lambda: "old certificate stays" in gateway.log(), "the warning")

    gateway.renew(second)
    assert gateway.over_https(first, Run()) is None
    assert gateway.over_https(second, Run()) == 200
    assert gateway.over_grpc(second) == "OK"
    second.cert_pem.write_to_path(gateway.folder / "ca.pem")
    gateway.cli("ledger", "verify", f"https://{gateway.api}", "--ca-file", "ca.pem", status=3)


@pytest.mark.parametrize("settings", [{"token": ""}, {}, {"filename": "absent"}])
def test_a_credential_without_a_token_does_not_start(make, settings):
    gateway = make(Gateway, "gateway", auth={"authenticator": "bearertokenauth"})
    gateway.config["extensions"] = TOKENS | {"bearertokenauth": settings}
    addresses = ["--grpc", gateway.grpc, "--http", gateway.http, "--api", gateway.api]
    gateway.cli("serve", *addresses, status=1)


def test_a_second_credential_cannot_loosen_a_bound_run(make):
    gateway = make(Gateway, "gateway", auth={"authenticator": list(TOKENS)}).serve()
    run = Run()
    call, root = run.resource_spans["scopeSpans"][0]["spans"]
    for span, token in (call, "strict-token"), (root, "plain"):
        body = {"resourceSpans": [run.resource_spans | {"scopeSpans": [{"spans": [span]}]}]}
        assert ask(gateway.http, "/v1/traces", body, headers(token))[0] == 200
    assert gateway.evidence(run.id).header["allowed_tools"] == ["by_token"]
