"""deploy/install, the service under real systemd, and deploy/uninstall.

Building takes most of the time here, so it is done once, and copies stand in for other releases.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from deploy.installer import layout, prerequisites, release
from pmcctl import Client
from tests.support.daemon import eventually, states, values
from tests.support.users import ALICE, User
from tests.vm.guest import hardware, service
from tests.vm.guest.service import UNIT, Witness, run, show, systemctl

INSTALL = ("deploy/install", "--extras", "none")
PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")
UPGRADED = [layout.CHECKOUT / "README.md", layout.COPIES[layout.UNITS / layout.SOCKET]]
PAGES, WRITES, LOOP = 20_000, 100, 10**8
pmcctl = service.Installed()


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    compiler = tmp_path_factory.mktemp("compiler") / "cc"
    compiler.write_text('#!/bin/sh\nexec gcc "$@" -O0 -g0\n')  # optimising is slow here
    compiler.chmod(0o755)
    originals = {path: path.read_bytes() for path in UPGRADED}
    yield run(*INSTALL, env=os.environ | {"CC": str(compiler)})
    for path, content in originals.items():
        path.write_bytes(content)
    run("deploy/uninstall")
    shutil.rmtree(layout.STATE)
    shutil.rmtree(layout.CONFIG.parent)


@pytest.fixture
def client(installed):
    """Afterwards only the baseline runs, and systemd holds only the baseline's counters."""
    systemctl("reset-failed", UNIT)  # or so many restarts would be taken for a crash loop
    held, logged = service.stored(), len(service.log())
    with Client() as client:
        yield client
    with Client() as client:
        for about in client.status()["measurements"]:
            if about["running"] and about["owner"] != "system":
                client.request("stop", id=about["id"])
    log = service.log()[logged:]
    assert "Traceback" not in log, log
    assert service.stored() == held


def exposure():
    report = run("systemd-analyze", "security", UNIT)
    return float(re.search(r"exposure level for \S+ (\S+)", report)[1])


def running_release():
    return Path(Path(f"/proc/{show('MainPID')}/cmdline").read_text().split("\0")[0]).parents[1]


def test_it_says_what_it_changed_and_that_the_daemon_answers(installed):
    for path in [*layout.LINKS, *layout.COPIES, layout.CONFIG]:
        assert f"added {path}\n" in installed
        assert path.stat().st_mode & 0o004
    assert "added user pmc-daemon and group pmc" in installed
    assert "answers at /run/pmcd/pmcd.sock" in installed
    assert show("UnitFileState") == "enabled"
    assert systemctl("is-enabled", layout.EXPORTER, status=1) == "disabled\n"
    assert not list(layout.CHECKOUT.glob("*.egg-info"))


def test_it_keeps_clear_of_performance_co_pilot():
    assert Path(f"/proc/{show('MainPID')}/comm").read_text() == "pmc-daemon\n"
    assert running_release() == layout.CURRENT.readlink()
    assert not list(layout.LOCAL.glob("*bin/pmcd"))
    assert run("id", "-nG", layout.USER).split() == [layout.USER]


def test_the_units_are_valid_and_hardened():
    assert run("systemd-analyze", "verify", "--man=no", UNIT, layout.SOCKET) == ""
    print("exposure with CAP_SYS_ADMIN:", score := exposure())
    assert score <= 3.0


def test_a_second_install_changes_nothing(cleanup):
    cleanup.callback(layout.CONFIG.write_bytes, layout.CONFIG.read_bytes())
    layout.CONFIG.write_text("# mine\n")
    pid = show("MainPID")
    assert "nothing to change" in run("deploy/install")
    assert (show("MainPID"), layout.CONFIG.read_text()) == (pid, "# mine\n")


def test_each_kind_of_user_counts_at_paranoid_3(client, installed):
    assert PARANOID.read_text() == "3\n" and "CAP_SYS_ADMIN" in installed
    # Not through User.command, whose capability would hide a file that only root can read.
    plain = ["setpriv", "--reuid=61001", "--regid=61001", "--clear-groups", "pmcctl"]
    loop = hardware.perf.loop(10**6)
    result = pmcctl.json("stat", "-e", "instructions:u", *loop, program=plain)
    assert states(result) == ["exact"] and values(result)[0] > 2 * 10**6
    member = User(61003, (int(run("getent", "group", "pmc").split(":")[2]),))
    (event,) = pmcctl.json("stat", "-a", "-e", "cycles:k", "true", user=member)["events"]
    assert event["per_cpu"].keys() == {"0", "1"}


def check_roots_column(client, worker):
    with client.start("syscalls:sys_enter_munmap", pid=worker.pid) as measurement:
        worker.do(*["fault 1"] * 7)
        assert measurement.snapshot().counts[0].value == 7
    with client.start("page-faults:u", cgroup="job.service") as measurement:
        worker.do(f"fault {PAGES}")
        assert measurement.snapshot().counts[0].value >= PAGES


def test_root_counts_a_tracepoint_and_a_unit(client, make_worker):
    check_roots_column(client, make_worker(user=ALICE))


def test_a_bare_history_shows_the_baseline(client):
    table = eventually(lambda: time.sleep(10) or pmcctl.run("history", user=ALICE).stdout)
    assert "system/baseline" in table and "context-switches" in table


def restart():
    return subprocess.Popen(["systemctl", "restart", UNIT])


def upgrade():
    """Changes the checkout, and lays out what building that would give."""
    for path in UPGRADED:
        path.write_text(path.read_text() + "\n")
    old, python = layout.CURRENT.readlink(), prerequisites.find_python(None)
    new = release.folder_for(release.sources(layout.CHECKOUT), python, "")
    run("cp", "-al", old, new)
    run("sed", "-i", f"1s|{old}|{new}|", new / "bin/pmcd", new / "bin/pmcctl")
    return subprocess.Popen(INSTALL)


def kill():
    os.kill(int(show("MainPID")), signal.SIGKILL)


def test_no_count_is_lost_to_an_upgrade_a_restart_or_a_kill(client, words, make_worker, cleanup):
    first = running_release()
    faults, instructions = (cleanup.enter_context(closing(Witness(*e))) for e in [(1, 2), (0, 1)])
    worker = make_worker(user=ALICE)
    client.start(words.spec(), name="machine")
    client.start([words.spec(), "context-switches"], name="recorded", record=0.01)
    client.start([words.spec(), "instructions:u"], name="process", pid=worker.pid)
    hardware_start = instructions.around(lambda: client.start("instructions:u", name="hardware"))
    alices_start = faults.around(lambda: pmcctl.run("start", "page-faults:u", user=ALICE))
    worker.do("park 2")

    def work():
        worker.do(f"write 0 {WRITES}", f"threads 3 {WRITES}", f"wake {WRITES}", f"fault {PAGES}")
        hardware.run_loop(LOOP)
        return 6 * WRITES

    written = work()
    for end in (upgrade, restart, kill):
        with service.down(end):
            written += work()
        written += work()
        for name in ("machine", "recorded", "process", "hardware", f"{ALICE.uid}/default"):
            reading = client.read(name).as_dict()
            assert (set(states(reading)), reading["gaps"]) == ({"exact"}, []), (end, reading)
    assert first != running_release() == layout.CURRENT.readlink()

    for witness, (before, _, after), stop in [
        (faults, alices_start, lambda: pmcctl.json("stop", user=ALICE)),
        (instructions, hardware_start, lambda: client.stop("hardware").as_dict()),
    ]:
        least, reading, most = witness.around(stop)
        assert (states(reading), reading["gaps"]) == (["exact"], [])
        assert least - after <= values(reading)[0] <= most - before
    for name in ("machine", "process", "recorded"):
        total = client.stop(name).as_dict()
        assert values(total)[0] == written, total
    (summed,) = (row.as_dict() for row in client.history("recorded", total=True))
    assert (values(summed), states(summed), summed["gaps"]) == (values(total), ["exact"] * 2, [])
    assert [e["per_cpu"] for e in summed["events"]] == [e["per_cpu"] for e in total["events"]]


def cycle_cpu_1():
    for state in "01":
        Path("/sys/devices/system/cpu/cpu1/online").write_text(state)
        time.sleep(2)


def test_a_cpu_goes_offline_and_comes_back(client, words, worker):
    client.start(words.spec(), name="plugged")
    worker.do("cpu 1", f"write 0 {WRITES}", "cpu 0", f"write 0 {WRITES}")
    cycle_cpu_1()
    worker.do("cpu 1", f"write 0 {WRITES}")
    reading = client.stop("plugged").as_dict()
    assert reading["events"][0]["per_cpu"] == {"0": WRITES, "1": 2 * WRITES}, reading
    assert reading["gaps"]


def test_what_did_not_count_meanwhile_gets_a_gap_and_watch_carries_on(client, cleanup):
    client.start(hardware.eighteen_events(), name="rotated", cpus="0")
    client.start("page-faults", name="unplugged", cpus="1")
    watch = cleanup.enter_context(pmcctl.popen("watch", "baseline", "--json"))
    cleanup.callback(watch.kill)
    watch.stdout.readline()
    with service.down(restart):
        away = time.time()
        cycle_cpu_1()
    back = time.time()
    rotated, unplugged = (client.stop(name).as_dict() for name in ("rotated", "unplugged"))
    # Those that had a counter to themselves stay exact.
    assert states(rotated).count("partial") >= 12 and "estimated" not in states(rotated), rotated
    (gap,) = rotated["gaps"]
    assert gap["from"] < away < gap["to"] and gap["reason"] == "the daemon was not running"
    assert states(unplugged) == ["partial"], unplugged
    assert any(gap["from"] < away + 1 < gap["to"] for gap in unplugged["gaps"]), unplugged
    assert any(json.loads(line)["time"] > back for line in watch.stdout)


def test_the_watchdog_replaces_a_hung_daemon(client, words, worker):
    pid = show("MainPID")
    time.sleep(65)  # longer than WatchdogSec; idle time is cheap here
    assert show("MainPID") == pid
    with service.drop_in("TimeoutAbortSec=1s"):  # a stopped process cannot take SIGABRT
        # Too slow for a ring, which a minute untended can throttle into a gap.
        client.start(words.spec(), name="hung", record=0.1)
        os.kill(int(pid), signal.SIGSTOP)  # before its first checkpoint, most likely
        worker.do(f"write 0 {WRITES}")
        eventually(lambda: time.sleep(10) or show("MainPID") not in (pid, "0"), 300)
    assert "Watchdog timeout" in service.log()
    reading = client.stop("hung").as_dict()
    assert (values(reading), states(reading)) == ([WRITES], ["exact"]), reading


def test_a_failed_upgrade_leaves_the_old_one_counting(client, words, worker, cleanup):
    unit = layout.COPIES[layout.UNITS / UNIT]
    cleanup.callback(unit.write_text, good := unit.read_text())
    unit.write_text(good.replace("--baseline", "--no-such-option"))
    client.start(words.spec(), name="kept")
    worker.do(f"write 0 {WRITES}")
    message = run(*INSTALL, status=1)
    assert "--no-such-option" in message and "previous installation is back, and running" in message
    assert (layout.UNITS / UNIT).read_text() == good
    reading = client.stop("kept").as_dict()
    assert (values(reading), states(reading)) == ([WRITES], ["exact"])


def test_a_good_reload_applies_and_a_bad_one_fails(client):
    def standing():
        measurements = client.status()["measurements"]
        return {m["name"] for m in measurements if m["running"] and m["owner"] == "system"}

    pid, example = show("MainPID"), layout.CONFIG.read_text()
    layout.CONFIG.write_text('measurements.more.events = ["cpu-migrations"]\n')
    systemctl("reload", UNIT)
    eventually(lambda: standing() == {"baseline", "more"})
    layout.CONFIG.write_text('retention.sise = "1GB"\n')
    systemctl("reload", UNIT, status=1)
    assert "retention.sise: unknown key" in service.log()
    assert standing() == {"baseline", "more"}
    layout.CONFIG.write_text(example)
    systemctl("reload", UNIT)
    eventually(lambda: standing() == {"baseline"})
    assert show("MainPID") == pid


def test_a_later_install_finds_the_data_and_asks_the_kernel_afresh(tmp_path, make_worker, cleanup):
    with Client() as client:
        client.start("page-faults", name="remembered")
        before = client.stop("remembered").as_dict()
    run("cp", "-al", layout.RELEASES, tmp_path)
    assert f"kept {layout.STATE} and {layout.CONFIG}" in run("deploy/uninstall")
    gone = [*layout.LINKS, *layout.COPIES, layout.HOME, layout.SOCKET_PATH]
    assert not list(filter(os.path.lexists, gone))
    assert not list(Path("/etc/systemd/system").rglob("pmc-*"))
    assert (show("LoadState"), service.stored()) == ("not-found", 0)
    assert "not installed" in run("deploy/uninstall")
    layout.HOME.mkdir()
    run("cp", "-al", tmp_path / layout.RELEASES.name, layout.HOME)
    cleanup.callback(PARANOID.write_text, "3")
    PARANOID.write_text("2")
    assert "CAP_SYS_ADMIN" not in run(*INSTALL)
    assert show("AmbientCapabilities") == "cap_dac_read_search cap_perfmon"
    print("exposure without CAP_SYS_ADMIN:", score := exposure())
    assert score <= 3.0
    with Client() as client:
        assert values(client.read("remembered").as_dict()) == values(before)
        assert [gap for gap in client.read("baseline").gaps if gap["to"] > before["time"]]
        check_roots_column(client, make_worker(user=ALICE))
