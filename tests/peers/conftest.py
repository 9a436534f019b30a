"""The Collectors of this suite. The fixtures that all suites share are in suite_plugin.py."""

import pytest
from otelcol import Backend, Collector


@pytest.fixture
def collector(make):
    return make(Collector, "collector")


@pytest.fixture
def backend(make):
    return make(Backend, "backend")
