"""Counters that the NMI watchdog or another tool holds, which the kernel's checks ignore."""

import pytest

from pmcd.errors import Busy
from tests.sim.events import CYCLES, FAULTS, braced, raw, specs
from tests.sim.rig import assert_near_truth, recovered, steady_span
from tests.support.daemon import eventually


def test_cadvisor_an_event_that_never_ran_is_not_counted(rig):
    rig.machine.hold(4)
    tally = rig.count([*raw(2), FAULTS], patient=True)
    tally.wait(0.02)
    assert tally.states() == ["not-counted", "not-counted", "exact"]
    tally.wait(0.2)
    assert tally.states() == ["not-counted", "not-counted", "exact"]
    rig.machine.hold(0)
    assert recovered(tally.measurement)
    for count, truth in zip(tally.read().counts, tally.truths, strict=True):
        assert count.value <= 1.1 * sum(truth.values())


def test_toplev_a_group_that_the_nmi_watchdog_blocks_is_split(rig):
    rig.machine.hold(watchdog=True)
    tally = rig.count(raw(4))
    assert_near_truth(rig.machine, steady_span(tally.measurement, 0.1), tally.events)
    assert set(tally.states()) <= {"exact", "estimated"}
    assert "NMI watchdog" in rig.run("status").stdout
    assert (rig.machine.root / "proc/sys/kernel/nmi_watchdog").read_text() == "1\n"


def test_toplev_braces_that_the_nmi_watchdog_blocks_are_refused(rig):
    rig.machine.hold(watchdog=True)
    with pytest.raises(Busy, match="NMI watchdog"):
        rig.root.start(braced(raw(4)))
    assert rig.machine.held() == 0
    rig.machine.hold(watchdog=False)
    rig.count(raw(4), words=[braced(raw(4))]).assert_exact()


def test_toplev_the_watchdog_on_intels_fixed_counter_costs_cycles_a_general_one(make_rig):
    rig = make_rig("intel-skylake")
    rig.machine.hold(watchdog=True)
    four = rig.count(raw(4))
    four.wait(0.02)
    four.assert_exact()
    more = rig.count([CYCLES, *raw(4, first=4)])
    for tally in (four, more):
        assert_near_truth(rig.machine, steady_span(tally.measurement, 0.1), tally.events)
        assert set(tally.states()) <= {"exact", "estimated"}


def test_toplev_braces_of_a_process_that_the_watchdog_blocks_name_the_cause(rig, worker):
    rig.machine.hold(watchdog=True)
    rig.machine.run(worker.pid, 0)
    try:
        measurement = rig.root.start(braced(raw(4)), pid=worker.pid)
    except Busy as error:
        assert "NMI watchdog" in str(error)
    else:
        assert eventually(lambda: "NMI watchdog" in (measurement.read().counts[0].reason or ""))
        assert measurement.read().counts[0].value is None


def test_a_process_gets_estimates_beside_the_watchdog(rig, worker):
    machine = rig.machine
    machine.hold(watchdog=True)
    machine.run(worker.pid, 0)
    tally = rig.count(raw(8), pid=worker.pid)
    span = steady_span(tally.measurement, 0.2)
    assert_near_truth(machine, span, tally.events, [machine.task(worker.pid)])
    tally.read()


def test_rezolus_with_one_counter_free_starvation_is_reported_then_recovers(rig):
    machine, tally = rig.machine, rig.count(raw(3))
    tally.wait(0.01)
    machine.hold(3)
    eventually(lambda: rig.pmu()["usable"] == 1)
    assert "other tools" in rig.pmu()["crowding"]
    # A starved event's gap lasts until its next slice.
    eventually(lambda: all(c.state == "estimated" for c in steady_span(tally.measurement).counts))
    assert_near_truth(machine, steady_span(tally.measurement, 0.1), tally.events)
    assert "exact" not in tally.states()
    assert tally.last.gaps or set(tally.states()) == {"estimated"}
    machine.hold(0)
    eventually(lambda: rig.pmu()["turns"] == 0)
    assert recovered(tally.measurement)


def test_a_counter_held_on_one_cpu_alone_is_found(make_rig):
    rig = make_rig(cpus=4)
    rig.machine.hold(1, cpus=[2])
    measurement = rig.root.start(specs(raw(4)))
    assert_near_truth(rig.machine, steady_span(measurement, 0.1), raw(4))


def test_a_member_that_does_not_fit_never_stops_a_running_group(rig):
    rig.machine.never_rotate()
    rig.machine.hold(1)
    pinned = rig.count(raw(1, first=9), exact=True)
    software = rig.count([FAULTS])
    two = rig.count(raw(2))
    two.assert_exact()
    third = rig.count(raw(1, first=2))
    for tally in (two, third):
        assert_near_truth(rig.machine, steady_span(tally.measurement, 0.05), tally.events)
        assert "partial" not in tally.states()
    pinned.assert_exact()
    software.assert_exact()
