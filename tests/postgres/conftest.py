"""Each test has a database server of its own, since many of them stop it."""

import pytest

pytest.register_assert_rewrite("fleet")

from fleet import Fleet  # noqa: E402
from postgres import Postgres  # noqa: E402


@pytest.fixture
def database(make):
    """With these settings, a crash loses every commit that did not ask to be durable."""
    settings = {"synchronous_commit": "off", "wal_writer_delay": "10s"}
    return make(Postgres, "postgres", settings).start()


@pytest.fixture
def fleet(make, database):
    return Fleet(make, database.url())
