"""CPUs that go and come. Names begin with the tool that had the fault."""

import pytest

from pmcd.linux.cpulist import format_cpus
from tests.sim.events import FAULTS, L2_BIG, L2_SMALL, raw, specs
from tests.sim.rig import assert_near_truth, recovered, steady_span
from tests.support.daemon import eventually


@pytest.mark.parametrize("exact", [False, True])
def test_likwid_a_core_that_goes_offline_keeps_its_totals_and_resumes(make_rig, exact):
    rig = make_rig(cpus=3)
    machine, tally = rig.machine, rig.count([*raw(2), FAULTS], exact=exact)
    tally.wait(0.02)
    machine.set_online(1, False)
    tally.wait(0.03)
    assert tally.states() == ["partial"] * 3
    assert [count.per_cpu for count in tally.last.counts] == tally.truths
    assert [gap["reason"] for gap in tally.last.gaps] == ["CPU 1 was offline"]
    with machine.still():
        machine.set_online(1, True)
        assert recovered(tally.measurement, cpu=1)
    tally.wait(0.02)
    assert tally.states() == ["partial"] * 3
    assert [count.per_cpu for count in tally.last.counts] == tally.truths


@pytest.mark.parametrize("exact", [False, True])
def test_likwid_a_quick_offline_and_online_is_not_missed(rig, exact):
    """The list of online CPUs never shows it."""
    steady = rig.count(raw(1, first=8) if exact else [FAULTS], exact=exact)
    rotating = rig.count(raw(2 if exact else 8))
    steady_span(rotating.measurement)
    with rig.machine.locked() as world:
        rig.machine.lib.sim_unplug(world, 0)
        world.contexts[0].online = True
    steady.wait(0.001)
    assert steady.states() == ["partial"]
    assert recovered(steady.measurement, cpu=0)
    eventually(lambda: not any(event.unplugged for event in rig.machine.events()))
    assert_near_truth(rig.machine, steady_span(rotating.measurement, 0.1), rotating.events)
    assert set(rotating.states()) == {"partial"}


def test_likwid_a_cpu_that_comes_online_later_is_counted(make_rig):
    rig = make_rig(cpus=3, prepare=lambda machine: machine.set_online(0, False))
    measurement = rig.root.start(specs([*raw(2), FAULTS]))
    assert {(c.state, *c.per_cpu) for c in measurement.snapshot().counts} == {("exact", 1, 2)}
    rig.machine.set_online(0, True)
    assert recovered(measurement, cpu=0)
    assert {count.state for count in measurement.snapshot().counts} == {"partial"}


def test_a_count_is_not_exact_while_a_new_cpu_goes_uncounted(make_rig):
    rig = make_rig(cpus=3, prepare=lambda machine: machine.set_online(2, False))
    tally = rig.count([FAULTS])
    rig.machine.set_online(2, True)
    tally.wait(0.01)
    assert tally.states() == ["partial"]


def test_likwid_a_hybrid_cpu_that_comes_online_later_is_counted(make_rig):
    rig = make_rig("intel-alderlake", 4, prepare=lambda machine: machine.set_online(3, False))
    measurement = rig.root.start(["l2cache-access:u", FAULTS.spec])
    rig.machine.set_online(3, True)
    eventually(lambda: 3 in measurement.snapshot().counts[1].per_cpu)
    assert measurement.snapshot().counts[0].state == "partial"
    assert recovered(measurement, cpu=3)


@pytest.mark.parametrize("exact", [False, True])
def test_taking_in_a_late_hybrid_cpu_keeps_totals_history_and_streams(make_rig, exact):
    rig = make_rig("intel-alderlake", 4, prepare=lambda machine: machine.set_online(3, False))
    machine, bystander = rig.machine, rig.count([L2_BIG, FAULTS], cpus=[0])
    with machine.still():
        measurement = rig.root.start(L2_BIG.spec, name="default", record=0.01, exact=exact)
        machine.add(L2_SMALL, 5, 2)
        with measurement.watch(0.01, latency=0.01) as watch:
            rows = iter(watch)
            next(rows)
            machine.set_online(3, True)
            recovered(measurement, cpu=3)
            eventually(lambda: 3 in (next(rows).counts[0].per_cpu or ()))
            machine.add(L2_SMALL, 7, 3)
            assert eventually(lambda: next(rows).counts[0].value) == 7
        assert measurement.stop().counts[0].per_cpu == {0: 0, 1: 0, 2: 5, 3: 7}
    assert sum(row.counts[0].value or 0 for row in rig.root.history("default")) == 12
    bystander.assert_exact()


@pytest.mark.parametrize("added", [1, 3])
@pytest.mark.parametrize("scope", ["machine", "cgroup"])
def test_a_cpu_that_was_not_present_at_the_start_is_counted(make_rig, request, scope, added):
    def remove(machine):
        machine.set_online(added, False)
        machine.publish("devices/system/cpu/present", format_cpus(machine.online()))

    rig = make_rig(cpus=4, prepare=remove)
    options = {}
    if scope == "cgroup":
        folder = request.getfixturevalue("cgroup")
        options = {"cgroup": folder.name}
        for cpu in (0, added):
            rig.machine.switch_cgroup(cpu, folder)
    measurement = rig.root.start(specs([*raw(2), FAULTS]), name="all", record=0.01, **options)
    assert {count.state for count in measurement.snapshot().counts} == {"exact"}
    rig.machine.publish("devices/system/cpu/present", "0-3")
    rig.machine.set_online(added, True)
    assert {count.state for count in measurement.snapshot().counts} == {"partial"}
    assert measurement.about.cpus == [0, 1, 2, 3]
    assert recovered(measurement, cpu=added)
    alone = rig.count([*raw(1), FAULTS], cpus=[added])
    alone.wait(0.02)
    alone.assert_exact()
    assert rig.root.machine["cpus"] == [0, 1, 2, 3]
    total = measurement.stop().counts[0].value
    assert sum(row.counts[0].value or 0 for row in rig.root.history("all")) == total
