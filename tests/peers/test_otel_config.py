"""The otel-config.yaml that the project ships, run as it is."""

import pytest
from checks import (
    assert_forwarded_hashes,
    assert_no_leak,
    assert_sdk_run,
    assert_sdk_run_forwarded,
    assert_seal_announced,
)
from processes import REPOSITORY, wait_for
from senders import Run, run_agent, send


@pytest.fixture
def start_collector(collector, spanseal, backend):
    """Also points spanseal's exporter back at the Collector."""
    scrubbed = collector.new_address()
    spanseal.config["exporters"] = {
        "otlp_grpc": {
            "endpoint": scrubbed,
            "tls": {"insecure": True},
            "retry_on_failure": {"initial_interval": "50ms", "max_interval": "200ms"},
        }
    }

    def start(**variables):
        collector.start_file(
            REPOSITORY / "otel-config.yaml",
            AGENTS_GRPC_ENDPOINT=collector.grpc,
            AGENTS_HTTP_ENDPOINT=collector.http,
            SCRUBBED_ENDPOINT=scrubbed,
            SEALER_URL=f"http://{spanseal.http}",
            BACKEND_URL=f"http://{backend.http}",
            **variables,
        )

    return start


@pytest.mark.parametrize(("sdk", "protocol"), [("python", "grpc"), ("javascript", "http/json")])
def test_a_run_is_sealed_and_reaches_the_backend_scrubbed(
    start_collector, collector, spanseal, backend, sdk, protocol
):
    backend.start()
    start_collector()
    spanseal.serve()

    evidence = spanseal.evidence(run_agent(sdk, collector, protocol=protocol))

    assert_sdk_run(evidence)
    assert_sdk_run_forwarded(backend, evidence)
    assert_no_leak(spanseal, collector, backend)


def test_sampling_thins_the_traces_but_not_the_evidence(
    start_collector, collector, spanseal, backend
):
    backend.start()
    start_collector(SAMPLING_PERCENTAGE="50")
    spanseal.serve()
    runs = [Run() for _ in range(60)]

    assert send(collector, *runs) == 200

    sealed = spanseal.wait_all_sealed(len(runs))
    assert {(run["verdict"], run["call_count"]) for run in sealed} == {("safe", 1)}
    wait_for(lambda: len(backend.log_records()) >= len(runs), "every seal at the backend")
    sampled = {span["traceId"] for span in wait_for(backend.spans, "the sampled spans")}
    assert sampled < {run.id for run in runs}


def test_nothing_is_acknowledged_while_spanseal_is_down(start_collector, collector, spanseal):
    start_collector()
    run = Run()

    assert send(collector, run) == 503
    spanseal.serve()
    assert send(collector, run) == 200

    assert len(spanseal.evidence(run.id).calls) == 1
    assert_no_leak(spanseal, collector)


def test_a_crash_of_the_collector_loses_nothing_that_it_acknowledged(
    start_collector, collector, spanseal, backend
):
    start_collector()
    spanseal.serve()
    run = Run()
    assert send(collector, run) == 200
    wait_for(lambda: backend.http in collector.log(), "a failed export to the dead backend")

    collector.kill()
    start_collector()
    backend.start()

    evidence = spanseal.evidence(run.id)
    backend.wait_spans(run.span_ids)
    assert_forwarded_hashes(backend, evidence)
    assert_seal_announced(backend, evidence)
    assert_no_leak(spanseal, collector, backend)
