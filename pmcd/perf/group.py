"""A kernel group: its descriptors, and the C object that reads them."""

from __future__ import annotations

import errno
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from pmcd.events.event import Encoding
from pmcd.native._loop import ffi, lib
from pmcd.perf.attributes import attr_of
from pmcd.perf.counter import Bundle, Counter
from pmcd.perf.kernel import DUMMY, Kernel, OpenFailed, Place, checked


@dataclass(slots=True)
class Ground:
    """What every group of one lane is built on."""

    kernel: Kernel
    lane: Any
    places: Sequence[Place]  # one, or one for each thread of a process
    before_exec: bool = False  # groups that should run are left for the exec to enable
    cells: dict[Counter, Any] = field(default_factory=dict)


def open_copies(
    ground: Ground, leader: Encoding | None, bundle: Bundle, **flags: bool
) -> list[list[int]]:
    """Opens a disabled group in every place, or in none. Without `leader`, the first leads."""
    copies: list[list[int]] = []
    try:
        for encodings in _kinds(leader, bundle):
            copies += ground.kernel.open_groups(encodings, ground.places, **flags)
    except OSError:
        close_copies(ground.kernel, copies)
        raise
    if not copies:
        raise OSError(errno.ESRCH, "every thread has ended")
    return copies


def _kinds(leader: Encoding | None, bundle: Bundle) -> list[list[Encoding]]:
    """The group's encodings on each kind of core."""
    kinds = zip(*(counter.encodings for counter in bundle), strict=True)
    return [[*filter(None, [leader]), *encodings] for encodings in kinds]


def adopt_copies(
    ground: Ground, leader: Encoding | None, bundle: Bundle, pinned: bool
) -> list[list[int]]:
    """The last daemon's descriptors for this group, which are running."""
    kernel, copies = ground.kernel, []
    for encodings in _kinds(leader, bundle) if kernel.heirlooms.unclaimed else ():
        for place in ground.places:
            if fds := kernel.heirlooms.adopt_group(
                [place.digest(e, pinned=pinned) for e in encodings]
            ):
                copies.append(
                    [kernel.own(fd, e, place) for fd, e in zip(fds, encodings, strict=True)]
                )
    return copies


def open_companion(ground: Ground, bundle: Bundle) -> int:
    """A cgroup's event that takes no counter, and is scheduled along with the bundle's PMU.

    Before Linux 6.2 that PMU has a context of its own, which a leader joins with its first member
    and never leaves.
    """
    encodings = [DUMMY, *(counter.encoding for counter in bundle)]
    ((leader, *members),) = ground.kernel.open_groups(encodings, ground.places, pinned=True)
    ground.kernel.close(*members)
    if error := -lib.pmc_enable(leader):
        ground.kernel.close(leader)
        raise OpenFailed(error, bundle[0].encoding)
    return leader


def close_copies(kernel: Kernel, copies: list[list[int]]) -> None:
    kernel.close(*chain.from_iterable(copies))


class Group:
    """Starts disabled. With a `leader` of its own, members may come and go while it runs."""

    def __init__(
        self,
        ground: Ground,
        bundle: Bundle,
        *,
        leader: Encoding | None = None,
        slot: list[list[int]] | None = None,
        armed: bool = False,
        migrates: bool = False,
        competes: bool = False,
        companion: int = -1,
        **flags: bool,
    ) -> None:
        """With `slot`, it borrows those breakpoint descriptors instead of opening any. The kernel
        may keep one that `competes` off the PMU. loop.h explains the rest."""
        self._ground = ground
        self._leader = leader
        self._borrowed = slot is not None
        self._pinned = flags.get("pinned", False)
        adopted = [] if slot else adopt_copies(ground, leader, bundle, self._pinned)
        self._copies = (
            slot or adopted or open_copies(ground, leader, bundle, on_exec=armed, **flags)
        )
        self._bequeathed: set[Counter] | None = set()  # None once it has been turned off
        self._watched = (0, 0)
        self.ticks = flags.get("samples", False)
        self.members: dict[Counter, int] = {}
        self.handle = ffi.NULL
        try:
            target = ffi.NULL
            if slot:
                target = attr_of(bundle[0].encoding, leads=True, inherit=ground.places[0].inherit)
            leaders = [fds[0] for fds in self._copies]
            pmus = [ground.kernel.encoding_of(fd).pmu for fd in leaders]
            traits = {
                "first_kind": pmus.count(pmus[0]),
                "armed": armed,
                "migrates": migrates,
                "always_on": ground.places[0].cgroup and not competes,
                "companion": companion,
            }
            self.handle = checked(
                lib.pmc_group_create(ground.lane, leaders, len(leaders), traits, target)
            )
            self._attach(dict(zip(bundle, self._copies[0][-len(bundle) :], strict=True)))
            if adopted:
                if self.ticks:
                    checked(lib.pmc_rest(leaders[0]))
                self.run(True)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        if self.handle:
            lib.pmc_group_destroy(self.handle)
        if not self._borrowed:
            close_copies(self._ground.kernel, self._copies)

    def run(self, on: bool) -> None:
        """A failure shows in `health`, as any later one does."""
        if not on:  # the next daemon could not tell that it had been off
            self._ground.kernel.heirlooms.withdraw(fd for fds in self._copies for fd in fds)
            self._bequeathed = None
        lib.pmc_group_run(self.handle, on)

    def retry(self) -> bool:
        """Whether it counts again after a fault."""
        return bool(lib.pmc_group_retry(self.handle))

    def bequeath(self) -> None:
        """Lets it count on after the daemon's death, if it has always been on."""
        if self._bequeathed is not None and self._bequeathed != self.members.keys():
            if self._ground.kernel.bequeath(self._copies, pinned=self._pinned):
                self._bequeathed = set(self.members)

    def add(self, counters: Sequence[Counter]) -> None:
        """Adds members to the running group, all or none. The others lose no count."""
        kernel, (place,), (fds,) = self._ground.kernel, self._ground.places, self._copies
        assert self._leader
        with kernel.scratch() as opened:
            for counter in counters:
                opened.append(self._open_member(counter.encoding))
            if place.cgroup or not self._all_run(opened):
                # A member of another PMU reads 0 until the leader's PMU is rescheduled.
                with kernel.scratch() as spare:
                    spare.append(kernel.open(self._leader, Place(place.cpu)))
                    checked(lib.pmc_enable(spare[0]))
                if not place.cgroup and not counters[0].estimated and not self._all_run(opened):
                    raise OpenFailed(errno.EIO, counters[0].encoding)
            self._attach(dict(zip(counters, opened, strict=True)))
            fds += opened
            opened.clear()

    def remove(self, counters: Collection[Counter]) -> None:
        leaving = [counter for counter in self.members if counter in counters]
        cells = [self._ground.cells[counter] for counter in leaving]
        lib.pmc_group_detach(self.handle, cells, len(cells))
        fds = [self.members.pop(counter) for counter in leaving]
        self._copies[0] = [fd for fd in self._copies[0] if fd not in fds]
        self._bequeathed = self._bequeathed and self._bequeathed.difference(leaving)
        close_copies(self._ground.kernel, [fds])

    def health(self) -> Any:
        return lib.pmc_group_health(self.handle)

    def starved(self) -> bool:
        """Whether it has long been enabled without running."""
        health = self.health()
        if health.running != self._watched[1]:
            self._watched = (health.enabled, health.running)
        return bool(health.enabled - self._watched[0] > lib.PMC_STARVED_NS)

    def _open_member(self, encoding: Encoding) -> int:
        kernel, (place,), (fds,) = self._ground.kernel, self._ground.places, self._copies
        if kernel.heirlooms.unclaimed:
            if (fd := kernel.heirlooms.adopt_member(fds[0], place.digest(encoding))) is not None:
                return kernel.own(fd, encoding, place)
        return kernel.open(encoding, place, fds[0])

    def _all_run(self, fds: list[int]) -> bool:
        return all(self._ground.kernel.peek(fd, leads=False).running for fd in fds)

    def _attach(self, fds: Mapping[Counter, int]) -> None:
        cells = [self._ground.cells[counter] for counter in fds]
        result = lib.pmc_group_attach(self.handle, list(fds.values()), cells, len(cells))
        if result < 0:
            lib.pmc_group_detach(self.handle, cells, len(cells))
        checked(result)
        self.members |= fds
