"""Hardware counts through restarts under systemd, with the real units."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from pmcctl import Client
from tests.vm.guest import service, x86
from tests.vm.guest.service import UNIT, run, show, systemctl
from tests.vm.guest.x86 import L2_ACCESS, rate

SOCKET = "pmc-daemon.socket"
UNITS = Path("/run/systemd/system")
MILLION = 10**6


@pytest.fixture
def client():
    """This guest has no compiler to install with, so the units run the checkout."""
    command = Path("/usr/local/bin/pmc-daemon")
    command.symlink_to("/usr/bin/pmcd")
    run("systemd-sysusers", Path("systemd/pmc-daemon.sysusers").resolve())
    for unit in (UNIT, SOCKET):
        shutil.copy(f"systemd/{unit}", UNITS)
    (UNITS / f"{UNIT}.d").mkdir()
    shutil.copy("systemd/cap-sys-admin.conf", UNITS / f"{UNIT}.d")
    systemctl("daemon-reload")
    systemctl("start", UNIT)
    with closing(Client()) as client:
        yield client
    log = service.log()
    systemctl("stop", UNIT, SOCKET)
    for path in (command, UNITS / UNIT, UNITS / SOCKET):
        path.unlink()
    for folder in (UNITS / f"{UNIT}.d", "/var/lib/pmcd", "/run/pmcd"):
        shutil.rmtree(folder)
    systemctl("daemon-reload")
    assert "Traceback" not in log, log


def test_no_count_is_lost_to_a_restart_or_a_kill(client, cgroup, cleanup):
    """A shell in a cgroup of its own runs `phases` on each CPU, whenever it is told to."""
    turn = "; ".join(" ".join(x86.phases(100, cpu)) for cpu in (0, 1))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    shell = cleanup.enter_context(subprocess.Popen(["sh"], **pipes))
    (cgroup / "cgroup.procs").write_text(str(shell.pid))

    def work():
        print(turn, file=shell.stdin)
        assert shell.stdout.readline() and shell.stdout.readline()
        time.sleep(0.05)

    client.start(["instructions:u"], name="machine", record=1)
    client.start(["l2cache-access:u"], name="process", pid=shell.pid)
    client.start(["r1a8:u"], name="cgroup", cgroup=cgroup, exact=True)
    work()
    ends = [
        lambda: subprocess.Popen(["systemctl", "restart", UNIT]),
        lambda: os.kill(int(show("MainPID")), signal.SIGKILL),
    ]
    for end in ends:
        with service.down(end):
            work()
        work()
    machine, process, group = (client.stop(name) for name in ("machine", "process", "cgroup"))
    for total in (machine, process, group):
        assert (total.counts[0].state, total.gaps) == ("exact", ()), total.as_dict()
    each = 5 * 100 * MILLION
    assert min(machine.counts[0].per_cpu.values()) > each
    truth = each * (rate(L2_ACCESS[0]) + rate(L2_ACCESS[-1]))
    assert process.counts[0].value == pytest.approx(truth, rel=0.02)
    assert group.counts[0].value == pytest.approx(2 * each * rate(0x1A8), rel=0.02)
    assert sum(row.counts[0].value for row in client.history("machine")) == machine.counts[0].value
