"""Fixtures give servers that are not yet started, and end them after the test."""

import pytest

pytest.register_assert_rewrite("checks", "harness", "otelcol", "processes", "senders")

from harness import Spanseal  # noqa: E402
from otelcol import Backend, Collector  # noqa: E402
from processes import servers_in  # noqa: E402


@pytest.fixture
def make(tmp_path):
    """`make(Spanseal, "notary", config)` gives a further server in a folder of that name."""
    with servers_in(tmp_path) as make_server:
        yield make_server


@pytest.fixture
def spanseal(make):
    return make(Spanseal, "spanseal")


@pytest.fixture
def collector(make):
    return make(Collector, "collector")


@pytest.fixture
def backend(make):
    return make(Backend, "backend")
