"""The fixtures that the suites share. Each pytest.ini loads this plugin with `-p suite_plugin`.

A fixture gives a server that is not yet started, and ends it after the test.
"""

import pytest

# This must come before the modules are imported, or their failed assertions would show no values.
pytest.register_assert_rewrite("checks", "harness", "otelcol", "postgres", "processes", "senders")

from harness import Spanseal  # noqa: E402
from processes import servers_in  # noqa: E402


@pytest.fixture
def make(tmp_path):
    """`make(Spanseal, "notary", config)` gives a further server in a folder of that name."""
    with servers_in(tmp_path) as make_server:
        yield make_server


@pytest.fixture
def spanseal(make):
    return make(Spanseal, "spanseal")
