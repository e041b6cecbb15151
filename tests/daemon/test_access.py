"""The access table, as real other users."""

import json
import os
import signal
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.support import needs
from tests.support.daemon import eventually, states, values
from tests.support.users import ALICE, BOB, MEMBER

pytestmark = [needs.root, needs.machine]
GROUP = "group 61000"


@pytest.mark.parametrize(
    ("words", "who"),
    [
        (["start", "cs", "-C", "0"], GROUP),
        (["start", "cs", "-G", "/"], GROUP),
        (["start", "cs", "--exact"], GROUP),
        (["start", "cs", "--exclusive"], GROUP),
        (["watch", "-e", "cs", "-I", "100"], GROUP),
        (["watch", "-e", "cs", "-I", "1500"], GROUP),
        (["start", "faults", "-p", "1"], "only root"),
        (["start", "faults", "-t", "1"], "only root"),
        (["start", "mem:0x1000:w:u"], "only root"),
        (["start", "sched:sched_switch"], "only root"),
        (["start", "tracepoint/config=1/"], "only root"),
    ],
)
def test_the_first_column_is_refused_and_told_who_may(shared_daemon, words, who):
    assert who in shared_daemon.refused(*words, user=ALICE)
    assert shared_daemon.json("status", user=ALICE)["quotas"]["measurements"]["used"] == 0


def test_the_groups_column(shared_daemon):
    daemon = shared_daemon
    daemon.run("start", "cs", "-C", needs.CPUS[0], "--exact", user=MEMBER)
    assert list(daemon.json("stop", user=MEMBER)["events"][0]["per_cpu"]) == [str(needs.CPUS[0])]
    assert len(daemon.lines("watch", "-e", "cs", "-I", "1", "--count", 3, user=MEMBER)) == 3
    daemon.run("reserve", "true", user=MEMBER)
    assert GROUP in daemon.refused("reserve", "true", user=ALICE, status=125)
    for words in (["mem:0x1000:w:u"], ["sched:sched_switch"], ["faults", "-p", "1"]):
        assert "only root" in daemon.refused("start", *words, user=MEMBER)


@pytest.mark.skipif(not os.path.exists("/sys/bus/event_source/devices/msr"), reason="no msr PMU")
@pytest.mark.parametrize("spec", ["msr/tsc/", "msr/event=0/", "MSR/config=0x0/"])
def test_the_check_goes_by_the_event_and_not_its_spelling(shared_daemon, spec):
    assert GROUP in shared_daemon.refused("stat", "-e", spec, "true", user=ALICE, status=125)
    assert states(shared_daemon.json("stat", "-e", spec, "true", user=MEMBER)) == ["exact"]


def test_probes_are_refused_even_to_root(shared_daemon):
    assert "uprobe" in shared_daemon.refused("start", "uprobe/config1=0x1000/")


def test_the_first_column_gets_totals_at_whole_seconds_that_hold_all_its_work(daemon, worker):
    code = """if True:
        import json, mmap, pmcctl
        measurement = pmcctl.Client().start(["page-faults:u"], name="default")
        memory = mmap.mmap(-1, 50000 * mmap.PAGESIZE)
        memory[:: mmap.PAGESIZE] = bytes(50000)
        readings = [measurement.snapshot(), *(measurement.read() for _ in range(200))]
        print(json.dumps([reading.as_dict() for reading in readings]))
    """

    readings = json.loads(daemon.python(code, user=ALICE))
    assert values(readings[0])[0] >= 50000
    by_time = {reading["time"]: values(reading) for reading in readings}
    assert all(values(reading) == by_time[reading["time"]] for reading in readings)
    times = sorted(by_time)
    assert all(later - earlier > 0.5 for earlier, later in pairwise(times))
    assert "age" in readings[0]
    assert "per_cpu" not in readings[0]["events"][0]
    assert "group 61000" in daemon.refused("stop", "--per", "cpu", user=ALICE)
    assert "per_cpu" in daemon.json("read", f"{ALICE.uid}/default")["events"][0]
    assert daemon.json("stop", user=ALICE)["seconds"] > 0.5


def test_two_measurements_show_the_first_column_one_series(daemon, worker):
    daemon.run("start", "page-faults", "--name", "roots")
    daemon.run("start", "page-faults", user=ALICE)
    with daemon.popen("watch", "-e", "page-faults", "-I", "1") as fast:
        watchers = [
            daemon.popen("watch", name, "--json", "--count", 3, user=ALICE)
            for name in ("default", "root/roots")
        ]
        worker.do("fault 20000")

        series = [
            {
                row["time"]: values(row)
                for row in map(json.loads, watcher.communicate()[0].splitlines())
            }
            for watcher in watchers
        ]
        fast.kill()
    common = series[0].keys() & series[1].keys()
    assert common
    assert all(series[0][moment] == series[1][moment] for moment in common)


@needs.breakpoints
def test_what_others_can_see_and_do(daemon, words, worker):
    daemon.run("start", "cs", words.spec(), "--name", "mixed")
    daemon.run("start", words.spec(), "--name", "watchpoint")
    daemon.run("start", "cs", "--name", "hidden", "--private")
    daemon.run("start", "cs", "--name", "scoped", "-p", worker.pid)
    daemon.run("start", "cs", "--name", "some", "-C", needs.CPUS[0])
    for user, names in ((ALICE, ["mixed"]), (MEMBER, ["mixed", "some"])):
        status = daemon.run("status", "--json", user=user).stdout
        assert hex(words.address) not in status
        assert [m["name"] for m in daemon.json("status", user=user)["measurements"]] == names
        assert [e["event"] for e in daemon.json("read", "root/mixed", user=user)["events"]] == [
            "cs:uk"
        ]
        absent = daemon.refused("read", "root/absent", user=user)
        for name in ("watchpoint", "hidden", "scoped"):
            for command in ("read", "stop", "watch"):
                assert daemon.refused(command, f"root/{name}", user=user) == absent.replace(
                    "absent", name
                )
        assert "not yours" in daemon.refused("stop", "root/mixed", user=user)
    (row,) = daemon.lines("watch", "root/mixed", "-I", 10, "--count", 1, user=MEMBER)
    assert [event["event"] for event in row["events"]] == ["cs:uk"]

    daemon.run("start", "cs", "--private", user=MEMBER)
    assert daemon.lines("stop", "--all", user=BOB) == []
    assert not daemon.json("stop", f"{MEMBER.uid}/default")["running"]
    assert "not yours" in daemon.refused("rm", "root/mixed", user=MEMBER)


def test_ones_own_process_is_counted_at_full_precision_and_nobody_elses(daemon, make_worker):
    worker = make_worker(user=ALICE)
    assert "only root" in daemon.refused("start", "faults", "-p", worker.pid, user=BOB)
    daemon.run("start", "faults:u", "cs", "-p", worker.pid, user=ALICE)
    worker.do("fault 1000")
    assert 1000 <= values(daemon.json("read", user=ALICE))[0] < 1010
    assert len(daemon.lines("watch", "-I", 5, "--count", 2, user=ALICE)) == 2
    assert "no measurement" in daemon.refused("read", f"{ALICE.uid}/default", user=MEMBER)


def test_a_process_that_must_not_be_inspected_is_refused_to_its_owner(daemon):
    code = """if True:
        import ctypes, os, pmcctl
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
        try:
            pmcctl.Client().start("page-faults", pid=os.getpid())
        except pmcctl.Denied as error:
            print(error)
    """
    assert "only root" in daemon.python(code, user=ALICE)


def test_a_caller_in_another_pid_namespace_gets_its_own_process(daemon, words):

    inside = ALICE.command(sys.executable, "-m", "pmcctl", "stat", "-j", "-e", "faults:u")
    command = ["unshare", "--pid", "--fork", *inside, *words.command("fault 7000")]
    result = subprocess.run(command, env=daemon.environment, capture_output=True)
    assert 7000 <= values(json.loads(result.stderr))[0] < 7200


def test_shared_memory_follows_the_table(daemon):
    code = """if True:
        import os, pmcctl
        client = pmcctl.Client()
        print(len(client.start("faults", pid=os.getpid()).live().values()))
        try:
            client.start("faults").live(1)
        except pmcctl.Denied as error:
            print(error)
    """
    own, machine = daemon.python(code, user=ALICE).splitlines()
    assert own == "1"
    assert GROUP in machine


def test_quotas_refuse_clearly_and_only_their_user(make_daemon):
    daemon = make_daemon(
        "quotas.group = {measurements = 2, events = 3, stopped = 2, values_per_second = 500}"
    )
    daemon.run("start", "cs", "faults", user=MEMBER)
    assert "4 events" in daemon.refused("start", "cs", "faults", "--name", "b", user=MEMBER)
    assert "values per second" in daemon.refused("watch", "-I", 1, user=MEMBER)
    daemon.run("start", "cs", "--name", "b", user=MEMBER)
    assert "quota is 2" in daemon.refused("start", "cs", "--name", "c", user=MEMBER)
    assert daemon.json("status", user=MEMBER)["quotas"]["events"] == {"used": 3, "limit": 3}
    daemon.run("start", "cs", "faults", "task-clock", "cpu-clock")
    daemon.run("stop", "--all", user=MEMBER)
    assert "pmcctl rm" in daemon.refused("start", "cs", "--name", "c", user=MEMBER)


def test_an_administrator_can_change_cells_and_admit_the_group_alone(daemon):
    def reload(config):
        before = daemon.log().count("\n")
        daemon.configure(config)
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: daemon.log().count("\n") > before)

    reload('access.anyone.machine = "fresh"')
    daemon.run("start", "cs", "-C", needs.CPUS[0], user=ALICE)
    with daemon.popen("watch", "-I", 10, user=ALICE) as watcher:
        watcher.stdout.readline()
        reload("access.anyone.admitted = false")
        assert GROUP in watcher.communicate()[1]
    assert GROUP in daemon.refused("status", user=ALICE)
    daemon.run("status", user=MEMBER)
    reload("access.anyone.admited = true")
    assert "access.anyone.admited" in daemon.run("status").stdout
    assert GROUP in daemon.refused("status", user=ALICE)


@needs.breakpoints
def test_the_groups_hold_on_the_pmu_lapses(make_daemon, words):
    daemon = make_daemon('access.group = {reserve = "1s", events = ["software", "breakpoint"]}')
    daemon.run("start", words.spec(), "--exclusive", user=MEMBER)
    eventually(lambda: not daemon.json("status")["holder"])
    daemon.run("start", words.spec(1))
    assert daemon.json("read", user=MEMBER)["running"]
    assert "time is up" in daemon.run("reserve", "sleep", 3, user=MEMBER).stderr
