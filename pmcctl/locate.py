"""Finds the daemon: the one named, the system's, or a private one, which is started if needed."""

from __future__ import annotations

import os
import stat

from pmcctl.connection import Connection
from pmcd.errors import DaemonGone, Denied
from pmcd.protocol.frames import SYSTEM_SOCKET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def named_socket(given: str | os.PathLike[str] | None) -> str | None:
    """None if the private daemon is the one to use."""
    if path := os.fspath(given or os.environ.get("PMC_SOCKET", "")):
        return path
    try:
        os.stat(SYSTEM_SOCKET)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        pass
    return SYSTEM_SOCKET


def connect(path: str, timeout: float | None) -> Connection:
    try:
        return Connection(path, timeout)
    except PermissionError:
        raise Denied(f"you may not connect to {path}; ask to join group pmc") from None
    except OSError as error:
        start = f"pmcd --socket {path} --state-dir DIR"
        if path == SYSTEM_SOCKET:
            start = "sudo systemctl start pmc-daemon.socket"
        raise DaemonGone(
            f"no daemon answers at {path} ({error.strerror or error}); `{start}` starts one"
        ) from None


def connect_private(timeout: float | None, on_start: Callable[[str], object] | None) -> Connection:
    folder = private_folder()
    path = os.path.join(folder, "socket")
    try:
        return Connection(path, timeout)
    except OSError:
        pass
    import fcntl

    with open(os.path.join(folder, "start.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # of two that race, the second finds the first's
        try:
            return Connection(path, timeout)
        except OSError:
            _start_daemon(folder, path)
        connection = connect(path, timeout)
    if on_start:
        on_start(folder)
    return connection


def private_folder() -> str:
    """A folder that only this user can have made or can enter. Its host name keeps apart the
    machines that share a home."""
    home = os.environ.get("HOME", "")
    if not _is_ours(home):  # sudo may have kept another user's
        import pwd

        try:
            home = pwd.getpwuid(os.geteuid()).pw_dir
        except KeyError:
            home = ""
    state = os.environ.get("XDG_STATE_HOME", "")
    places = [(state, "pmcd"), (home, ".local/state/pmcd")]
    places.append((os.environ.get("XDG_RUNTIME_DIR", ""), "pmcd"))
    for base, rest in places:
        folder = os.path.join(base, rest, os.uname().nodename.replace("/", "_"))
        if _is_ours(base) and _claim(folder):
            return folder
    # In a folder that all can write, a name that another user has taken is passed over.
    shared = os.environ.get("TMPDIR") or "/tmp"
    names = [f"{shared}/pmcd-{os.geteuid()}{f'-{n}' * bool(n)}" for n in range(1000)]
    for folder in [*filter(_is_closed, names[:20]), *names]:
        if _claim(folder):
            return folder
    raise DaemonGone("no folder is safe for a private daemon; set HOME to one that you own")


def _is_ours(path: str) -> bool:
    """It is there, and ours, and nobody can swap it, or a folder above it, for another."""
    try:
        if not os.path.isabs(path) or os.stat(path).st_uid != os.geteuid():
            return False
        path = os.path.realpath(path)
        while True:
            info = os.stat(path)
            if info.st_mode & stat.S_IWOTH and not info.st_mode & stat.S_ISVTX:
                return False
            if path == "/":
                return True
            path = os.path.dirname(path)
    except OSError:
        return False


def _is_closed(folder: str) -> bool:
    try:
        info = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(info.st_mode) and not info.st_mode & 0o077 and _is_ours(folder)


def _claim(folder: str) -> bool:
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError:
        return False
    return _is_closed(folder)


def _start_daemon(folder: str, path: str) -> None:
    import subprocess
    import sys

    command = [sys.executable, "-P", "-m", "pmcd", "--private", "--socket", path]
    if os.path.exists(config := os.path.join(folder, "pmcd.toml")):
        command += ["--config", config]
    with open(os.path.join(folder, "log"), "w+", errors="replace") as log:
        status = subprocess.call(
            [*command, "--state-dir", folder],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
        )
        if status:
            log.seek(0)
            why = (log.read().strip().splitlines() or [f"exit status {status}"])[-1]
            raise DaemonGone(f"the private daemon did not start: {why}")
