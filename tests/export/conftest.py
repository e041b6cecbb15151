from contextlib import closing

import pytest

from tests.sim.conftest import make_rig  # noqa: F401

pytest.register_assert_rewrite("tests.export.support")


@pytest.fixture
def make_exporter(cleanup):
    from tests.export.support import Exporter

    return lambda *args, **options: cleanup.enter_context(closing(Exporter(*args, **options)))
