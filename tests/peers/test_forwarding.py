"""The exporter's settings and its durable queue, against a Collector as the next hop."""

import pytest
import trustme
from checks import assert_forwarded_hashes, assert_no_leak, assert_seal_announced
from processes import wait_for
from senders import Run, send

pytestmark = pytest.mark.parametrize("transport", ["grpc", "http"])


def forward(spanseal, backend, transport, **settings):
    """Configure spanseal's exporter, in plain text unless `tls` is given."""
    if transport == "grpc":
        exporter = {"endpoint": backend.grpc, "tls": {"insecure": True}}
    else:
        exporter = {"endpoint": f"{'https' if 'tls' in settings else 'http'}://{backend.http}"}
    exporter["retry_on_failure"] = {"initial_interval": "50ms", "max_interval": "200ms"}
    spanseal.config["exporters"] = {f"otlp_{transport}": exporter | settings}


def tls_settings(folder, issuer, trusted):
    """The `tls` keys for a loopback certificate from `issuer` and trust in `trusted`."""
    files = {key: str(folder / f"{key}.pem") for key in ("ca_file", "cert_file", "key_file")}
    certificate = issuer.issue_cert("127.0.0.1")
    trusted.cert_pem.write_to_path(files["ca_file"])
    certificate.cert_chain_pems[0].write_to_path(files["cert_file"])
    certificate.private_key_pem.write_to_path(files["key_file"])
    return files


def assert_delivered(spanseal, backend, *runs):
    for run in runs:
        evidence = spanseal.evidence(run.id)
        backend.wait_spans(run.span_ids)
        assert_forwarded_hashes(backend, evidence)
        assert_seal_announced(backend, evidence)


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_compression_is_used_only_when_asked_for(spanseal, backend, transport, compression):
    backend.start()
    forward(spanseal, backend, transport, **({"compression": compression} if compression else {}))
    spanseal.serve()
    before = backend.bytes_read()

    run = Run(padding=500_000)
    assert send(spanseal, run) == 200

    assert_delivered(spanseal, backend, run)
    assert (backend.bytes_read() - before < 250_000) == bool(compression)


def test_headers_and_a_client_certificate_reach_the_backend(spanseal, backend, transport):
    authority = trustme.CA()
    server = tls_settings(backend.folder, authority, authority)
    server["client_ca_file"] = server.pop("ca_file")
    copy_header = 'set(span.attributes["tenant"], otelcol.client.metadata["x-tenant"][0])'
    backend.start(
        receiver={"tls": server, "include_metadata": True},
        processors={"transform": {"trace_statements": [copy_header]}},
    )
    client = tls_settings(spanseal.folder, authority, authority)
    forward(spanseal, backend, transport, tls=client, headers={"X-Tenant": "acme"})
    spanseal.serve()

    run = Run()
    assert send(spanseal, run) == 200

    assert_delivered(spanseal, backend, run)
    assert {span["attributes"]["tenant"] for span in backend.spans()} == {"acme"}


def test_spans_wait_while_the_backends_certificate_is_not_trusted(spanseal, backend, transport):
    authority, stranger = trustme.CA(), trustme.CA()
    backend.start(receiver={"tls": tls_settings(backend.folder, stranger, stranger)})
    forward(spanseal, backend, transport, tls=tls_settings(spanseal.folder, authority, authority))
    spanseal.serve()

    run = Run()
    assert send(spanseal, run) == 200
    wait_for(lambda: "certificate" in spanseal.log().lower(), "a log line that names the cause")
    backend.stop()
    assert backend.spans() == []

    backend.start(receiver={"tls": tls_settings(backend.folder, authority, authority)})
    assert_delivered(spanseal, backend, run)


def test_sealing_goes_on_while_the_backend_is_dead(spanseal, backend, transport):
    backend.start()
    forward(spanseal, backend, transport)
    spanseal.serve()
    before, *during = (Run() for _ in range(6))
    assert send(spanseal, before) == 200
    assert_delivered(spanseal, backend, before)

    backend.kill()
    for run in during:
        assert send(spanseal, run) == 200
    assert {run["verdict"] for run in spanseal.wait_all_sealed(6)} == {"safe"}

    backend.start()
    assert_delivered(spanseal, backend, *during)
    assert_no_leak(spanseal, backend)


def test_the_queue_survives_kill_9(spanseal, backend, transport):
    forward(spanseal, backend, transport)
    spanseal.serve()
    sealed, *just_acknowledged = (Run() for _ in range(6))
    assert send(spanseal, sealed) == 200
    spanseal.wait_sealed(sealed.id)
    for run in just_acknowledged:
        assert send(spanseal, run) == 200

    spanseal.kill()
    spanseal.serve()
    spanseal.wait_all_sealed(6)
    backend.start()

    assert_delivered(spanseal, backend, sealed, *just_acknowledged)
    assert_no_leak(spanseal, backend)
