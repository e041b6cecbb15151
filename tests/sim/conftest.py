from contextlib import closing

import pytest

pytest.register_assert_rewrite("tests.sim.rig", "tests.sim.walk")


@pytest.fixture
def make_rig(cleanup):
    from tests.sim.machine import Machine
    from tests.sim.rig import Rig

    def make(*arguments, config="", prefix=(), prepare=None, **options):
        machine = cleanup.enter_context(closing(Machine(*arguments, **options)))
        if prepare:
            prepare(machine)
        return cleanup.enter_context(closing(Rig(machine, config, prefix=prefix)))

    return make


@pytest.fixture
def rig(make_rig):
    """Two CPUs with four general counters each, and no fixed ones."""
    return make_rig()
