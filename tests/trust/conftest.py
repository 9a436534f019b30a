"""This suite's fixtures all come from the shared plugin, tests/peers/fixtures.py."""

import pytest

pytest.register_assert_rewrite("parties")
