"""Fixtures give servers that are not yet started, and end them after the test."""

import pytest

pytest.register_assert_rewrite("checks", "harness", "otelcol", "processes", "senders")

from harness import Spanseal  # noqa: E402
from otelcol import Backend, Collector  # noqa: E402


@pytest.fixture
def make(tmp_path):
    """`make(Spanseal, "notary", config)` gives a further server in a folder of that name."""
    servers = []

    def make_server(kind, name, *arguments, **keywords):
        servers.append(kind(tmp_path / name, *arguments, **keywords))
        return servers[-1]

    yield make_server
    for server in servers:
        server.close()


@pytest.fixture
def spanseal(make):
    return make(Spanseal, "spanseal")


@pytest.fixture
def collector(make):
    return make(Collector, "collector")


@pytest.fixture
def backend(make):
    return make(Backend, "backend")
