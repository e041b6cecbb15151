"""Opens and closes perf descriptors through the C seam, within the descriptor limit."""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from pmcd.errors import Busy, Denied, Error, NotFound, OverLimit, Unavailable
from pmcd.events.event import Encoding
from pmcd.native._loop import ffi, lib
from pmcd.perf.attributes import attr_of
from pmcd.perf.heirlooms import Heirlooms, digest

CPU_CLOCK = Encoding("software", 1, 0, exclude_kernel=False, key="leader")
DUMMY = Encoding("software", 1, 9, exclude_kernel=True, exclude_hv=True, key="clock")
TRACEPOINT_TYPE = 2


@dataclass(frozen=True, slots=True)
class Place:
    """Where descriptors count: a CPU, a cgroup (`pid` is its descriptor) on a CPU, or a thread."""

    cpu: int = -1
    pid: int = -1
    cgroup: bool = False
    inherit: bool = False
    owner: int = 0  # the id of the cgroup, or of the one measurement that counts the thread

    def digest(self, encoding: Encoding, *, pinned: bool = False) -> str:
        """The same in the next daemon. A task's begins with `t`."""
        pid = 0 if self.cgroup else self.pid
        return "t" * (self.cpu < 0) + digest(encoding, (self.cpu, pid, self.owner, pinned))


OWN_THREAD = Place(pid=0)


class OpenFailed(OSError):
    def __init__(self, number: int, encoding: Encoding) -> None:
        super().__init__(number, os.strerror(number))
        self.encoding = encoding


def checked(result: Any) -> Any:
    """Raises what a C function returned in place of a result."""
    if result == ffi.NULL:
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    if isinstance(result, int) and result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def _make_room(descriptors: int) -> None:
    """Once a process has threads, each doubling of its table waits out an RCU grace period."""
    with open(os.devnull) as file:
        os.close(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, descriptors - 1))


class Kernel:
    def __init__(self, procfs: Path = Path("/proc"), heirlooms: Heirlooms | None = None) -> None:
        self.heirlooms = heirlooms or Heirlooms()
        self._procfs = procfs
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        _make_room(min(hard, 2**14))
        self.limit = hard - min(hard // 4, 4096)  # the rest is for connections and files
        self.counts_tasks = self.counts_kernel_mode = self.counts_cpus = False
        self._open: dict[int, tuple[Encoding, Place]] = {}
        self._charged = 0
        self._lingering: deque[int] = deque()
        self._closing = threading.Lock()

    @property
    def held(self) -> int:
        return len(self._open)

    def has_room(self, count: int) -> bool:
        return self.held + len(self._lingering) + self._charged + count <= self.limit

    @contextmanager
    def charged(self, count: int, what: str) -> Iterator[None]:
        """Counts descriptors of other kinds against the limit. Only trio's thread calls it."""
        if not self.has_room(count):
            raise self.explain(OSError(errno.EMFILE, ""), what)
        self._charged += count
        try:
            yield
        finally:
            self._charged -= count

    def open(self, encoding: Encoding, place: Place, leader: int = -1, **flags: bool) -> int:
        if not self.has_room(1):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        attr = attr_of(encoding, leads=leader < 0, inherit=place.inherit, **flags)
        fd: int = lib.pmc_open(attr, place.pid, place.cpu, leader, place.cgroup)
        if fd < 0:
            raise OpenFailed(-fd, encoding)
        return self.own(fd, encoding, place)

    def own(self, fd: int, encoding: Encoding, place: Place) -> int:
        self._open[fd] = (encoding, place)
        return fd

    def encoding_of(self, fd: int) -> Encoding:
        return self._open[fd][0]

    def bequeath(self, copies: list[list[int]], *, pinned: bool) -> bool:
        """Puts a group's descriptors in systemd's store, if there is room."""

        def named(fd: int) -> tuple[int, str]:
            encoding, place = self._open[fd]
            return fd, place.digest(encoding, pinned=pinned)

        return self.heirlooms.store([list(map(named, fds)) for fds in copies])

    def open_groups(
        self, encodings: Sequence[Encoding], places: Sequence[Place], **flags: bool
    ) -> list[list[int]]:
        """A disabled group in every place or in none, except for threads that have ended."""
        if not self.has_room(len(encodings) * len(places)):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        inherit = places[0].inherit
        attrs = [attr_of(encodings[0], leads=True, inherit=inherit, **flags)]
        attrs += [attr_of(encoding, inherit=inherit) for encoding in encodings[1:]]
        pointers, count = ffi.new("struct pmc_attr *[]", attrs), len(attrs)
        fds, failed = ffi.new("int[]", count), ffi.new("uint32_t *")
        groups: list[list[int]] = []
        for place in places:
            error = -lib.pmc_open_group(
                pointers, count, place.pid, place.cpu, place.cgroup, fds, failed
            )
            if not error:
                groups.append(ffi.unpack(fds, count))
                self._open.update(zip(groups[-1], zip(encodings, repeat(place)), strict=False))
            elif error not in (errno.ESRCH, errno.ENODEV) or len(places) == 1:
                self.close(*chain.from_iterable(groups))
                raise OpenFailed(error, encodings[failed[0]])
        return groups

    def close(self, *fds: int) -> None:
        """From last to first."""
        self.heirlooms.withdraw(fds)
        quick: list[int] = []
        for fd in fds:
            slow = self._open.pop(fd)[0].type == TRACEPOINT_TYPE
            (self._lingering.append if slow else quick.append)(fd)
        lib.pmc_close(quick, len(quick))

    @property
    def lingering(self) -> bool:
        return bool(self._lingering) or self._closing.locked()

    def close_lingering(self) -> None:
        """A tracepoint's last close waits out an RCU grace period, so any thread may do these."""
        with self._closing:
            while self._lingering:
                lib.pmc_close([self._lingering.pop()], 1)

    @contextmanager
    def scratch(self) -> Iterator[list[int]]:
        """Closes the descriptors put in the list, the first one last."""
        fds: list[int] = []
        try:
            yield fds
        finally:
            self.close(*fds)

    def peek(self, fd: int, *, leads: bool) -> Any:
        peek = ffi.new("struct pmc_peek *")
        checked(lib.pmc_peek(fd, leads, peek))
        return peek

    def try_open(self, encoding: Encoding, place: Place) -> int:
        """0, or the errno of opening it alone."""
        try:
            self.close(self.open(encoding, place))
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    def probe_place(self, cpus: frozenset[int]) -> Place:
        return Place(min(cpus)) if cpus and self.counts_cpus else OWN_THREAD

    def learn_powers(self) -> None:
        """Finds out what the kernel lets this process count. A sysctl can widen that."""
        self.counts_cpus = self.counts_cpus or self._permits(
            CPU_CLOCK, Place(min(os.sched_getaffinity(0)))
        )
        self.counts_kernel_mode = self.counts_cpus or self._permits(
            DUMMY._replace(exclude_kernel=False), OWN_THREAD
        )
        self.counts_tasks = self.counts_kernel_mode or self._permits(DUMMY, OWN_THREAD)

    def _permits(self, encoding: Encoding, place: Place) -> bool:
        return self.try_open(encoding, place) not in (errno.EACCES, errno.EPERM, errno.ENOSYS)

    def sysctl(self, name: str) -> int | None:
        try:
            return int((self._procfs / "sys/kernel" / name).read_text())
        except OSError:
            return None

    @cached_property
    def skews_ticks(self) -> bool:
        return "skew_tick=1" in (self._procfs / "cmdline").read_text().split()

    def refusal(self, what: str, level: int) -> Denied:
        """The kernel's refusal of this daemon. `level` is the paranoid level that allows it."""
        paranoid = self.sysctl("perf_event_paranoid")
        if paranoid is None:
            return Denied("this kernel has no counter support (CONFIG_PERF_EVENTS)")
        if paranoid <= level or os.geteuid() == 0:
            return Denied(
                f"the kernel does not let this daemon count {what}, although perf_event_paranoid "
                f"is {paranoid}: a container or a security module blocks perf_event_open. "
                "Give it CAP_PERFMON (CAP_SYS_ADMIN if the level is above 2)"
            )
        return Denied(
            f"the kernel does not let this user count {what} (kernel.perf_event_paranoid is "
            f"{paranoid}). Use sudo, or ask an administrator to run the system's pmcd or "
            f"`sysctl kernel.perf_event_paranoid={level}`"
            + "; your own commands can be counted in user mode, as in `pmcctl stat ls`"
            * (paranoid <= 2)
        )

    def explain(self, error: OSError, what: str) -> Error:
        match error.errno:
            case errno.EACCES | errno.EPERM:
                return self.refusal(what, -1)
            case errno.EMFILE | errno.ENFILE:
                return OverLimit(
                    f"no descriptor is left for {what}: the daemon may hold {self.limit:,}, one "
                    "for each event on each CPU or thread. Count fewer, or raise its limit "
                    "(ulimit -Hn, LimitNOFILE=)"
                )
            case errno.ESRCH:
                return NotFound("the process or thread has ended")
            case errno.ENOSPC:
                return Busy(f"no breakpoint register is free for {what}; see `pmcctl status`")
            case errno.EBUSY | errno.ENODATA:
                return Busy(f"other tools hold the counters for {what}; see `pmcctl doctor`")
            case errno.ENOENT | errno.EOPNOTSUPP | errno.ENODEV | errno.ENXIO:
                return Unavailable(f"this machine cannot count {what}; see `pmcctl list`")
            case errno.EINVAL:
                return Unavailable(f"the kernel rejects {what} as invalid; see `pmcctl explain`")
        return Error(f"counting {what} failed: {error.strerror}")
