"""Unmodified OpenTelemetry SDKs, configured by their environment variables alone."""

import pytest
from checks import assert_forwarded_hashes, assert_no_leak, assert_sdk_run, assert_sdk_run_forwarded
from senders import run_agent


@pytest.mark.parametrize(
    ("sdk", "protocol", "compression"),
    [
        ("python", "grpc", None),
        ("python", "grpc", "gzip"),
        ("python", "http/protobuf", None),
        ("python", "http/protobuf", "gzip"),
        ("javascript", "grpc", None),
        ("javascript", "http/protobuf", "gzip"),
        ("javascript", "http/json", None),
        ("javascript", "http/json", "gzip"),
        ("go", "grpc", "gzip"),
        ("go", "http/protobuf", None),
        ("java", "grpc", None),
        ("java", "http/protobuf", "gzip"),
    ],
)
def test_a_run_verifies_and_opens(spanseal, sdk, protocol, compression):
    """Nothing is forwarded here, and the SDK's logs and metrics must be accepted all the same."""
    spanseal.serve()
    run_id = run_agent(sdk, spanseal, protocol=protocol, compression=compression)

    assert_sdk_run(spanseal.evidence(run_id))
    assert spanseal.disclose(run_id, 1, "arguments", "result") == {
        "arguments": '{"limit":1,"query":"CANARY Zoë 東京 🙂"}',
        "result": '"shipped CANARY-result"',
    }
    assert spanseal.disclose(run_id, 2, "error") == {"error": '"declined CANARY-error"'}
    assert_no_leak(spanseal)


@pytest.mark.parametrize(
    ("sdk", "protocol"),
    [("python", "http/protobuf"), ("javascript", "http/json"), ("java", "grpc")],
)
def test_all_three_signals_go_on_without_content(spanseal, backend, sdk, protocol):
    backend.start()
    spanseal.serve("--forward", f"http://{backend.http}")
    run_id = run_agent(sdk, spanseal, protocol=protocol)

    assert_sdk_run_forwarded(backend, spanseal.evidence(run_id))
    assert_no_leak(spanseal, backend)


def test_go_spans_go_on_without_content(spanseal, backend):
    backend.start()
    spanseal.serve("--forward", f"grpc://{backend.grpc}")
    run_id = run_agent("go", spanseal, protocol="grpc")

    assert_forwarded_hashes(backend, spanseal.evidence(run_id))
    assert_no_leak(spanseal, backend)
