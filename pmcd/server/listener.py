"""Takes sole possession of the socket and the state folder."""

from __future__ import annotations

import fcntl
import os
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pmcd.errors import Busy, Error


@contextmanager
def locked(path: Path, what: str, patience: float) -> Iterator[None]:
    """The lock dies with the process, however that ends."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_CLOEXEC, 0o600)
    try:
        until = time.monotonic() + patience
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() >= until:
                holder = os.pread(fd, 20, 0).decode("ascii", "replace").strip()
                raise Busy(
                    f"another pmcd (pid {holder}) is using {what}; stop it, or choose another"
                )
            time.sleep(0.02)
        os.ftruncate(fd, 0)
        with suppress(OSError):  # a full disk must not keep the daemon from starting
            os.write(fd, b"%d\n" % os.getpid())
        yield
    finally:
        os.close(fd)


@contextmanager
def listening(path: Path, mode: int, patience: float) -> Iterator[socket.socket]:
    """The path appears only once connections to it work, and goes at the end."""
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
    short = Path(f"/proc/self/fd/{folder}")  # an address holds only 107 bytes
    try:
        with (
            locked(path.with_name(f"{path.name}.lock"), f"the socket {path}", patience),
            socket.socket(socket.AF_UNIX) as listener,
        ):
            _refuse_if_in_use(path, short / path.name)
            fresh = short / f".{os.getpid()}.new"
            fresh.unlink(missing_ok=True)
            listener.bind(str(fresh))
            fresh.chmod(mode)
            listener.listen(socket.SOMAXCONN)
            listener.setblocking(False)
            fresh.rename(short / path.name)
            try:
                yield listener
            finally:
                (short / path.name).unlink(missing_ok=True)
    finally:
        os.close(folder)


def _refuse_if_in_use(path: Path, address: Path) -> None:
    try:
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise Error(f"{path} exists and is not a socket; choose another with --socket")
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            probe.connect(str(address))
    except (FileNotFoundError, ConnectionRefusedError):
        return
    except BlockingIOError:
        pass
    raise Busy(f"something is listening on {path}; stop it, or choose another with --socket")
