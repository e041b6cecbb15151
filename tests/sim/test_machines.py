"""Large, sparse, hybrid and broken machines. Names begin with the tool that had the fault."""

import os
import re
import signal
from pathlib import Path

import pytest

from pmcd.errors import NotFound, OverLimit, Unavailable
from tests.machines import ATOM_TYPE
from tests.sim.events import (
    FAULTS,
    HARDWARE,
    L2_BIG,
    L2_SMALL,
    PORTABLE,
    RAW,
    Event,
    raw,
    specs,
)
from tests.sim.rig import assert_near_truth, steady_span
from tests.support import needs
from tests.support.daemon import eventually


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
    with rig.root.start(event.spec) as early:
        for _ in range(3):  # a single step of half the range or more would be one backwards
            machine.add(event, (2**64 - 10) // 3, 0)
            early.snapshot()
        late = rig.root.start(event.spec)
    machine.add(event, 25, 0)
    assert late.stop().counts[0].per_cpu == {0: 25, 1: 0}


def test_rezolus_an_absent_pmu_is_named_and_software_events_work(make_rig):
    rig = make_rig("no-pmu")
    assert "hypervisor" in rig.refused("start", "l2cache-access:u")
    rig.count([FAULTS]).assert_exact()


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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("restart_after", [1, 3])
@pytest.mark.parametrize("record", [0.01, 1])
def test_a_total_goes_past_64_bits(rig, number, restart_after, record):
    """Package energy does, after half a year."""
    rig.machine.set_speed(0)
    measurement = rig.root.start(specs([FAULTS]), name="long", record=record)
    part = 2**63 - 5
    for step in range(1, 5):
        before = measurement.snapshot()
        rig.machine.add(FAULTS, part, 0)
        rig.machine.add(FAULTS, 7, 1)
        after = measurement.snapshot()
        (count,) = after.counts
        assert count.value == count.raw == step * (part + 7)
        assert count.per_cpu == {1: step * 7} | ({0: step * part} if step < 3 else {})
        (span,) = (after - before).counts
        assert (span.value, span.per_cpu.get(0, part)) == (part + 7, part)
        if step == restart_after:
            rig.restart(number)
    assert measurement.stop().counts[0].value == 4 * (part + 7)
    ((total,),) = (row.counts for row in rig.root.history("long", total=True))
    assert (total.value, total.per_cpu) == (4 * (part + 7), {1: 28})
