"""Restarts, crashes and full disks, without systemd's store. tests/vm has those with it."""

import os
import random
import shlex
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from pmcctl import DaemonGone, Error, NotFound
from tests.support import needs
from tests.support.daemon import PMCD, eventually, values
from tests.support.users import ALICE

pytestmark = [needs.machine, needs.breakpoints]
KILLS = int(os.environ.get("PMC_TEST_KILLS", 12))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_measurements_survive_with_an_honest_gap(daemon, client, words, make_worker, number):
    worker, doomed = make_worker(), make_worker()
    machine = client.start([words.spec()], name="machine", record=0.01)
    process = client.start([words.spec()], name="process", pid=worker.pid)
    client.start(["cs"], name="orphan", pid=doomed.pid)
    attached = client.start(["cs"])
    stopped = client.start(["cpu-clock"], name="stopped").stop()
    worker.do("write 0 100")
    assert [m.snapshot().events[words.spec()] for m in (machine, process)] == [100, 100]
    daemon.stop(number)
    worker.do("write 0 5")
    doomed.close()
    daemon.start()
    worker.do("write 0 20")

    for measurement in (machine, process):
        final = measurement.stop()
        assert (final.counts[0].state, final.counts[0].value) == ("partial", 120)
        assert [gap["reason"] for gap in final.gaps] == ["the daemon was not running"]
    assert client.read("stopped").events == stopped.events
    assert client.read("orphan").ended == "the process ended"
    with pytest.raises(NotFound):
        attached.snapshot()

    rows = list(client.history("machine"))
    assert sum(row.events[words.spec()] or 0 for row in rows) == 120
    (hole,) = (row for row in rows if row.gaps)
    assert hole.counts[0].state == "not-counted"
    (whole,) = client.history("machine", total=True)
    assert (whole.counts[0].state, whole.counts[0].value) == ("partial", 120)


@needs.root
def test_an_ordinary_users_measurement_keeps_its_owner_and_its_limits(daemon, worker):
    daemon.run("start", "page-faults", user=ALICE)
    worker.do("fault 30000")
    eventually(lambda: values(daemon.json("read", user=ALICE))[0] >= 30000)
    daemon.restart(signal.SIGKILL)
    assert values(daemon.json("read", user=ALICE))[0] >= 30000
    final = daemon.json("stop", user=ALICE)
    assert final["events"][0]["state"] == "partial"
    assert "per_cpu" not in final["events"][0]
    assert final["gaps"]


def test_kills_at_random_moments_leave_the_store_whole(daemon, words, worker):
    chance, client, seen = random.Random(1), daemon.client(reconnect=0), 0
    fine = client.start([words.spec(), "cs"], name="fine", record=0.005)
    client.start(["cs", "faults"], name="coarse", record=1)
    acknowledged = set()
    for number in range(KILLS):
        worker.begin(f"steady 1 {chance.randrange(50, 400)}")
        delay = chance.uniform(0, 1.2) ** 2
        killer = subprocess.Popen(["sh", "-c", f"sleep {delay}; kill -9 {daemon.process.pid}"])
        with pytest.raises(DaemonGone):
            for turn in range(10**6):
                now = fine.snapshot().events[words.spec()]
                assert now >= seen
                seen = now
                client.start(["cs"], name=f"{number}-{turn}")
                acknowledged.add(f"{number}-{turn}")
                client.stop(f"{number}-{turn}")
                time.sleep(0.02)
        killer.wait()
        daemon.process.wait()
        worker.finish()
        daemon.start()
        assert acknowledged <= {about["name"] for about in client.status()["measurements"]}
    for name in ("fine", "coarse"):
        final, rows = client.stop(name), list(client.history(name))
        for event, value in final.events.items():
            assert sum(row.events[event] or 0 for row in rows) == value


def test_a_recording_that_is_ahead_of_its_checkpoint_carries_on(daemon, words, worker, tmp_path):
    client = daemon.client()
    measurement = client.start([words.spec(), "cs"], name="m", record=0.01)
    time.sleep(4)
    seen = measurement.snapshot()
    shutil.copytree(daemon.state / "running", tmp_path / "old")
    worker.do("write 0 30")
    time.sleep(0.1)
    list(client.history("m"))
    daemon.process.kill()
    daemon.process.wait()
    shutil.copytree(tmp_path / "old", daemon.state / "running", dirs_exist_ok=True)
    daemon.start()
    time.sleep(2.2)
    final = client.stop("m")
    assert final.events[words.spec()] == 30 and final.cycles > seen.cycles
    assert sum(row.events[words.spec()] or 0 for row in client.history("m")) == 30


@needs.root
def test_a_full_disk_stops_no_counting_and_leaves_a_gap(make_daemon, tmp_path, words, worker):
    mount = f'mount -t tmpfs -o size=4m none {tmp_path} && exec "$@"'
    daemon = make_daemon(program=["unshare", "-m", "sh", "-c", mount, "sh", *PMCD], state=tmp_path)
    client, filler = daemon.client(), f"/proc/{daemon.process.pid}/root{tmp_path}/filler"
    measurement = client.start([words.spec(), "cpu-clock", "task-clock"], name="m", record=0.001)
    subprocess.run(["dd", "if=/dev/zero", f"of={filler}"], capture_output=True)
    worker.do("write 0 50")
    eventually(lambda: client.status()["problems"])
    with pytest.raises(Error, match=r"full|space"):
        client.start(["cs"], name="refused")
    worker.do("write 0 50")
    (count, *_) = measurement.snapshot().counts
    assert (count.state, count.value) == ("exact", 100)
    os.unlink(filler)
    eventually(lambda: not client.status()["problems"])
    time.sleep(1)
    reasons = [gap["reason"] for row in client.history("m") for gap in row.gaps]
    assert any("full" in reason or "space" in reason for reason in reasons)


def test_rm_on_a_full_disk_removes_all_or_nothing(make_daemon, tmp_path):
    mount = f'mount -t tmpfs -o size=4m none {tmp_path} && exec "$@"'
    daemon = make_daemon(program=["unshare", "-m", "sh", "-c", mount, "sh", *PMCD], state=tmp_path)
    client, filler = daemon.client(), f"/proc/{daemon.process.pid}/root{tmp_path}/filler"
    total = client.start(["cpu-clock"], name="m", record=0.01).stop()
    subprocess.run(["dd", "if=/dev/zero", f"of={filler}"], capture_output=True)
    with pytest.raises(Error, match=r"full|space"):
        client.request("rm", name="m")
    os.unlink(filler)
    client.start(["cs"], name="another").stop()  # writes what was waiting
    assert client.read("m").events == total.events
    assert [row.events for row in client.history("m", total=True)] == [total.events]
    client.request("rm", name="m")
    assert client.status()["history"] == []


def test_a_recording_whose_first_interval_began_before_the_machine_did(make_daemon, words, worker):
    """In a time namespace, the steady clock says that the machine has just started."""
    booted = ["unshare", "--time", f"--monotonic=-{int(time.monotonic()) - 1}", *PMCD]
    standing = f'measurements.daily = {{ events = "{words.spec(1)}", record = "24h" }}'
    client = make_daemon(standing, program=booted).client()
    measurement = client.start([words.spec()], name="weekly", record=7 * 86400)
    worker.do("write 0 5", "write 1 6")
    assert client.read("daily").counts[0].value == 6
    assert measurement.stop().counts[0].value == 5
    assert [row.counts[0].value for row in client.history("weekly", total=True)] == [5]


@needs.root
def test_a_process_that_outgrew_its_quota_is_resumed(make_daemon, make_worker):
    daemon, worker = make_daemon("quotas.anyone.task_counters = 4"), make_worker(user=ALICE)
    daemon.run("start", "faults:u", "-p", worker.pid, user=ALICE)
    worker.do("park 8")
    daemon.restart()
    before = values(daemon.json("read", user=ALICE))[0]
    worker.do("fault 100")
    assert values(daemon.json("read", user=ALICE))[0] >= before + 100


def test_cycles_and_seconds_are_of_one_span_across_a_restart(daemon, client):
    measurement = client.start(["cs"], name="m")
    daemon.restart()
    total = measurement.stop()
    assert total.cycles == pytest.approx(total.seconds * client.cycles_per_second, rel=0.1)


@needs.root
@pytest.mark.parametrize(("duration", "seconds"), [("100ms", 1), ("1.5s", 2)])
def test_an_ordinary_users_duration_is_rounded_up_to_whole_ticks(daemon, duration, seconds):
    daemon.run("start", "cpu-clock", "--for", duration, user=ALICE)
    eventually(lambda: not daemon.client().status()["measurements"][0]["running"])
    reading = daemon.json("read", user=ALICE)
    assert reading["seconds"] > seconds - 0.5 and values(reading)[0] > 0


def test_anyone_can_tell_that_the_daemon_has_problems(make_daemon):
    client = make_daemon('measurements.m = { events = "cs", cgroup = "/no/such" }').client()
    public = client.request("status", public=True)
    assert (public["problems"], public["problem_count"]) == ([], 1)


def test_standing_measurements_follow_the_configuration(make_daemon, words, worker):
    config = f"""
        measurements.kept.events = ["{words.spec()}", "cycles:u", "NO_SUCH_EVENT"]
        measurements.other.events = "cs, faults"
    """
    daemon = make_daemon(config)
    worker.do("write 0 9")
    assert values(daemon.json("read", "kept"))[0] == 9
    assert "NO_SUCH_EVENT" in daemon.run("status").stdout
    checked = subprocess.run([*PMCD, "--check", "--config", daemon.config], capture_output=True)
    assert (checked.returncode, b"measurements.kept.events" in checked.stderr) == (1, True)

    daemon.configure(f'measurements.kept.events = ["{words.spec()}", "cycles:u"]')
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: not daemon.json("read", "system/other")["running"])
    assert values(daemon.json("read", "kept"))[0] == 9
    daemon.restart()
    assert values(daemon.json("read", "kept"))[0] == 9


def test_a_processs_children_are_still_counted_after_a_restart(daemon, client, words, cleanup):
    older, younger = (shlex.join(words.command(f"steady {count} 60000")) for count in (2, 1))
    script = f"{older} & sleep 0.05; echo; read x; {younger} & echo; wait"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    shell = cleanup.enter_context(subprocess.Popen(["sh", "-c", script], **pipes))
    cleanup.callback(os.killpg, shell.pid, signal.SIGKILL)
    shell.stdout.readline()
    measurement = client.start(words.specs(2), name="shell", pid=shell.pid)
    os.write(shell.stdin.fileno(), b"\n")
    shell.stdout.readline()
    daemon.restart()
    before = measurement.snapshot()
    eventually(lambda: (measurement.snapshot() - before).events[words.spec()])
    assert measurement.stop().events[words.spec(1)] == 0  # the older child never was


def test_a_refused_start_leaves_no_file(make_daemon):
    daemon = make_daemon("quotas.root.values_per_second = 1")
    assert "quota" in daemon.refused("start", "cs", "--record", "10ms")
    assert list((daemon.state / "running").iterdir()) == []


def test_rm_cannot_take_the_history_of_a_start_that_it_races(daemon, client):
    other = daemon.client()

    def remove():
        with suppress(Error):
            other.remove("raced")

    for turn in range(25):
        remover = threading.Timer(turn / 5000, remove)
        remover.start()
        measurement = client.start(["cpu-clock"], name="raced", record=0.001)
        remover.join()
        final = measurement.stop()
        assert list(client.history("raced"))[-1].time == pytest.approx(final.time, abs=1e-5)
