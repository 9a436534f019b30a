"""The servers of the tests come from the fixture that the other suites use."""

import pytest

pytest.register_assert_rewrite("harness", "parties", "processes", "senders")

from harness import Spanseal  # noqa: E402
from processes import servers_in  # noqa: E402


@pytest.fixture
def make(tmp_path):
    with servers_in(tmp_path) as make_server:
        yield make_server


@pytest.fixture
def spanseal(make):
    return make(Spanseal, "spanseal")
