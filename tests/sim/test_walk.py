"""The five promises and the access table, along random walks.

For a long run: PMC_WALKS=50 PMC_WALK_STEPS=500 pytest tests/sim/test_walk.py
"""

import os

import pytest

from tests.sim.rig import without_capabilities
from tests.sim.walk import Walk
from tests.support import needs
from tests.support.users import ALICE, BOB


@needs.root
@pytest.mark.parametrize("seed", range(int(os.environ.get("PMC_WALKS", 2))))
def test_the_promises_hold_after_every_step(make_rig, make_worker, seed):
    rig = make_rig(cpus=4, counters=6 if seed % 2 else 4)
    pids = {}
    for cpu, (name, user) in enumerate({"alice": ALICE, "bob": BOB}.items()):
        pids[name] = make_worker(prefix=without_capabilities(user)).pid
        rig.machine.run(pids[name], cpu)
    Walk(rig, pids, seed).run(int(os.environ.get("PMC_WALK_STEPS", 80)))
    assert rig.machine.calls("close")
