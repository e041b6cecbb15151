"""The real daemon and client on the kernel's Intel and AMD drivers, with the NMI watchdog on."""

import json
import os
import subprocess
import time
from contextlib import nullcontext
from pathlib import Path

import pytest

from pmcctl import SpecError
from tests.support.daemon import eventually
from tests.support.users import ALICE
from tests.vm.guest import perf, x86
from tests.vm.guest.x86 import INSTRUCTIONS, L2_ACCESS, Run, rate, work
from tests.x86_groups import GROUPS

MILLION = 10**6


@pytest.mark.parametrize("user", [None, ALICE], ids=["root", "ordinary"])
def test_the_main_job(daemon, user):
    daemon.run("start", "l2cache-access:u", "instructions:u", user=user)
    work(500)
    assert "l2cache-access:u" in daemon.run("read", user=user).stdout
    accesses, instructions = daemon.json("stop", user=user)["events"]
    assert (accesses["state"], instructions["state"]) == ("exact", "exact")
    assert instructions["value"] > 500 * MILLION
    # The two are read one after the other, while the daemon runs.
    least, most = (f(map(rate, L2_ACCESS)) * instructions["value"] for f in (min, max))
    assert least - MILLION < accesses["value"] < most + MILLION
    for cpu, value in accesses.get("per_cpu", {}).items():
        truth = rate(L2_ACCESS[-int(cpu)]) * instructions["per_cpu"][cpu]
        assert value == pytest.approx(truth, abs=MILLION)


@pytest.fixture(params=[0, 1])
def pinned_cpu(request):
    """Commands start on this CPU. Otherwise taskset itself may run on the other kind of core."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [request.param])
    yield request.param
    os.sched_setaffinity(0, allowed)


def test_stat_agrees_with_the_formula_and_with_perf(daemon, pinned_cpu):
    cpu = pinned_cpu
    command = x86.phases(200, cpu)
    events = daemon.json("stat", "-e", "l2cache-access:u,cycles:u", *command, user=ALICE)["events"]
    assert [event["state"] for event in events] == ["exact"] * 2
    pmu = "cpu_atom" if x86.HYBRID and cpu else x86.BIG_PMU
    for event, code in zip(events, (L2_ACCESS[-cpu], x86.CYCLES), strict=True):
        spec = f"{pmu}/r{code:x}/u"
        assert event["value"] == pytest.approx(200 * MILLION * rate(code), rel=0.01)
        assert event["value"] == pytest.approx(perf.stat(spec, command)[spec], rel=0.01)


def test_the_default_events_of_stat_are_exact(daemon):
    events = daemon.json("stat", *x86.phases(1500))["events"]
    assert [event["state"] for event in events] == ["exact"] * 8


def test_modes_add_up(client):
    user, kernel, both, _ = Run(client, ["r1a8:u", "r1a8:k", "r1a8:uk"]).counts
    assert kernel.value > 0
    assert user.value + kernel.value == pytest.approx(both.value, rel=1e-4)


@pytest.mark.parametrize(("events", "fits"), [case[1:] for case in GROUPS if case[0] == x86.CPU])
def test_the_driver_takes_the_groups_that_the_simulator_does(client, events, fits):
    with nullcontext() if fits else pytest.raises(SpecError, match="cannot stay together"):
        client.start("{" + ",".join(events) + "}").stop()


def test_masks_reach_the_counter(client):
    specs = ["r1a8:u:c=2", "r1a8:u:c=2:i", "r1a8:u:c=1:e"]
    Run(client, specs).assert_exact(0x20001A8, 0x28001A8, 0x10401A8)
    masks = ["3,1", "y,n", "0,1"]
    Run(client, ["r1a8:u", "branches:u"], masks=masks).assert_exact(
        0x38001A8, 0x1040000 | (0xC2 if x86.AMD else 0xC4)
    )


def test_more_events_than_counters_hold_the_truth(client, one_cpu):
    codes = [0x11 + (mask << 8) for mask in range(1, 13)]
    with client.start([*(f"r{code:x}:u" for code in codes), "instructions:u"]) as measurement:
        work(2000)
        *counts, instructions = measurement.snapshot().counts
    for code, count in zip(codes, counts, strict=True):
        truth = rate(code) * instructions.value
        assert count.state == "estimated"
        assert abs(count.value - truth) <= count.error + rate(code) * instructions.error
        assert count.value == pytest.approx(truth, rel=0.15)


@pytest.mark.parametrize("interval", [0.01, 0.1])
def test_a_recording_adds_up_and_each_row_has_the_rate(client, interval):
    specs = ["l2cache-access:u", "instructions:u"]
    measurement = client.start(specs, name="recorded", cpus=[0], record=interval)
    work(600)
    total = measurement.stop()
    rows = list(client.history("recorded"))
    client.request("rm", name="recorded")
    assert {count.state for row in rows for count in row.counts} == {"exact"}
    assert [sum(row.events[spec] for row in rows) for spec in specs] == [
        count.value for count in total.counts
    ]
    assert len(rows) > 0.5 / interval
    for accesses, instructions in (row.counts for row in rows[1:-1]):
        assert accesses.value == pytest.approx(rate(L2_ACCESS[0]) * instructions.value, abs=1000)


def test_watch(daemon):
    with subprocess.Popen(x86.phases(100_000), stdout=subprocess.DEVNULL) as busy:
        words = ["-C0", "-e", "l2cache-access:u,instructions:u", "-I", "100", "--count", "4"]
        rows = daemon.lines("watch", *words)
        busy.kill()
    assert len(rows) == 4
    for accesses, instructions in (row["events"] for row in rows[1:]):
        assert accesses["state"] == "exact" and instructions["value"] > 10 * MILLION
        truth = rate(L2_ACCESS[0]) * instructions["value"]
        assert accesses["value"] == pytest.approx(truth, abs=1000)


@pytest.mark.parametrize("exact", [True, False])
def test_a_cgroups_counts_are_exact(client, cgroup, exact):
    """Before Linux 6.2, each switch out of a cgroup shows as a moment off the PMU."""
    specs = ["instructions:u", "r1a8:u", "page-faults"]
    with client.start(specs, cgroup=cgroup, exact=exact) as measurement:
        for cpu in (0, 1, 0):
            work(50, cpu, cgroup=cgroup)
            work(20, cpu)
        instructions, raw, faults = measurement.snapshot().counts
    assert {instructions.state, raw.state, faults.state} == {"exact"}
    assert instructions.value == pytest.approx(150 * MILLION, rel=0.02)
    assert raw.value == pytest.approx(rate(0x1A8) * instructions.value, abs=1000)


def test_a_cgroup_that_was_busy_when_last_counted_is_still_exact(client, cgroup):
    """The kernel then lets the cgroup's clock run on, although no task of it does."""
    with subprocess.Popen(x86.phases(100_000, 1), stdout=subprocess.DEVNULL) as busy:
        (cgroup / "cgroup.procs").write_text(str(busy.pid))
        for _ in range(3):
            with client.start(["instructions:u", "page-faults"], cgroup=cgroup):
                time.sleep(0.05)
        busy.kill()
    with client.start(["instructions:u", "page-faults"], cgroup=cgroup) as measurement:
        time.sleep(0.2)
        work(50, 1, cgroup=cgroup)
        counts = measurement.snapshot().counts
    assert [count.state for count in counts] == ["exact"] * 2
    assert counts[0].value == pytest.approx(50 * MILLION, rel=0.02)


def test_a_cgroup_that_another_tool_crowds_out_is_not_exact(client, cgroup, cleanup):
    with client.start(["r1a8:u"], cgroup=cgroup) as measurement:
        work(100, cgroup=cgroup)
        events = ",".join(f"{x86.BIG_PMU}/r{mask:x}a8/D" for mask in range(1, 9))
        crowding = ["perf", "stat", "-C0", "-o", "/dev/null", "-e", events]
        joining = ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs; exec "$@"', "sh"]
        subprocess.run([*crowding, *joining, *x86.phases(100)], check=True, capture_output=True)
        (count,) = measurement.snapshot().counts
    assert count.state == "estimated"
    assert count.raw == pytest.approx(100 * MILLION * rate(0x1A8), rel=0.05)
    assert abs(count.value - 200 * MILLION * rate(0x1A8)) <= count.error


@pytest.mark.parametrize("scope", ["machine", "cgroup"])
def test_a_cpu_goes_offline_and_comes_back(client, cgroup, scope):
    online = Path("/sys/devices/system/cpu/cpu1/online")
    measurement = client.start(
        ["l2cache-access:u", "instructions:u"], cgroup=cgroup if scope == "cgroup" else None
    )
    work(50, 1, cgroup=cgroup)
    online.write_text("0")
    try:
        during = measurement.snapshot()
    finally:
        online.write_text("1")
    assert during.counts[1].per_cpu[1] >= 50 * MILLION

    def counted_again():
        before = measurement.snapshot()
        work(50, 1, cgroup=cgroup)
        counts = (measurement.snapshot() - before).counts
        return all(c.state == "exact" and c.per_cpu[1] for c in counts) and counts

    accesses, instructions = (count.per_cpu[1] for count in eventually(counted_again))
    assert accesses == pytest.approx(rate(L2_ACCESS[-1]) * instructions, rel=0.01)
    assert [gap["reason"] for gap in measurement.stop().gaps] == ["CPU 1 was offline"]


def test_with_cpu_1_offline(daemon, client, one_cpu):
    """On the hybrid, that leaves cpu_atom without a CPU."""
    Run(client, ["l2cache-access:u"]).assert_exact(L2_ACCESS[0])
    with client.start("l2cache-access:u") as measurement:
        work(10)
        assert measurement.snapshot().counts[0].state == "exact"
    assert client.counters >= 4


def test_a_daemon_that_began_with_cpu_1_offline_counts_it_later(make_daemon):
    online = Path("/sys/devices/system/cpu/cpu1/online")
    online.write_text("0")
    try:
        client = make_daemon().client()
        measurement = client.start(["l2cache-access:u"], name="early")
        Run(client, ["l2cache-access:u"]).assert_exact(L2_ACCESS[0])
    finally:
        online.write_text("1")
    eventually(lambda: work(10, 1) or measurement.snapshot().counts[0].per_cpu.get(1))
    Run(client, ["l2cache-access:u"], cpu=1).assert_exact(L2_ACCESS[-1])


@x86.only(x86.HYBRID, "the hybrid")
@pytest.mark.parametrize("cpu", [0, 1])
def test_a_running_process_is_exact_on_either_kind_of_core(client, cpu):
    with subprocess.Popen(x86.phases(100_000, cpu), stdout=subprocess.DEVNULL) as busy:
        time.sleep(0.05)
        with client.start(["instructions:u", "cycles:u"], pid=busy.pid) as measurement:
            for other in (cpu, 1 - cpu, cpu):
                subprocess.run(["taskset", "-pc", str(other), str(busy.pid)], capture_output=True)
                assert [c.state for c in measurement.snapshot().counts] == ["exact"] * 2
        busy.kill()


@x86.only(x86.HYBRID, "the hybrid")
def test_one_kind_of_core_never_passes_for_the_whole(client):
    elsewhere = Run(client, ["cpu_core/r1a8/u"], cpu=1).counts[0]
    assert elsewhere.value is None and "kind of core" in elsewhere.reason
    with pytest.raises(SpecError, match="different PMUs"):
        Run(client, ["{cpu_core/r1a8/u,cycles:u}"])


@x86.only(x86.HAS_SLOTS, "slots")
def test_slots_and_the_events_that_it_leads(client):
    specs = [f"{x86.BIG_PMU}/{name}/u" for name in ("slots", "topdown-retiring")]
    Run(client, specs[:1]).assert_exact(0x400)
    slots, retiring, _ = Run(client, specs).counts
    assert retiring.value == pytest.approx(slots.value * 102 / 255, rel=0.001)


def test_doctor_verifies_the_aliases_that_the_model_gets_right(daemon):
    result = daemon.run("doctor", "--verify", "--json", status=1, user=ALICE)
    checks = json.loads(result.stdout)["checks"]
    assert {check["pmu"] for check in checks} == {x86.BIG_PMU, *["cpu_atom"] * x86.HYBRID}
    verdicts = {check["alias"]: check for check in checks if check["pmu"] == x86.BIG_PMU}
    assert verdicts["instructions"]["verdict"] == "ok"
    # Here it counts with the instructions, wherever the data is.
    assert verdicts["l2cache-access"]["verdict"] == "UNEXPECTED"
    (loop,) = verdicts["branches"]["results"]
    code = 0xC2 if x86.AMD else 0xC4
    assert loop["per_step"] == pytest.approx(2 * rate(INSTRUCTIONS) * rate(code), rel=0.01)
