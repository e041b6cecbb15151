"""Runs a command as a shell would, but holds it before its exec until counters are ready."""

from __future__ import annotations

import errno
import os
import signal
import sys
import time
from collections import namedtuple
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import NoReturn

_PASSED_ON = {
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}

# `status` is as a shell gives it, and the times are seconds. `ran` is false if the exec failed.
Outcome = namedtuple("Outcome", "status elapsed user system ran interrupted")


class Child:
    """Enter it before starting any thread, so that all of them leave the signals to `run`."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._reaped = False

    def __enter__(self) -> Child:
        go, self._go = os.pipe()
        self._report, report = os.pipe()
        ignored = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or nothing is left to wait for
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        self.pid = os.fork()
        if not self.pid:
            os.close(self._go)
            signal.signal(signal.SIGCHLD, ignored)
            self._become_command(go, report)
        os.close(go)
        os.close(report)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._go)  # a child that was never released exits
        os.close(self._report)
        if not self._reaped:
            os.waitpid(self.pid, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def run(self, before_reaping: Callable[[], object] = lambda: None) -> Outcome:
        """Lets it exec, and waits for its end. Signals sent to this process go to it."""
        interrupted = False
        started = time.monotonic()
        with suppress(BrokenPipeError):
            os.write(self._go, b"!")
        while not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            info = signal.sigwaitinfo(_AWAITED)
            if info.si_signo != signal.SIGCHLD:
                interrupted |= info.si_signo not in (signal.SIGUSR1, signal.SIGUSR2)
                if info.si_code <= 0:  # a terminal signals the whole group by itself
                    with suppress(PermissionError):
                        os.kill(self.pid, info.si_signo)
        elapsed = time.monotonic() - started
        report = os.read(self._report, 256).split()
        try:
            before_reaping()
        finally:
            _, status, usage = os.wait4(self.pid, 0)
            self._reaped = True
        while signal.sigtimedwait(_PASSED_ON, 0):  # the same signal may have ended it first
            interrupted = True
        code = os.waitstatus_to_exitcode(status)
        ours = [float(word) for word in report[:2]] or [0.0, 0.0]
        user, system = max(0, usage.ru_utime - ours[0]), max(0, usage.ru_stime - ours[1])
        return Outcome(
            code if code >= 0 else 128 - code, elapsed, user, system, len(report) == 2, interrupted
        )

    def _become_command(self, go: int, report: int) -> NoReturn:
        status = 125
        try:
            environment = _original_environment()
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                signal.signal(number, signal.SIG_DFL)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            if os.read(go, 1):
                import resource

                usage = resource.getrusage(resource.RUSAGE_SELF)
                os.write(report, b"%f %f" % (usage.ru_utime, usage.ru_stime))
                _exec(self._command, environment)
        except OSError as error:
            missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
            status = 127 if missing else 126
            os.write(report, b" failed")
            why = "command not found" if missing else error.strerror
            print(f"pmcctl: {self._command[0]!r}: {why}", file=sys.stderr, flush=True)
        finally:
            os._exit(status)


def _exec(command: Sequence[str], environment: dict[bytes, bytes]) -> None:
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, "")
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script without #!, which a shell runs itself.
    os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *command], environment)


def _original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own under the C locale."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        return {name: value for name, _, value in pairs if name}
