"""The real daemon and client on the kernel's real Arm PMU driver."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pmcctl import Busy, SpecError
from tests.support.daemon import eventually, states
from tests.support.users import ALICE
from tests.vm.guest import hardware, perf

LOOP = 10**7
STARTUP = 200_000  # more than the instructions that it takes to start the loop


@pytest.fixture
def pin(cleanup):
    """Has another process pin so many general counters of CPU 0. Returns what ends it."""

    def pin(count):
        events = ",".join([f"{hardware.arm_pmu()}/event=0/D"] * count)
        command = [
            "perf",
            "stat",
            "-C0",
            "-o",
            "/dev/null",
            "-e",
            events,
            "sh",
            "-c",
            "echo; read x",
        ]
        other = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        other.stdout.readline()
        cleanup.callback(other.wait)
        cleanup.callback(other.stdin.close)
        return lambda: (other.stdin.close(), other.wait())

    return pin


def test_an_ordinary_user_counts_the_machines_instructions(daemon, one_cpu):
    daemon.run("start", "instructions:u", user=ALICE)
    hardware.run_loop(100 * LOOP)
    (event,) = daemon.json("stop", user=ALICE)["events"]
    assert event["state"] == "exact"
    # The rest is pmcctl's own start-up, which is user mode too.
    assert 200 * LOOP <= event["value"] < 300 * LOOP
    assert "per_cpu" not in event


def test_an_ordinary_user_counts_a_loop_exactly_as_perf_does(daemon, one_cpu):
    idle, busy = (
        hardware.stat_loop(daemon, ["instructions:u"], n, user=ALICE)[0] for n in (0, LOOP)
    )
    assert busy["state"] == "exact"
    assert busy["value"] - idle["value"] == 2 * LOOP
    by_perf = perf.stat("instructions:u", perf.loop(LOOP))["instructions:u"]
    assert abs(busy["value"] - by_perf) < 5000  # the loader reads another environment


@pytest.mark.parametrize("spec", ["l2cache-access:u", "branch-misses:u", "l1d_cache", "r16"])
def test_an_event_that_the_cpu_lacks_is_refused_and_never_read_as_zero(daemon, spec):
    assert spec in daemon.refused("start", spec)


def test_list_and_doctor_show_the_real_pmu(daemon, client):
    names = {event["name"] for event in client.list_events()}
    assert {"cycles", "instructions"} <= names
    assert not names & {"l2cache-access", "branch-misses", "L1-dcache-loads"}
    assert client.counters == 6
    assert "has 6 general counters" in daemon.run("doctor").stdout


def test_what_fits_stays_exact_while_others_come_and_go(daemon, client, one_cpu):
    mine = client.start(["instructions:u"])
    for other in hardware.eighteen_events()[1:6]:
        with client.start([other]) as theirs:
            hardware.run_loop(LOOP)
            assert theirs.snapshot().counts[0].state == "exact"
    (count,) = mine.stop().counts
    assert count.state == "exact"
    assert count.value >= 10 * LOOP


def test_hardware_counters_tick_from_a_ring(daemon, client):
    measurement = client.start(["cycles", "instructions", "page-faults"])
    rows = list(measurement.watch(0.01, count=100))
    assert {count.state for row in rows for count in row.counts} == {"exact"}
    assert 0 < sum(row.events["cycles"] for row in rows) <= measurement.stop().events["cycles"]


@pytest.mark.parametrize("pinned", [0, 3])
def test_eighteen_events_of_a_command_hold_the_known_count(daemon, one_cpu, pin, pinned):
    if pinned:
        pin(pinned)
    events = hardware.stat_loop(daemon, hardware.eighteen_events(), 30 * LOOP)
    assert "not-counted" not in states({"events": events})
    for instructions in events[::6]:
        assert abs(instructions["value"] - 60 * LOOP) <= instructions["error"] + STARTUP
        assert instructions["error"] < 30 * LOOP


@pytest.mark.parametrize("pinned", [0, 3])
def test_eighteen_events_of_the_machine_hold_the_known_count(daemon, client, one_cpu, pin, pinned):
    release = pin(pinned) if pinned else None
    measurement = client.start(hardware.eighteen_events())
    hardware.run_loop(50 * LOOP)
    counts = measurement.snapshot().counts
    assert {count.state for count in counts} <= {"estimated", "exact"}
    for instructions in counts[::6]:
        # The daemon and this test run in user mode too.
        assert (
            -instructions.error <= instructions.value - 100 * LOOP <= instructions.error + 2 * LOOP
        )
    (crowded,) = client.status()["pmus"]
    assert crowded["usable"] == 6 - pinned
    if release:
        release()
        eventually(lambda: client.status()["pmus"][0]["turns"] < crowded["turns"])


def test_counters_pinned_later_are_planned_around_and_then_taken_back(daemon, client, pin):
    measurement = client.start(hardware.eighteen_events()[:3] + hardware.eighteen_events()[6:8])
    release = pin(4)

    def states_now():
        before = measurement.snapshot()
        time.sleep(0.5)
        return {count.state for count in (measurement.snapshot() - before).counts}

    eventually(lambda: states_now() == {"estimated"})
    release()
    eventually(lambda: states_now() == {"exact"})


def test_braces_stay_together_or_are_refused(client, pin):
    general = [event for event in hardware.eighteen_events() if "0x11" not in event]
    with pytest.raises(SpecError, match="cannot stay together"):
        client.start(["{" + ",".join(general[:7]) + "}"])
    pin(3)
    with pytest.raises(Busy, match="other tools hold some"):
        client.start(["{" + ",".join(general[:4]) + "}"])


def test_exact_survives_overcommit_or_is_refused_at_once(client, pin):
    exact = client.start(["instructions:u", "instructions:k"], exact=True)
    crowd = client.start(hardware.eighteen_events())
    time.sleep(0.5)
    assert {count.state for count in exact.snapshot().counts} == {"exact"}
    assert "estimated" in {count.state for count in crowd.stop().counts}
    pin(4)
    with pytest.raises(Busy):
        client.start(["instructions:uk"], exact=True)


def test_reserve_gives_perf_the_whole_pmu(daemon, client, one_cpu):
    crowd = client.start(hardware.eighteen_events())
    command = ["perf", "stat", "-x,", "-e", ",".join(["instructions:u"] * 6), *perf.loop(LOOP)]
    rows = [line.split(",") for line in daemon.run("reserve", "--", *command).stderr.splitlines()]
    assert [row[4] for row in rows] == ["100.00"] * 6
    assert "reserve" in crowd.snapshot().gaps[0]["reason"]


def test_a_cpu_goes_offline_and_comes_back(client):
    online, here = Path("/sys/devices/system/cpu/cpu1/online"), os.sched_getaffinity(0)
    measurement = client.start(["page-faults:u", "cycles"])

    def fault_on_cpu_1():
        subprocess.run(["taskset", "-c", "1", "true"], check=True)

    fault_on_cpu_1()
    online.write_text("0")
    try:
        during = measurement.snapshot()
        late = client.start(["page-faults:u"])
        assert late.snapshot().counts[0].state == "exact"
        assert list(late.snapshot().counts[0].per_cpu) == [0]
    finally:
        online.write_text("1")
        os.sched_setaffinity(0, here)
    assert during.counts[0].per_cpu[1] > 0  # counted after the last reading, and kept
    assert [count.state for count in during.counts] == ["partial"] * 2
    assert [gap["reason"] for gap in during.gaps] == ["CPU 1 was offline"]

    def counts_again():
        before = measurement.snapshot()
        fault_on_cpu_1()
        spent = (measurement.snapshot() - before).counts
        return all(count.state == "exact" and count.per_cpu[1] for count in spent)

    eventually(counts_again)
    assert len(measurement.stop().gaps) == 1
    assert late.stop().counts[0].per_cpu[1] > 0


def test_a_quick_offline_cycle_is_not_missed(client):
    online = Path("/sys/devices/system/cpu/cpu1/online")
    measurement = client.start(["page-faults:u"])
    online.write_text("0")
    online.write_text("1")
    assert measurement.snapshot().counts[0].state == "partial"
    before = measurement.snapshot()
    subprocess.run(["taskset", "-c", "1", "true"], check=True)
    assert (measurement.snapshot() - before).counts[0].per_cpu[1] > 0


def test_a_step_of_the_wall_clock_changes_no_count_or_rate(client):
    measurement = client.start(["cpu-clock"], cpus=[0], name="stepped", record=0.1)
    for step in (3600, -3600):
        time.sleep(1)
        time.clock_settime(time.CLOCK_REALTIME, time.time() + step)
    time.sleep(1)
    final = measurement.stop()
    assert final.seconds < 60
    assert final.events["cpu-clock"] == pytest.approx(final.seconds * 1e9, rel=0.01)
    rows = list(client.history("stepped"))
    assert sum(row.events["cpu-clock"] for row in rows) == final.events["cpu-clock"]
    assert max(row.seconds for row in rows) < 60


SLEEPY = """
import os, sys, time
from pmcd.main import main
slept, real = sys.argv.pop(1), time.clock_gettime
time.clock_gettime = lambda c: real(c) + 600 * (c == time.CLOCK_BOOTTIME and os.path.exists(slept))
sys.exit(main())
"""


def test_a_suspend_gives_one_gap_and_no_burst(make_daemon, tmp_path):
    """QEMU's own suspend stops no clock. So this does what the kernel does in one: it freezes
    the daemon, takes a CPU offline and back, and moves on every clock but the monotonic."""
    daemon = make_daemon(program=[sys.executable, "-c", SLEEPY, tmp_path / "slept"])
    client, online = daemon.client(), Path("/sys/devices/system/cpu/cpu1/online")
    measurement = client.start(["cpu-clock"], name="slept", record=0.1)
    time.sleep(1)
    daemon.process.send_signal(signal.SIGSTOP)
    online.write_text("0")
    time.clock_settime(time.CLOCK_REALTIME, time.time() + 600)
    (tmp_path / "slept").touch()
    online.write_text("1")
    daemon.process.send_signal(signal.SIGCONT)
    time.sleep(2)
    final = measurement.stop()
    (gap,) = final.gaps
    assert (gap["reason"], final.counts[0].state) == ("the machine was suspended", "partial")
    rows = list(client.history("slept"))
    assert final.seconds < 60
    assert sum(row.seconds for row in rows if row.counts[0].value is None) == pytest.approx(
        600, abs=3
    )
    counted = [row for row in rows if row.counts[0].value is not None]
    assert sum(row.events["cpu-clock"] for row in counted) == final.events["cpu-clock"]
    assert all(row.events["cpu-clock"] <= 2.2e9 * row.seconds + 10**6 for row in counted)
