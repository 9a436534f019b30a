"""spanseal between Collectors that keep their defaults, and on the files that one writes."""

import pytest
from checks import (
    assert_forwarded_hashes,
    assert_no_leak,
    assert_sdk_run,
    assert_sdk_run_forwarded,
)
from harness import files_with_canary
from otelcol import Collector
from processes import wait_for
from senders import SDK_LINES, Run, run_agent, send


@pytest.fixture(params=["grpc", "http"])
def transport(request):
    return request.param


@pytest.fixture
def chain(collector, spanseal, backend, transport):
    """collector -> spanseal -> backend, with both hops over one transport."""
    backend.start()
    spanseal.serve("--forward", f"{transport}://{getattr(backend, transport)}")
    exporter = {"endpoint": f"http://{getattr(spanseal, transport)}", "tls": {"insecure": True}}
    collector.start_pipeline({f"otlp_{transport}": exporter})


@pytest.mark.usefixtures("chain")
def test_an_sdk_run_passes_through_the_chain(collector, spanseal, backend):
    run_id = run_agent("python", collector)

    evidence = spanseal.evidence(run_id, len(SDK_LINES))
    assert_sdk_run(evidence)
    assert_sdk_run_forwarded(backend, evidence)
    assert_no_leak(collector, spanseal, backend)


@pytest.mark.usefixtures("chain")
def test_a_resend_keeps_its_hashes_and_its_seal(collector, spanseal, backend, transport):
    run = Run()
    assert send(collector, run) == 200
    evidence = spanseal.evidence(run.id)
    assert_forwarded_hashes(backend, evidence)

    def resend():
        copies = len(backend.wait_spans(run.span_ids))
        assert send(collector, run) == 200
        wait_for(lambda: len(backend.wait_spans(run.span_ids)) >= copies + 2, "the resent spans")

    resend()
    spanseal.stop()
    spanseal.serve("--forward", f"{transport}://{getattr(backend, transport)}")
    resend()

    assert_forwarded_hashes(backend, evidence)
    assert spanseal.evidence(run.id) == evidence


@pytest.mark.usefixtures("chain")
def test_a_large_batch_is_split_for_the_next_hop(collector, spanseal, backend):
    """A Collector takes 4 MiB over gRPC by default."""
    runs = [Run(padding=200_000) for _ in range(30)]
    assert send(collector, *runs) == 200

    spans = backend.wait_spans(span_id for run in runs for span_id in run.span_ids)
    assert {len(span["resource"]["padding"]) for span in spans} == {200_000}
    assert len(spanseal.wait_all_sealed(len(runs))) == len(runs)


def test_seal_reads_the_file_exporters_lines(spanseal, backend):
    backend.start()
    run_ids = [run_agent(sdk, backend) for sdk in ("python", "javascript")]
    backend.stop()
    assert backend.log_records()
    assert backend.metrics()
    assert files_with_canary(backend.folder) == [backend.output]

    sealed = spanseal.folder / "sealed"
    spanseal.cli("seal", backend.output, "--out", sealed, "--scrubbed", spanseal.folder / "copies")

    assert {bundle.stem for bundle in sealed.iterdir()} == set(run_ids)
    for bundle in sealed.iterdir():
        assert_sdk_run(spanseal.verify(bundle))
    assert files_with_canary(spanseal.folder) == []


def test_every_compression_of_the_exporters_is_read(make, spanseal):
    spanseal.serve()
    compressions = {
        "grpc": ["none", "gzip", "zstd", "snappy"],
        "http": ["none", "gzip", "zlib", "deflate", "zstd", "snappy", "x-snappy-framed", "lz4"],
    }
    for transport, names in compressions.items():
        for name in names:
            endpoint = f"http://{getattr(spanseal, transport)}"
            exporter = {"endpoint": endpoint, "tls": {"insecure": True}, "compression": name}
            collector = make(Collector, f"{transport}-{name}")
            collector.start_pipeline({f"otlp_{transport}": exporter})
            # The padding makes it longer than one snappy frame.
            run = Run(padding=200_000)
            assert send(collector, run) == 200
            assert spanseal.wait_sealed(run.id)["call_count"] == 1
            collector.stop()


@pytest.mark.parametrize("whole_file", [False, True], ids=["each-batch", "whole-file"])
@pytest.mark.parametrize("rotation", [False, True], ids=["one-file", "rotated"])
def test_seal_reads_every_format_of_the_file_exporter(collector, spanseal, whole_file, rotation):
    exporters = {}
    for encoding in ("json", "proto"):
        for compression in ("", "zstd"):
            folder = collector.folder / f"{encoding}-{compression}"
            folder.mkdir()
            file = {"path": f"{folder}/otlp.log", "format": encoding, "compression": compression}
            if rotation:
                file["rotation"] = {"max_megabytes": 1}
            exporters[f"file/{folder.name}"] = file
    gate = f"--feature-gates={'+' if whole_file else '-'}exporter.file.nativeCompression"
    collector.start_pipeline(exporters, flags=[gate])
    runs = [Run(padding=400_000) for _ in range(4)]
    for run in runs:
        assert send(collector, run) == 200
    collector.stop()
    assert (len([*(collector.folder / "json-").iterdir()]) > 1) == rotation

    for name in exporters:
        folder = collector.folder / name.removeprefix("file/")
        said = spanseal.cli("seal", folder, "--out", spanseal.folder / folder.name)
        assert "Read 8 items, and wrote 4 runs with 4 calls" in said
