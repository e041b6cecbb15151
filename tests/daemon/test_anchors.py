"""The kernel's readings that let the next daemon count on."""

import os
from pathlib import Path

import pytest

from pmcd.engine.claim import Claim
from pmcd.engine.engine import Engine
from pmcd.events.catalogue import Catalogue
from pmcd.events.machine import Machine
from pmcd.linux.topology import Topology
from pmcd.native._loop import ffi, lib
from pmcd.perf.kernel import Kernel
from pmcd.scope import Scope
from tests.support import needs

pytestmark = needs.machine
LEADERS_VALUE = 3  # after the reading's count and its two times


@pytest.fixture
def view(cleanup):
    kernel, catalogue = Kernel(), Catalogue(Machine.here())
    kernel.learn_powers()
    engine = Engine(kernel, catalogue, Topology(Path("/sys")))
    cleanup.callback(engine.lanes.close)
    scope = Scope("cpus", (needs.CPUS[0],))
    view, _ = engine.add(Claim(os.getuid(), "me", scope, catalogue.resolve(["page-faults"])))
    cleanup.callback(view.close)
    return view


def lag_with(view, skew):
    """Of an anchor in whose reading the leader's count is `skew` nanoseconds ahead."""
    read = lib.pmc_kernel.read

    @ffi.callback(ffi.typeof(read))
    def skewed(fd, buffer, size):
        length = read(fd, buffer, size)
        ffi.cast("int64_t *", buffer)[LEADERS_VALUE] += skew
        return length

    lib.pmc_kernel.read = skewed
    try:
        _, (anchor,) = view.anchors(at_start=False)
    finally:
        lib.pmc_kernel.read = read
    return anchor.lag


def test_an_interrupted_reading_is_not_taken_for_the_leaders_lag(view):
    """The kernel takes the times first, and a virtual CPU can be stopped before it counts."""
    assert lag_with(view, 10**12) == pytest.approx(0, abs=10**10)


def test_a_throttled_leader_shows_at_once(view):
    assert lag_with(view, -(10**12)) == pytest.approx(10**12, abs=10**10)
