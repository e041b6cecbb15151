"""Large, sparse, hybrid, unplugged and broken machines. Names begin with the tool that failed."""

import os
import re
from pathlib import Path

import pytest

from pmcd.errors import NotFound, OverLimit, Unavailable
from tests.machines import ATOM_TYPE, ENERGY_TYPE, UNCORE_TYPE
from tests.sim.events import FAULTS, HARDWARE, KERNEL, PORTABLE, RAW, USER, Event, raw, specs
from tests.sim.rig import assert_near_truth, recovered, steady_span
from tests.support import needs
from tests.support.daemon import eventually

L2_BIG, L2_SMALL = Event("l2cache-access:u", RAW, 0xFF24), Event("", ATOM_TYPE, 0x24)
READS = [Event("uncore_imc/cas_count_read/", UNCORE_TYPE + box, 0xCF05) for box in (0, 1)]
PACKAGE = Event("power/energy-pkg/", ENERGY_TYPE, 2, USER | KERNEL)
RAM = Event("power/energy-ram/", ENERGY_TYPE, 3, USER | KERNEL)


def test_pcm_a_second_users_start_and_stop_leave_a_count_intact(rig):
    tally = rig.count([*raw(2), FAULTS])
    held = rig.machine.held()
    rig.run("start", *specs(tally.events))
    assert rig.machine.held() == held
    rig.run("stop")
    tally.assert_exact()


@needs.tool("prlimit")
def test_node_exporter_256_cpus_under_1024_descriptors_are_refused_without_a_leak(make_rig):
    rig = make_rig(cpus=256, prefix=["prlimit", "--nofile=1024:1024"])
    tally = rig.count([FAULTS])
    before = rig.descriptors()
    with pytest.raises(OverLimit, match="ulimit"):
        rig.root.start(specs(raw(4)))
    assert rig.descriptors() == before
    tally.assert_exact()
    tally.measurement.stop()
    assert rig.counters() == 0


@needs.tool("prlimit")
def test_node_exporter_a_soft_limit_is_raised_and_256_cpus_stay_readable(make_rig):
    rig = make_rig(cpus=256, sockets=2, prefix=["prlimit", "--nofile=1024:"])
    tally = rig.count([*PORTABLE[:4], FAULTS], name="default")
    tally.wait(0.01)
    tally.assert_exact()
    assert rig.counters() > 1024
    rig.machine.set_speed(0)
    for words in (["read"], ["read", "--per=cpu"], ["read", "--per=socket"], ["status"], ["stop"]):
        assert max(map(len, rig.run(*words).stdout.splitlines())) <= 100, words
    assert rig.counters() == 0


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


def test_likwid_sparse_cpu_ids_get_their_own_labels(make_rig):
    cpus = [0, 1, *range(12, 60)]
    rig = make_rig(cpus=cpus)
    tally = rig.count([*raw(1), FAULTS], name="default")
    tally.wait(0.01)
    tally.assert_exact()
    rig.machine.set_speed(0)
    assert all(list(map(int, event["per_cpu"])) == cpus for event in rig.json("read")["events"])
    cells = re.findall(r" (\d+): +([\d,]+)", rig.run("read", "--per=cpu").stdout)
    assert cells == [
        (str(cpu), f"{n:,}") for c in rig.root.read().counts for cpu, n in c.per_cpu.items()
    ]
    with pytest.raises(NotFound, match="0-1,12-59"):
        rig.root.start(FAULTS.spec, cpus=[5])


def test_likwid_each_kind_of_core_counts_on_its_own_cpus(make_rig):
    rig = make_rig("intel-alderlake", 4)
    rig.machine.set_speed(0)
    rig.run("start", "l2cache-access:u")
    for cpu in range(4):
        rig.machine.add(L2_BIG, 111 * (cpu + 1), cpu)
        rig.machine.add(L2_SMALL, 100_000 * (cpu + 1), cpu)
    (count,) = rig.root.read().counts
    assert (count.state, count.per_cpu) == ("exact", {0: 111, 1: 222, 2: 300_000, 3: 400_000})
    rows = [row.split() for row in rig.run("read", "--per=pmu").stdout.splitlines()]
    assert [row[1:4] for row in rows[-2:]] == [
        ["cpu_core", "cpu_atom", "total"],
        ["333", "700,000", "700,333"],
    ]


def test_likwid_a_process_that_moves_between_kinds_of_core_is_exact(make_rig, worker):
    rig = make_rig("intel-alderlake", 2)
    machine, task = rig.machine, rig.machine.task(worker.pid)
    measurement, truth = rig.root.start("l2cache-access:u", pid=worker.pid), 0
    for cpu, event in [(0, L2_BIG), (1, L2_SMALL)] * 2:
        before = machine.work([task])
        machine.run(worker.pid, cpu)
        eventually(lambda before=before: machine.work([task])[task] > before[task] + 10_000)
        machine.run(worker.pid, None)
        truth += machine.truth(event, before, machine.work([task]))[task]
        (count,) = measurement.snapshot().counts
        assert (count.state, count.value) == ("exact", truth)


def test_likwid_a_hybrid_cpu_that_comes_online_later_is_counted(make_rig):
    rig = make_rig("intel-alderlake", 4, prepare=lambda machine: machine.set_online(3, False))
    measurement = rig.root.start(["l2cache-access:u", FAULTS.spec])
    rig.machine.set_online(3, True)
    eventually(lambda: 3 in measurement.snapshot().counts[1].per_cpu)
    assert measurement.snapshot().counts[0].state == "partial"
    assert recovered(measurement, cpu=3)


def test_codecarbon_a_package_that_comes_online_later_is_not_left_out_silently(make_rig):
    def prepare(machine):
        machine.set_online(1, False)
        machine.publish("bus/event_source/devices/power/cpumask", "0")

    rig = make_rig("intel-sapphirerapids", 2, sockets=2, uncore=True, prepare=prepare)
    measurement = rig.root.start([PACKAGE.spec, FAULTS.spec])
    rig.machine.publish("bus/event_source/devices/power/cpumask", "0,1")
    rig.machine.set_online(1, True)
    eventually(lambda: 1 in measurement.snapshot().counts[1].per_cpu)
    assert measurement.snapshot().counts[0].state == "partial"


def test_hybrid_cores_rotate_on_their_own_counters(make_rig, worker):
    rig = make_rig("intel-alderlake", 2)
    machine = rig.machine
    machine.world.pmus[2].counters = 2
    names = ["branches", "branch-misses", "cache-references", "cache-misses"]
    big = [
        Event(f"{n}:u", HARDWARE, RAW << 32 | c) for n, c in zip(names, (4, 5, 2, 3), strict=True)
    ]
    small = [event._replace(config=ATOM_TYPE << 32 | event.config & 0xFF) for event in big]
    with rig.root.start(specs(big), cpus=[0]) as on_big:
        assert {count.state for count in on_big.snapshot().counts} == {"exact"}
        with rig.root.start(specs(big), cpus=[1]) as on_small:
            assert_near_truth(machine, steady_span(on_small, 0.1), small, [1])
        assert {count.state for count in on_big.snapshot().counts} == {"exact"}
    machine.run(worker.pid, 1)
    process = rig.root.start(specs(big), pid=worker.pid)
    assert_near_truth(machine, steady_span(process, 0.1), small, [machine.task(worker.pid)])


@pytest.fixture
def server(make_rig):
    rig = make_rig("intel-sapphirerapids", 4, sockets=2, uncore=True)
    rig.machine.set_speed(0)
    return rig


def test_perfspect_an_uncore_event_in_two_measurements_is_not_inflated(server):
    machine = server.machine
    alone = server.root.start(READS[0].spec)
    together = server.root.start(f"{{{READS[0].spec},uncore_imc/cas_count_write/}}")
    again = server.root.start([READS[0].spec, READS[0].spec.upper()])
    for socket in (0, 1):
        for box in READS:
            machine.add(box, 16384, machine.package(socket))
    for measurement in (alone, together, again):
        count = measurement.stop().counts[0]
        assert (count.state, count.raw, count.value, count.unit) == ("exact", 65536, 4.0, "MiB")


def test_codecarbon_each_package_counts_once_as_its_cpumask_moves(server):
    machine = server.machine
    packages = [machine.package(0), machine.package(1)]
    first = server.count([PACKAGE], contexts=packages)
    assert sorted(event.attr.cpu for event in machine.events() if event.pmu) == [0, 2]
    machine.set_speed(1)
    first.wait(0.01)
    first.assert_exact()
    machine.set_online(2, False)
    machine.publish("bus/event_source/devices/power/cpumask", "0,3")
    second = server.count([PACKAGE], contexts=packages)
    second.wait(0.03)
    second.assert_exact()
    first.assert_exact()
    machine.set_online(2, True)
    server.root.start(FAULTS.spec).stop()
    first.assert_exact()


def test_perfspect_uncore_events_that_take_turns_are_not_inflated(server):
    machine = server.machine
    packages = [machine.package(0), machine.package(1)]
    events = [
        Event(f"uncore_imc_0/event={n}/", UNCORE_TYPE, n, USER | KERNEL) for n in range(2, 12)
    ]
    first = server.count(events[:6], contexts=packages)
    second = server.count(events[3:], contexts=packages)
    machine.set_speed(1)
    for tally in (first, second):
        assert_near_truth(machine, steady_span(tally.measurement, 0.1), tally.events, packages)
        tally.read()
    machine.set_online(2, False)
    machine.publish("bus/event_source/devices/uncore_imc_0/cpumask", "0,3")
    first.wait(0.3)
    first.read()
    assert recovered(first.measurement, exact=False)


def test_a_package_is_still_counted_after_a_restart_with_another_cpumask(server):
    machine = server.machine
    measurement = server.root.start(PACKAGE.spec, name="energy")
    machine.add(PACKAGE, 5, machine.package(1))
    machine.set_online(2, False)
    machine.publish("bus/event_source/devices/power/cpumask", "0,3")
    server.restart()
    machine.add(PACKAGE, 7, machine.package(1))
    assert measurement.snapshot().counts[0].raw == 12


def test_likwid_scale_and_unit_come_from_sysfs_for_each_event(make_rig):
    def prepare(machine):
        machine.publish("bus/event_source/devices/power/events/energy-ram.scale", 2**-30)

    rig = make_rig("intel-sapphirerapids", uncore=True, prepare=prepare)
    rig.machine.set_speed(0)
    rig.run("start", PACKAGE.spec, RAM.spec)
    for event in (PACKAGE, RAM):
        rig.machine.add(event, 3 << 32, rig.machine.package(0))
    shown = [(event["value"], event["unit"]) for event in rig.json("read")["events"]]
    assert shown == [(3.0, "Joules"), (12.0, "Joules")]


def test_likwid_totals_stay_exact_past_2_to_the_53_and_sums_past_2_to_the_64(make_rig):
    rig = make_rig(cpus=4)
    machine, (event,) = rig.machine, raw(1)
    machine.set_speed(0)
    measurement = rig.root.start(event.spec, name="default", record=0.05)
    each = 0
    for step in (2**53 + 1, 2**62 + 1, 2**62 + 1):
        for cpu in machine.cpus:
            machine.add(event, step, cpu)
        each += step
        (shown,) = rig.json("read")["events"]
        assert (shown["state"], shown["value"], shown["raw"]) == ("exact", 4 * each, 4 * each)
        assert set(shown["per_cpu"].values()) == {each}
    assert f"{4 * each:,}" in rig.run("read").stdout
    assert str(4 * each) in rig.run("read", "--csv").stdout
    rig.restart()
    assert measurement.stop().counts[0].value == 4 * each
    assert sum(row.counts[0].value or 0 for row in rig.root.history("default")) == 4 * each


def test_a_late_measurement_is_right_when_the_kernels_count_wraps(rig):
    machine, (event,) = rig.machine, raw(1)
    machine.set_speed(0)
    with rig.root.start(event.spec):
        machine.add(event, 2**64 - 10, 0)
        late = rig.root.start(event.spec)
    machine.add(event, 25, 0)
    assert late.stop().counts[0].per_cpu == {0: 25, 1: 0}


@pytest.mark.parametrize(("factor", "word"), [(0, "frozen"), (10**9, "broken")])
def test_rezolus_a_frozen_or_absurd_pmu_is_named_and_software_events_work(rig, factor, word):
    rig.machine.world.core_factor = factor
    with pytest.raises(Unavailable, match=word):
        rig.root.start("instructions:u")
    assert word in rig.run("doctor", status=None).stdout
    tally = rig.count([FAULTS])
    tally.wait(0.01)
    tally.assert_exact()


@needs.two_cpus
def test_rezolus_isolated_cpus_are_left_alone_unless_named(make_rig):
    quiet, isolated = needs.CPUS[:2]
    rig = make_rig(
        cpus=[quiet, isolated],
        prepare=lambda machine: machine.publish("devices/system/cpu/isolated", isolated),
    )

    def threads_keep_off():
        for thread in Path(f"/proc/{rig.process.pid}/task").iterdir():
            try:
                assert isolated not in os.sched_getaffinity(int(thread.name))
            except ProcessLookupError:
                continue

    wide = rig.root.start(specs([FAULTS, *raw(8)]))
    assert len(list(wide.watch(0.005, count=5))) == 5
    rig.root.list_events()
    assert rig.root.counters == 4
    assert isolated not in {attr.cpu for attr in rig.machine.opened()}
    assert list(wide.snapshot().counts[0].per_cpu) == [quiet]
    threads_keep_off()

    named = rig.count([FAULTS], cpus=[isolated])
    assert len(list(named.measurement.watch(0.005, count=5))) == 5
    named.assert_exact()
    threads_keep_off()
