"""What systemd hands to its services, and what they tell it. Without it, this does nothing."""

from __future__ import annotations

import os
import select
import socket
from collections.abc import Sequence
from contextlib import suppress

_FIRST_FD = 3
_BARRIER_MILLISECONDS = 2000


def passed_descriptors() -> list[tuple[str, int]]:
    """Each with its name."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    count = int(os.environ.get("LISTEN_FDS", 0))
    names = os.environ.get("LISTEN_FDNAMES", "").split(":") + [""] * count
    for fd in range(_FIRST_FD, _FIRST_FD + count):
        os.set_inheritable(fd, False)
    return list(zip(names, range(_FIRST_FD, _FIRST_FD + count), strict=False))


def notify(message: str, fds: Sequence[int] = ()) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.connect("\0" + address[1:] if address[0] == "@" else address)
            if fds:
                socket.send_fds(sock, [message.encode()], fds)
            else:
                sock.send(message.encode())


def watchdog_seconds() -> float:
    """0 if there is no watchdog."""
    if os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return 0
    return int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6


def barrier() -> None:
    """Returns once systemd has acted on every message so far."""
    waiting, signalling = os.pipe()
    notify("BARRIER=1", [signalling])
    os.close(signalling)
    poll = select.poll()
    poll.register(waiting, select.POLLHUP)
    poll.poll(_BARRIER_MILLISECONDS)
    os.close(waiting)


def has_store() -> bool:
    """Only newer versions of systemd set FDSTORE themselves, so the unit sets it too."""
    return "NOTIFY_SOCKET" in os.environ and os.environ.get("FDSTORE", "0") != "0"
