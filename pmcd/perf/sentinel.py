"""Tells when the kernel has detached a task's counters, which it does at the exec of a program that
may not be inspected: one that is setuid, has capabilities, or cannot be read.

The counters then read as those of a task that sleeps or has ended. But an event that traces the
task gets an EXIT record straight after the exec's COMM, before the new program is mapped.
"""

from __future__ import annotations

import mmap
import struct
from contextlib import suppress

from pmcd.native._loop import lib
from pmcd.perf.kernel import DUMMY, Kernel, Place, checked

_HEAD = struct.Struct("=1024xQ")  # data_head of the ring's first page
_HEADER = struct.Struct("=IHH")  # type, misc and size of a record
_COMM, _EXIT, _BY_EXEC = 3, 4, 1 << 13


class Sentinel:
    """Any thread may ask it. Without locked memory for its two pages, it sees nothing."""

    def __init__(self, kernel: Kernel, pid: int) -> None:
        self._ring: mmap.mmap | None = None
        with suppress(OSError, ValueError), kernel.scratch() as fds:
            fds.append(kernel.open(DUMMY, Place(pid=pid), traces=True))
            checked(lib.pmc_enable(fds[0]))
            # Mapped read-only, it overwrites its oldest records. The newest is at its head.
            self._ring = mmap.mmap(fds[0], 2 * mmap.PAGESIZE, prot=mmap.PROT_READ)

    def close(self) -> None:
        if self._ring:
            self._ring.close()
        self._ring = None

    def detached(self) -> bool:
        if not self._ring:
            return False
        (head,) = _HEAD.unpack_from(self._ring)
        kind, _, size = _HEADER.unpack_from(self._ring, mmap.PAGESIZE + head % mmap.PAGESIZE)
        if kind != _EXIT:
            return False
        before = mmap.PAGESIZE + (head + size) % mmap.PAGESIZE
        kind, misc, _ = _HEADER.unpack_from(self._ring, before)
        return bool(kind == _COMM and misc & _BY_EXEC)
