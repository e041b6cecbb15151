"""Kernel ticks that go missing: a full ring, and a throttled leader."""

import pytest

from tests.sim.events import FAULTS, raw
from tests.support import needs
from tests.support.daemon import eventually

# A ring ticks only where the daemon can put a thread on the real CPU of that number.
CPU = needs.CPUS[0]
PERIOD = 0.005


@pytest.fixture
def rig(make_rig):
    return make_rig(cpus=[CPU])


@pytest.fixture
def tally(rig):
    tally = rig.count([FAULTS, *raw(2)], name="default", record=PERIOD)
    eventually(lambda: rig.machine.world.samples > 20)
    return tally


def strike(machine, *, flood=False, throttle=False):
    """Both groups' rings at once, as soon as both tick."""

    def struck():
        with machine.locked() as world:
            leaders = (world.events[ring.fd] for ring in world.rings if ring.fd)
            if sum(leader.period < 10**9 for leader in leaders) < 2:
                return False
            assert not flood or machine.lib.sim_flood(world, CPU) == 2
            assert not throttle or machine.lib.sim_throttle(world, CPU, True) == 2
            return True

    eventually(struck)


def recorded(rig, tally):
    """The rows, which must add up to the final totals, and be right wherever they say `exact`."""
    final = tally.measurement.stop()
    rows = list(rig.root.history("default"))
    for index, count in enumerate(final.counts):
        assert sum(row.counts[index].value or 0 for row in rows) == count.value
    return rows


def assert_exact_rows_are_right(machine, rows, events):
    """Of rows at speed 1."""
    assert rows
    for row in rows:
        for count, total, event in zip(row.counts, row.table.sums, events, strict=True):
            rate = machine.rate(event, CPU)
            if count.state == "exact":
                assert abs(count.value - rate * total.running / 1000) <= rate, row.as_dict()


def test_ticks_from_a_ring_lose_nothing(rig, tally):
    rows = list(tally.measurement.watch(PERIOD, count=30))
    assert {count.state for row in rows for count in row.counts} == {"exact"}
    assert_exact_rows_are_right(rig.machine, rows, tally.events)
    tally.assert_exact()
    assert recorded(rig, tally)


def test_a_full_ring_loses_no_count(rig, tally):
    with tally.measurement.watch(PERIOD, count=40) as watch:
        strike(rig.machine, flood=True)
        assert_exact_rows_are_right(rig.machine, list(watch), tally.events)
    tally.assert_exact()
    assert recorded(rig, tally)


@pytest.mark.parametrize("unrecorded", [False, True], ids=["throttle", "throttle in a full ring"])
@pytest.mark.parametrize("ends", [False, True], ids=["lasting", "brief"])
def test_throttling_is_a_gap_and_deadline_reads_take_over(rig, tally, unrecorded, ends):
    machine = rig.machine
    with tally.measurement.watch(PERIOD, count=60) as watch:
        strike(machine, flood=unrecorded, throttle=True)
        if ends:
            tally.wait(0.001)
            with machine.locked() as world:
                machine.lib.sim_throttle(world, CPU, False)
        assert_exact_rows_are_right(machine, list(watch), tally.events)
    assert tally.states() == ["partial"] * 3
    assert any("throttled" in gap["reason"] for gap in tally.last.gaps)

    eventually(lambda: not any(event.throttled for event in machine.events()))
    samples = machine.world.samples
    rows = list(tally.measurement.watch(PERIOD, count=20))
    assert {count.state for count in rows[-1].counts} == {"exact"}
    assert_exact_rows_are_right(machine, rows, tally.events)
    assert machine.world.samples == samples
    assert any(row.gaps for row in recorded(rig, tally))


def test_a_low_sample_rate_keeps_rings_off(rig):
    rig.machine.sysctl(perf_event_max_sample_rate=250)
    tally = rig.count([FAULTS])
    assert_exact_rows_are_right(
        rig.machine, list(tally.measurement.watch(0.001, count=50)), [FAULTS]
    )
    assert rig.machine.world.samples == 0
