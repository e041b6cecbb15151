"""A pool is one PMU's scarce counters. It learns what fits by asking the kernel, and remembers."""

from __future__ import annotations

import errno
import time
from collections import Counter as Tally
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakSet

from pmcd.engine.vitals import Vitals
from pmcd.events.event import Encoding, Kind
from pmcd.multiplex.planner import Budget, Demand, members
from pmcd.multiplex.shares import allot
from pmcd.native._loop import lib
from pmcd.perf.counter import Bundle, Counter
from pmcd.perf.kernel import OWN_THREAD, Kernel, Place, checked

MANY = 64  # a PMU that takes this many copies of an event has no limit to speak of
MAX_REMEMBERED = 20_000
MAX_CYCLES_PER_NS = 20
SPIN_NS = 200_000
USUAL_BREAKPOINTS = 4
WRITE, EXECUTE = 2, 4  # kinds of breakpoint
_REFUSALS = (errno.EINVAL, errno.ENOENT, errno.EOPNOTSUPP, errno.E2BIG)
_REFERENCES = ("cycles", "instructions")


def mode_of(counter: Counter) -> tuple[bool, bool, bool]:
    encoding = counter.encoding
    return encoding.exclude_user, encoding.exclude_kernel, encoding.exclude_hv


def _past_learning(counters: Bundle) -> bool:
    """One counter cannot be split, and pinned ones take their room from other tools."""
    return len(counters) < 2 or all(counter.pinned for counter in counters)


@dataclass(frozen=True, slots=True)
class Lesson:
    """A set that opens but does not run, because someone else holds a counter."""

    counters: Bundle
    cpu: int
    free: frozenset[int | None]  # the codes of those that have a counter of their own
    cost: int


class Pool:
    def __init__(
        self, name: str, kind: Kind, kernel: Kernel, generics: Mapping[str, Counter]
    ) -> None:
        """`generics` has this PMU's `cycles:u`, `instructions:uk` and so on, where it has them."""
        self.name = name
        self.kind = kind
        self.place = OWN_THREAD  # where to ask
        self.counters = 0  # general ones, as if nobody else held any
        self.lessons: list[Lesson] = []
        self.vitals = Vitals(self.defect)
        self.proven: WeakSet[Counter] = WeakSet()
        self._kernel = kernel
        self._generics = generics
        self._general: Counter | None = None
        self._valid: dict[Bundle, int] = {}
        self._free: dict[Counter, bool] = {}

    def error_of(self, counters: Bundle) -> int:
        """0, or the errno of opening these as a group. Nothing runs, so nothing is disturbed."""
        if counters not in self._valid:
            if len(self._valid) > MAX_REMEMBERED:
                self._valid.clear()
            opened, error = self._open_until_refused([counter.encoding for counter in counters])
            self._valid[counters] = error if opened < len(counters) else 0
        return self._valid[counters]

    def opens(self, counters: Bundle) -> bool:
        return not self.error_of(counters)

    def fits(self, counters: Bundle) -> bool:
        if len(counters) > MANY and self.counters < MANY:
            return False
        if self.lessons and not _past_learning(counters):
            cost, present = self.cost_of(counters), self.free_codes(counters)
            if any(cost >= lesson.cost and lesson.free <= present for lesson in self.lessons):
                return False
        return self.counters >= MANY or self.opens(counters)

    def runs(self, counters: Bundle, cpu: int, *, pinned: bool = False) -> bool:
        """Whether these get onto a CPU's PMU right now, beside what is on it."""
        with self._kernel.scratch() as fds:
            fds.append(self._kernel.open(counters[0].encoding, Place(cpu), pinned=pinned))
            for counter in counters[1:]:
                fds.append(self._kernel.open(counter.encoding, Place(cpu), fds[0]))
            checked(lib.pmc_enable(fds[0]))
            try:
                return bool(self._kernel.peek(fds[0], leads=True).running)
            except OSError as error:
                if error.errno != errno.ENODATA:
                    raise
                return False

    def learn(self, counters: Bundle, cpu: int) -> bool:
        """Notes that these do not run together. False if that changes no plan."""
        if _past_learning(counters) or not self.fits(counters):
            return False
        self.lessons.append(
            Lesson(counters, cpu, self.free_codes(counters), self.cost_of(counters))
        )
        return True

    def measure(self, wanted: Sequence[Counter]) -> None:
        """Finds the number of general counters: the copies of one event that a group takes."""
        if self._general:
            return
        names = ("instructions:u", "cycles:u", "branch-misses:u")
        probes = [self._generics[name] for name in names if name in self._generics] or wanted[:8]
        copies = {c: self._open_until_refused([c.encoding] * MANY)[0] for c in probes}
        # One more than the others has a fixed counter too; far fewer is tied to some counters.
        most = max(copies.values(), default=0)
        usual = [c for c in copies if copies[c] >= most - (self.kind is Kind.CORE) and copies[c]]
        if usual:
            self._general = min(usual, key=copies.__getitem__)
            self.counters = copies[self._general]

    def cost(self, counter: Counter) -> int:
        """0 for an event that has a counter of its own."""
        if counter.encoding.leader:
            return 0
        if not (counter.portable and self._general):
            return 1
        if counter not in self._free:
            self._free[counter] = self.opens((*[self._general] * self.counters, counter))
        return int(not self._free[counter])

    def cost_of(self, counters: Iterable[Counter]) -> int:
        """An event's own counter serves it in one mode only."""
        own = [counter for counter in counters if not counter.encoding.leader]
        return len(own) - len(self.free_codes(own))

    def free_codes(self, counters: Iterable[Counter]) -> frozenset[int | None]:
        return frozenset(
            c.encoding.code for c in counters if not (self.cost(c) or c.encoding.leader)
        )

    @property
    def usable(self) -> int:
        return max(1, min([self.counters, *(lesson.cost - 1 for lesson in self.lessons)]))

    def budget(
        self, demands: Sequence[Demand[Counter]], width: int | None, *, scoped: bool
    ) -> Budget[Counter]:
        """`width` is what the other scopes leave, if they need any."""
        asked = members(demand.bundle for demand in demands)
        owners: dict[int | None, Counter] = {}

        def cost(counter: Counter) -> int:
            """An event's own counter serves it in one mode only, and the machine before a scope."""
            if counter.encoding.leader:
                return 0
            if self.cost(counter) or (scoped and width is not None):
                return 1
            return int(owners.setdefault(counter.encoding.code, counter) is not counter)

        def fits(counters: Bundle) -> bool:
            return (width is None or sum(map(cost, counters)) <= width) and self.fits(counters)

        alone = [demand.bundle[0] for demand in demands if len(demand.bundle) == 1]
        mode = "u" if all(counter.encoding.exclude_kernel for counter in asked) else "uk"
        references = [
            own or (None if scoped else self._generics.get(f"{name}:{mode}"))
            for name, own in zip(_REFERENCES, self.references_among(alone), strict=True)
        ]
        return Budget(
            fits,
            self.usable if width is None else width,
            ordinary=MANY if scoped else max(1, self.counters // 2),
            cost=cost,
            references=tuple(filter(None, references)),
        )

    def led_group(self, bundle: Bundle) -> Bundle:
        """If a bundle needs Intel's `slots`: that, with all the metrics that it leads.

        They take no counter, and with all of them there nobody's request changes the group.
        """
        asked = {(counter.encoding.leader or counter.encoding).key: counter for counter in bundle}
        metrics = [c.encoding for c in (*self._generics.values(), *bundle) if c.encoding.leader]
        for leader in filter(None, (metric.leader for metric in metrics)):
            if leader.key in asked:
                led = (m for m in metrics if m.leader and m.leader.key == leader.key)
                # They must be the very counters that the bundle has, or each would be there twice.
                alike = partial(Counter.of, estimated=asked[leader.key].estimated, portable=True)
                return members([tuple(alike((encoding,)) for encoding in (leader, *led))])
        return ()

    def references_among(self, counters: Sequence[Counter]) -> list[Counter | None]:
        """Cycles and instructions, each in the widest mode that is there."""
        by_key = {counter.encoding.key: counter for counter in counters}
        found = []
        for name in _REFERENCES:
            known = filter(None, (self._generics.get(f"{name}:{mode}") for mode in ("uk", "u")))
            found.append(next(filter(None, (by_key.get(c.encoding.key) for c in known)), None))
        return found

    def defect(self) -> str:
        """Some hypervisors offer a PMU that does not count, or counts nonsense."""
        cycles = self._generics.get("cycles:u")
        if not cycles or self._kernel.try_open(cycles.encoding, OWN_THREAD):
            return ""
        with self._kernel.scratch() as fds:
            fds.append(self._kernel.open(cycles.encoding, OWN_THREAD))
            checked(lib.pmc_enable(fds[0]))
            until = time.monotonic_ns() + SPIN_NS
            while time.monotonic_ns() < until:
                pass
            spin = self._kernel.peek(fds[0], leads=True)
        if spin.running > SPIN_NS / 2 and not spin.value:
            return f"the PMU {self.name} is frozen: it counted no cycles of a busy loop"
        if spin.value > MAX_CYCLES_PER_NS * max(spin.running, SPIN_NS):
            return (
                f"the PMU {self.name} is broken: it counted {spin.value:,} cycles in "
                f"{spin.running:,} ns"
            )
        return ""

    def _open_until_refused(self, encodings: Sequence[Encoding]) -> tuple[int, int]:
        with self._kernel.scratch() as fds:
            try:
                # Arm leaves a disabled leader out of its check, unless an exec would enable it.
                fds.append(self._kernel.open(encodings[0], self.place, on_exec=True))
                for encoding in encodings[1:]:
                    fds.append(self._kernel.open(encoding, self.place, fds[0]))
            except OSError as error:
                if error.errno not in _REFUSALS:  # it says nothing about the PMU
                    raise
                return len(fds), error.errno or 0
            return len(fds), 0


class BreakpointPool(Pool):
    """Registers are taken at open, so what fits is arithmetic."""

    def error_of(self, counters: Bundle) -> int:
        return 0

    def fits(self, counters: Bundle) -> bool:
        return len(counters) <= self.counters

    def measure(self, wanted: Sequence[Counter]) -> None:
        pass

    def count_registers(self, ours: int) -> None:
        """`ours` are those that the daemon holds where the pool asks."""
        kind = EXECUTE if self.name.endswith("-execute") else WRITE
        sample = Encoding(
            self.name, 5, 0, 4096, 4, bp_type=kind, exclude_kernel=True, exclude_hv=True
        )
        with self._kernel.scratch() as fds:
            try:
                while len(fds) < MANY:
                    fds.append(self._kernel.open(sample, self.place))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            self.counters = ours + len(fds)

    def budget(
        self, demands: Sequence[Demand[Counter]], width: int | None, *, scoped: bool
    ) -> Budget[Counter]:
        """A slot keeps its mode, so the registers are first dealt out among the modes."""
        width = self.counters if width is None else width
        exact = Tally(map(mode_of, members(demand.bundle for demand in demands if demand.exact)))
        widest: Tally[tuple[bool, bool, bool]] = Tally()
        for demand in demands:
            if not demand.exact:
                widest |= Tally(map(mode_of, demand.bundle))
        asked = Tally(map(mode_of, members(demand.bundle for demand in demands)))
        reserved = Tally(allot(width, exact, exact))
        slots = reserved + Tally(allot(width - reserved.total(), widest, asked - reserved))
        return Budget(lambda counters: Tally(map(mode_of, counters)) <= slots, width, width)
