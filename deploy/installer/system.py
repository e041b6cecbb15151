"""Running other programs, and failing with a message."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_BOOTED = Path("/run/systemd/system")
_LAST_LINES = 30


class Failure(Exception):
    """Its text is for the administrator."""


def say(text: str) -> None:
    print(text, flush=True)


def attempt(*words: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
        )
    except OSError as error:
        return subprocess.CompletedProcess(words, 127, "", f"{words[0]}: {error.strerror}")


def run(what: str, *words: str | Path, **options: Any) -> str:
    """Its output. `what` says what went wrong if it fails."""
    result = attempt(*words, **options)
    if result.returncode:
        lines = (result.stdout + result.stderr).splitlines()[-_LAST_LINES:]
        raise Failure("\n  ".join([f"{what}:", *lines]))
    return result.stdout


def systemctl(*words: str) -> str:
    return run(f"`systemctl {' '.join(words)}` failed", "systemctl", *words)


def show(unit: str, name: str) -> str:
    return systemctl("show", "--value", f"--property={name}", unit).strip()


def as_root(command: str, job: Callable[[], None]) -> int:
    """Does a job that changes the system, one at a time, and returns the exit status."""
    try:
        if os.geteuid():
            raise Failure(f"it needs root; run `sudo {sys.argv[0]}`")
        if not _BOOTED.is_dir():
            raise Failure(
                "systemd is not running here. Without it, `pip install .` in a virtual "
                "environment gives you pmcctl, which starts a daemon of its own"
            )
        os.umask(0o022)  # every user runs what is installed
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        with open("/run/pmcd-install.lock", "w", opener=_private) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Failure("another install or uninstall is running") from None
            job()
    except (Failure, OSError) as error:
        print(f"{command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
