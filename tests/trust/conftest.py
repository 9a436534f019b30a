"""This suite's fixtures all come from the shared plugin, tests/peers/suite_plugin.py."""

import pytest

pytest.register_assert_rewrite("parties")
