"""The workloads, sized for one CPU's caches."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pmcd.events.files import read_text
from pmcd.native._loop import ffi, lib

_KIB, _MIB = 2**10, 2**20
_CODE_PAGES = 4096  # more than any TLB holds


@dataclass(frozen=True, slots=True)
class Caches:
    """In bytes. The defaults are for a kernel that does not tell."""

    line: int = 64
    l1: int = 32 * _KIB
    l2: int = 512 * _KIB
    last: int = 32 * _MIB

    @classmethod
    def of(cls, cpu: int) -> Caches:
        sizes, line = {}, 0
        for folder in Path(f"/sys/devices/system/cpu/cpu{cpu}/cache").glob("index*"):
            size = read_text(folder / "size")
            if size and read_text(folder / "type") != "Instruction":
                sizes[int(read_text(folder / "level") or 0)] = int(size.removesuffix("K")) * _KIB
                line = max(line, int(read_text(folder / "coherency_line_size") or 0))
        usual = cls()
        # A server's last level is often a system cache that the kernel does not list.
        last = max([usual.last, *sizes.values()])
        return cls(line or usual.line, sizes.get(1, usual.l1), sizes.get(2, usual.l2), last)


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    steps: int  # enough to outweigh taking the readings
    run: Callable[[int], object]


def workloads(caches: Caches, stack: ExitStack) -> dict[str, Workload]:
    """By name. One that this machine does not allow is left out. `stack` frees their memory."""
    found = [Workload("random branches", 10**7, lib.pmc_work_guess)]
    if lib.pmc_work_loop(1):
        found.append(Workload("loop", 10**8, lib.pmc_work_loop))
    free = os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE
    beyond = min(8 * caches.last, 1024 * _MIB, free // 2)
    for name, steps, size, stride, code in (
        ("walk in L1", 2 * 10**7, caches.l1 // 2, caches.line, False),
        ("walk in L2", 10**7, caches.l2 // 2, caches.line, False),
        ("walk in memory", 2 * 10**6, beyond, caches.line, False),
        ("calls over many lines", 2 * 10**6, _MIB, caches.line, True),
        ("calls over many pages", 10**6, _CODE_PAGES * mmap.PAGESIZE, mmap.PAGESIZE, True),
    ):
        count = 1 << (size // stride).bit_length() - 1
        if (places := lib.pmc_places_create(count, stride, code)) != ffi.NULL:
            stack.callback(lib.pmc_places_destroy, places)
            found.append(Workload(name, steps, partial(lib.pmc_places_visit, places)))
    return {workload.name: workload for workload in found}
