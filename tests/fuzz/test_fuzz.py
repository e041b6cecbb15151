import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", ["frames", "specs", "rings"])  # chunks are in tests/history
def test_a_short_seeded_run(name):
    TARGETS[name](1)
