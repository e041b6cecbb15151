"""What the kernel's x86 drivers do, as the guest shows it, and what no guest shows."""

import errno
import time
from contextlib import closing, nullcontext

import pytest

from pmcd.errors import Busy, SpecError, Unavailable
from pmcd.events import constraints
from tests.events.support import described
from tests.machines import UNCORE_TYPE
from tests.sim.events import FAULTS, L2_BIG, L2_SMALL, RAW, Event, raw
from tests.sim.rig import recovered
from tests.support import needs
from tests.support.daemon import eventually
from tests.x86_groups import GROUPS

SLOTS = Event("cpu_core/slots/u", RAW, 0x400)


@pytest.mark.parametrize("cpu", sorted({cpu for cpu, _, _ in GROUPS}))
def test_the_simulator_and_explain_take_the_groups_that_the_driver_does(make_rig, cpu):
    rig = make_rig(f"intel-{cpu}", counters=4 if cpu == "haswell" else 8)
    model = described(f"intel-{cpu}")
    for events, fits in (case[1:] for case in GROUPS if case[0] == cpu):
        with nullcontext() if fits else pytest.raises(SpecError, match="cannot stay together"):
            rig.root.start("{" + ",".join(events) + "}").stop()
        encodings = [event.encodings[0] for (event,) in model.resolve(events)]
        assert constraints.fits(model.machine, encodings) == fits, events


def count_a_process(rig, worker, events, cpu=0):
    tally = rig.count(events, pid=worker.pid)
    rig.machine.run(worker.pid, cpu)
    tally.wait(0.01)
    return tally


def test_a_hybrid_cpu_without_small_cores(make_rig, worker):
    rig = make_rig("intel-alderlake-p")
    rig.count([L2_BIG]).assert_exact()
    count_a_process(rig, worker, [L2_BIG]).assert_exact()
    assert [pmu["pmu"] for pmu in rig.root.machine["pmus"]] == ["cpu_core"]
    with pytest.raises(SpecError, match="no PMU 'cpu_atom'"):
        rig.root.start("cpu_atom/cycles/")


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_hybrid_cpu_whose_small_cores_are_offline(make_rig, worker, from_the_start):
    def unplug(machine):
        machine.set_online(1, False)

    rig = make_rig("intel-alderlake", prepare=unplug if from_the_start else None)
    if not from_the_start:
        rig.root.start("l2cache-access:u").stop()
        unplug(rig.machine)
    whole = rig.root.start("l2cache-access:u")
    assert whole.snapshot().counts[0].state == "exact"
    count_a_process(rig, worker, [L2_BIG]).assert_exact()
    assert rig.root.start("@topdown:u", pid=worker.pid).about.formulas
    rig.root.start("{cycles,cpu_core/slots/}:k", pid=worker.pid)
    for scope in ({}, {"pid": worker.pid}):
        with pytest.raises(Unavailable, match="only on CPUs that are offline"):
            rig.root.start("cpu_atom/cycles/", **scope)
    rig.machine.set_online(1, True)
    recovered(whole, cpu=1)


@pytest.mark.parametrize(("cpu", "event"), [(0, L2_BIG), (1, L2_SMALL)])
def test_a_process_is_exact_while_it_runs_on_either_kind_of_core(make_rig, worker, cpu, event):
    """Its counters for the two kinds are enabled, and read, one after the other."""
    rig = make_rig("intel-alderlake")
    rig.machine.run(worker.pid, 1 - cpu)
    with rig.root.start(event.spec, pid=worker.pid) as measurement:
        for place in (cpu, 1 - cpu) * 5:
            rig.machine.run(worker.pid, place)
            assert measurement.snapshot().counts[0].state == "exact"


def test_slots_of_a_process_on_a_hybrid_cpu(make_rig, worker):
    rig = make_rig("intel-alderlake")
    tally = count_a_process(rig, worker, [SLOTS])
    tally.assert_exact()
    rig.machine.run(worker.pid, 1)
    eventually(lambda: tally.measurement.snapshot().table.sums[0].lost > 2e9)
    later = tally.measurement.snapshot()
    assert (later.counts[0].state, later.gaps) == ("partial", [])
    assert "one kind of core (cpu_core)" in later.counts[0].reason


@needs.root
@pytest.mark.parametrize("exact", [True, False])
def test_a_cgroups_clock_that_runs_without_it_is_no_time_off_the_pmu(rig, cgroup, exact):
    machine, (event,) = rig.machine, raw(1)
    machine.set_speed(0)
    machine.world.switch_skew_ns, machine.world.stale_cgroup = 3000, cgroup.stat().st_ino
    measurement = rig.root.start([event.spec, FAULTS.spec], cgroup=str(cgroup), exact=exact)
    for turn in range(1, 6):
        for folder in (cgroup, None):
            machine.switch_cgroup(turn % 2, folder)
            machine.add(event, 100, turn % 2)
        counts = measurement.snapshot().counts
        assert [(c.state, c.value) for c in counts] == [("exact", 100 * turn), ("exact", 0)]
    measurement.stop()
    assert machine.held() == 0


@needs.root
def test_a_cgroups_real_time_off_the_pmu_still_shows(rig, cgroup):
    machine = rig.machine
    machine.world.switch_skew_ns = 3000
    measurement = rig.root.start(raw(1)[0].spec, cgroup=str(cgroup))
    for held in (0, 4, 0):
        machine.hold(held)
        machine.switch_cgroup(0, cgroup)
        before = machine.work()[0]
        eventually(lambda before=before: machine.work()[0] > before + 20_000)
        machine.switch_cgroup(0, None)
    total = measurement.snapshot()
    assert total.counts[0].state == "estimated"
    assert total.table.sums[0].off >= 20e6


def test_core_events_leave_out_guests_and_other_events_cannot(make_rig, worker):
    def demand_it(machine):
        machine.world.pmus[1].host_only = True

    rig = make_rig("intel-sapphirerapids", uncore=True, prepare=demand_it)
    rig.count([L2_BIG]).assert_exact()
    rig.root.start(["cycles", "instructions:k", "@topdown"], pid=worker.pid)
    rig.root.start("uncore_imc/cas_count_read/")
    assert not any(attr.error == errno.EOPNOTSUPP for attr in rig.machine.opened())


@pytest.mark.parametrize("scope", ["machine", "process"])
def test_a_pmu_that_freezes_gives_a_gap_until_it_thaws(rig, worker, scope):
    machine = rig.machine
    machine.run(worker.pid, 0)
    options = {"pid": worker.pid} if scope == "process" else {}
    measurement = rig.root.start([raw(1)[0].spec, FAULTS.spec], **options)
    eventually(lambda: measurement.snapshot().counts[0].value)
    with machine.locked() as world:
        world.core_factor, frozen_at = 0, time.time()
    (gap,) = eventually(lambda: measurement.snapshot().gaps)
    assert "frozen" in gap["reason"] and gap["from"] <= frozen_at
    assert [count.state for count in measurement.snapshot().counts] == ["partial", "exact"]
    with pytest.raises(Unavailable, match="frozen"):
        rig.root.start("instructions:u")
    machine.world.core_factor = 1
    recovered(measurement)
    assert len(measurement.stop().gaps) == 1


def test_events_that_do_not_occur_are_not_taken_for_a_frozen_pmu(rig):
    tally = rig.count(raw(2))
    rig.machine.set_speed(0)

    def tested():
        return any(attr.pid == 0 and attr.type == 0 for attr in rig.machine.opened()[before:])

    before = len(rig.machine.opened())
    eventually(tested)
    tally.assert_exact()


def test_a_reserved_pmu_is_not_tested(rig):
    """The other tool may be writing the registers itself."""
    with closing(rig.root.reserve()):
        enabling = rig.machine.calls("ioctl")
        assert rig.client().counters == 4
        with pytest.raises(Busy, match="reserve"):
            rig.client().start("cycles")
        assert rig.machine.calls("ioctl") == enabling


def test_a_counter_that_saturates_is_reopened(make_rig):
    def saturating(machine):
        for pmu in machine.world.pmus:
            pmu.saturates = pmu.of_package

    rig = make_rig("intel-sapphirerapids", uncore=True, prepare=saturating)
    event = Event("uncore_imc_0/event=1/", UNCORE_TYPE, 1)
    rig.machine.set_speed(0)
    measurement = rig.root.start(event.spec)
    rig.machine.add(event, 2**48 - 100, rig.machine.package(0))
    assert measurement.snapshot().counts[0].state == "exact"
    rig.machine.add(event, 1000, rig.machine.package(0))
    assert measurement.snapshot().counts[0].state == "partial"
    recovered(measurement)
    before = measurement.snapshot()
    rig.machine.add(event, 7, rig.machine.package(0))
    assert (measurement.snapshot() - before).counts[0].value == 7
    assert "full counter" in before.gaps[0]["reason"]
