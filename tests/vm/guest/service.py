"""The installed service, as an administrator handles it."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from pmcd.events.event import Encoding
from pmcd.native._loop import lib
from pmcd.perf.kernel import Kernel, Place
from tests.support.daemon import Commands

UNIT = "pmc-daemon.service"
PMCCTL = "/usr/local/bin/pmcctl"


def run(*words, status=0, **options):
    """What a command prints, on both streams."""
    result = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == status, (words, result.stdout, log())
    return result.stdout


def systemctl(*words, **options):
    return run("systemctl", *words, **options)


def show(name):
    return systemctl("show", "--value", "--property", name, UNIT).strip()


def log():
    subprocess.run(["journalctl", "--sync"], check=True)
    return subprocess.check_output(["journalctl", "--output=cat", "--unit", UNIT], text=True)


def stored():
    """How many counters systemd itself holds open."""
    return sum("perf_event" in line for line in run("ls", "-l", "/proc/1/fd").splitlines())


class Installed(Commands):
    """The installed pmcctl, left to find the daemon by itself."""

    def __init__(self):
        super().__init__({"PMC_SOCKET": None})

    def popen(self, *words, program=(PMCCTL,), **options):
        return super().popen(*words, program=program, **options)


@contextmanager
def drop_in(text):
    path = Path(f"/run/systemd/system/{UNIT}.d/test.conf")
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"[Service]\n{text}\n")
    systemctl("daemon-reload")
    try:
        yield
    finally:
        path.unlink()
        systemctl("daemon-reload")


@contextmanager
def down(end):
    """Calls `end`, which ends the daemon, and holds the next one back until the block is left.

    `end` may return a process that waits for the next daemon.
    """
    gate = Path("/run/pmc-test-gate")
    gate.touch()
    with drop_in(f"ExecStartPre=/bin/sh -c 'while test -e {gate}; do sleep 0.2; done'"):
        try:
            process = end()
            while show("SubState") != "start-pre":
                assert not process or process.poll() is None, process.communicate()
                time.sleep(0.2)
            yield
        finally:
            gate.unlink()
        systemctl("start", UNIT)  # joins the start that is under way
        assert not process or process.wait() == 0, log()


class Witness:
    """The kernel's own machine-wide count of an event, which no daemon has a hand in."""

    def __init__(self, kind, config):
        encoding = Encoding("", kind, config, exclude_kernel=True, exclude_hv=True)
        self._kernel = Kernel()
        self._fds = [self._kernel.open(encoding, Place(cpu)) for cpu in os.sched_getaffinity(0)]
        for fd in self._fds:
            lib.pmc_enable(fd)

    def read(self):
        return sum(self._kernel.peek(fd, leads=True).value for fd in self._fds)

    def around(self, action):
        """The count before an action, its result, and the count after it."""
        return self.read(), action(), self.read()

    def close(self):
        for fd in self._fds:
            self._kernel.close(fd)
