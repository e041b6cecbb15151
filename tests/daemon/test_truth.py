"""Counts against what is known to have happened, on the real kernel."""

import random
import subprocess
import threading
import time
from pathlib import Path

import pytest

from pmcctl import OverLimit
from pmcd.linux.topology import Topology
from tests.support import needs
from tests.support.daemon import PMCD, eventually, values
from tests.support.work import program

pytestmark = needs.machine


@needs.breakpoints
def test_writes_are_counted_exactly_while_others_start_and_stop(daemon, client, words, worker):
    cpu, over = needs.CPUS[-1], threading.Event()
    pool = [words.spec(), words.spec(1), words.spec(2), "cs", "cpu-clock", "task-clock", "faults:u"]
    rounds = []

    def churn(seed):
        chance, other = random.Random(seed), daemon.client()
        while not over.is_set():
            with other.start(chance.sample(pool, 3), cpus=chance.choice([None, [cpu]])) as theirs:
                list(theirs.watch(chance.choice([0.001, 0.002]), count=2))
            rounds.append(seed)

    worker.do(f"cpu {cpu}")
    mine = client.start([words.spec()])
    threads = [threading.Thread(target=churn, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    written = 0
    while len(rounds) < 60 and all(thread.is_alive() for thread in threads):
        written += worker.do("steady 3 100")
    over.set()
    for thread in threads:
        thread.join()
    (count,) = mine.stop().counts
    assert len(rounds) >= 60
    assert (count.state, count.value) == ("exact", written)
    assert {place: n for place, n in count.per_cpu.items() if n} == {cpu: written}


@needs.breakpoints
def test_a_counter_that_joins_a_running_group_counts_at_once(client, words, worker):
    client.start(["cs"])
    for _ in range(20):
        with client.start([words.spec(), "task-clock"]) as measurement:
            worker.do("write 0 10")
            final = measurement.stop()
        assert final.events[words.spec()] == 10
        assert final.events["task-clock"] > 0


def test_user_and_kernel_faults_add_up_to_both(client, worker):
    measurement = client.start("page-faults:u page-faults:k page-faults:uk", cpus=needs.CPUS[:1])
    worker.do(f"cpu {needs.CPUS[0]}", "fault 3000")
    subprocess.run(
        ["taskset", "-c", str(needs.CPUS[0]), "head", "-c", "1M", "/dev/zero"], stdout=-3
    )
    user, kernel, both = measurement.stop().events.values()
    assert user >= 3000
    assert kernel > 0
    assert user + kernel == both


@needs.tool("perf")
@needs.breakpoints
def test_perf_beside_it_agrees(daemon, words):
    specs = f"{words.spec()},page-faults"
    perf = ["perf", "stat", "-a", "-x,", "-e", specs.replace("/8", "")]
    result = daemon.run(
        "stat", "-a", "-x,", "-e", specs, *perf, *words.command("write 0 5000", "fault 200000")
    )
    theirs, their_faults, ours, our_faults = (
        int(line.split(",")[0]) for line in result.stderr.splitlines()
    )
    assert ours == theirs == 5000
    assert our_faults >= their_faults >= 200000  # ours began earlier and ended later


def test_any_number_of_users_of_an_event_hold_one_counter(daemon):
    first = daemon.client().start(["page-faults"])
    held = daemon.counters()
    spellings = ("faults", "PAGE-FAULTS:uk", "software/config=2/")
    others = [daemon.client().start([spec]) for spec in spellings]
    others.append(daemon.client().start(["faults"], cpus=needs.CPUS[:1]))
    assert daemon.counters() == held == 2 * len(first.about.cpus)
    for measurement in [first, *others]:
        assert daemon.counters()
        measurement.stop()
    assert daemon.counters() == 0


@needs.root
def test_tracepoints_count_system_calls(make_daemon):
    mount = 'mount -t tracefs none /sys/kernel/tracing; exec "$@"'
    daemon = make_daemon(program=["unshare", "-m", "sh", "-c", mount, "sh", *PMCD])
    if not daemon.client().list_events("syscalls:sys_enter_write"):
        pytest.skip("this kernel has no system call tracepoints")
    command = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=4321", "status=none"]
    result = daemon.json("stat", "-e", "syscalls:sys_*_write", *command)
    assert values(result) == [4321, 4321]
    assert daemon.counters() == 0


def test_running_out_of_descriptors_is_refused_and_leaks_none(make_daemon, worker):
    limit = 48 + 6 * len(Topology(Path("/sys")).online())
    daemon = make_daemon(program=["prlimit", f"--nofile={limit}:{limit}", *PMCD])
    client = daemon.client()
    kept = client.start(["cs"])
    held = daemon.counters()
    worker.do(f"park {limit}")
    with pytest.raises(OverLimit, match="descriptor"):
        client.start(["cs", "faults"], pid=worker.pid)
    assert daemon.counters() == held
    assert kept.snapshot().counts[0].state == "exact"


def test_an_idle_daemon_never_wakes(daemon, client):
    list(client.start(["cs"]).watch(0.001, count=50))
    client.close()

    def switches():
        command = f"grep ctxt_switches /proc/{daemon.process.pid}/task/*/status"
        return subprocess.run(command, shell=True, capture_output=True).stdout

    def stays_asleep():
        before = switches()
        time.sleep(2.2)
        return before and switches() == before

    eventually(stays_asleep)  # trio's worker threads end after ten idle seconds


@needs.pmu
@needs.tool("perf")
def test_hardware_counts_agree_with_perf(daemon):
    command = [program("loop"), str(10**9)]
    specs = "instructions:u,cycles:u"
    ours = daemon.json("stat", "-e", specs, *command)["events"]
    perf = subprocess.run(
        ["perf", "stat", "-x,", "-e", "instructions:u", *command], capture_output=True
    )
    theirs = sum(
        int(line.split(b",")[0]) for line in perf.stderr.splitlines() if line[:1].isdigit()
    )
    margin = ours[0]["error"] + 2 * 10**6
    assert ours[0]["value"] == pytest.approx(2 * 10**9, abs=margin)
    if b"cpu_atom" not in perf.stderr:  # perf scales each kind of core up to the whole
        assert ours[0]["value"] == pytest.approx(theirs, abs=margin)
    assert ours[1]["value"] > 10**8


@needs.pmu
def test_the_machines_hardware_counts_hold_a_known_loop(client):
    names = [event["name"] for event in client.list_events() if event["origin"] == "portable"]
    measurement = client.start(["instructions:u", *(f"{name}:u" for name in names)], patient=True)
    subprocess.run([program("loop"), str(2 * 10**9)], check=True)
    instructions, *others = measurement.stop().counts
    assert instructions.value + instructions.error >= 4 * 10**9
    assert all(count.value is not None or count.reason for count in others)
