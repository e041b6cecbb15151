"""The command itself, on a pseudo-terminal."""

import io
import os
import re
import select
import signal
import termios

import pytest

from tests.support import needs
from tests.support.daemon import PATIENCE, eventually
from tests.support.users import ALICE


class Terminal:
    def __init__(self, daemon, cleanup, *words, **options):
        master, slave = os.openpty()
        self.master = cleanup.enter_context(io.FileIO(master, "r+"))
        self.slave = cleanup.enter_context(io.FileIO(slave, "r+"))
        termios.tcsetwinsize(slave, (24, 80))
        self.settings = termios.tcgetattr(slave)
        env = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "NO_COLOR": "1"}
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = daemon.popen("top", *words, env=env, **ends, **options)
        cleanup.callback(self.process.wait)
        cleanup.callback(self.process.kill)
        self.output = b""

    def _read(self):
        if select.select([self.master], [], [], 0)[0]:
            self.output += self.master.read(1 << 20)
        return self.output

    def shows(self, text):
        eventually(lambda: text.encode() in self._read() or self.process.poll() is not None)
        assert text.encode() in self.output, self.output

    def status(self):
        eventually(lambda: self._read() and self.process.poll() is not None)
        return self.process.returncode


def nothing_runs(daemon):
    with daemon.client() as client:
        return not client.status()["measurements"]


@needs.machine
@pytest.mark.parametrize("ending", ["q", signal.SIGTERM, signal.SIGKILL, "hang-up"])
def test_it_leaves_nothing_behind(shared_daemon, cleanup, ending):
    terminal = Terminal(shared_daemon, cleanup, "-I", "50")
    terminal.shows("by CPU")
    assert not re.search(rb"\x1b\[(\d+;)*[349][0-8][;m]", terminal.output)  # NO_COLOR is set
    if ending == "hang-up":
        terminal.master.close()
        terminal.process.wait(PATIENCE)
    elif ending == signal.SIGKILL:
        terminal.process.kill()
    else:
        terminal.master.write(b"q") if ending == "q" else terminal.process.send_signal(ending)
        assert terminal.status() == 0
        assert termios.tcgetattr(terminal.slave) == terminal.settings
    eventually(lambda: nothing_runs(shared_daemon))


@needs.root
def test_a_user_who_may_not_count_the_machine_sees_a_process(make_daemon, make_worker, cleanup):
    daemon = make_daemon('access.anyone.machine = "none"')
    make_worker(user=ALICE)
    terminal = Terminal(daemon, cleanup, "-I", "50", user=ALICE)
    terminal.shows("may not count the whole machine")
    terminal.shows("task-clock")


@needs.root
def test_a_refusal_comes_before_the_screen_is_taken(shared_daemon, cleanup):
    terminal = Terminal(shared_daemon, cleanup, "-C", "0", user=ALICE)
    assert terminal.status() == 1
    assert b"only root and group" in terminal.output and b"\x1b" not in terminal.output
