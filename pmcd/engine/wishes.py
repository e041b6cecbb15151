"""Turns a claim's events into the bundles of counters that each lane must hold."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from dataclasses import dataclass

from pmcd.engine.claim import Claim
from pmcd.engine.lane import Wants
from pmcd.engine.pool import Pool
from pmcd.engine.pools import OF_A_PACKAGE, UNLIMITED, Pools
from pmcd.errors import Error, SpecError, Unavailable
from pmcd.events.event import Encoding, Event, Kind
from pmcd.events.machine import Machine
from pmcd.linux.cpulist import format_cpus
from pmcd.multiplex.planner import arrange, members
from pmcd.perf.counter import Bundle, Counter
from pmcd.perf.kernel import Kernel

TASK = -1  # in place of a CPU


@dataclass(slots=True)
class Wish:
    pool: Pool | None
    cpus: frozenset[int]
    events: list[tuple[int, Counter]]  # each with its index in the claim
    bundle: Bundle  # in opening order, with any counters that the PMU demands beside them


class Wishes:
    """A patient claim's events that cannot be counted go to `refused`; another's raise."""

    def __init__(
        self, claim: Claim, machine: Machine, kernel: Kernel, pools: Pools, online: frozenset[int]
    ) -> None:
        self._claim = claim
        self._machine = machine
        self._kernel = kernel
        self._pools = pools
        self._online = online
        self._events = claim.events
        self.refused: dict[int, str] = {}
        self._wishes: list[Wish] = []
        first = 0
        for bundle in claim.bundles:
            self._wishes += self._split(range(first, first + len(bundle)))
            first += len(bundle)
        for pool in {wish.pool for wish in self._wishes if wish.pool}:
            self._complete(pool, [wish for wish in self._wishes if wish.pool is pool])
        self._wishes = [w for w in self._wishes if w.events[0][0] not in self.refused]

    def by_cpu(self) -> Iterator[tuple[int, Wants, list[tuple[int, Counter]]]]:
        """For each lane, its bundles and its events' counters. Alike lanes get the same objects."""
        sets = list({wish.cpus for wish in self._wishes})
        alike: dict[frozenset[frozenset[int]], tuple[Wants, list[tuple[int, Counter]]]] = {}
        for cpu in sorted(frozenset().union(*sets)):
            key = frozenset(cpus for cpus in sets if cpu in cpus)
            if key not in alike:
                here = [wish for wish in self._wishes if cpu in wish.cpus]
                wants: dict[Pool | None, list[Bundle]] = {}
                for wish in here:
                    wants.setdefault(wish.pool, []).append(wish.bundle)
                alike[key] = (
                    {pool: tuple(bundles) for pool, bundles in wants.items()},
                    [pair for wish in here for pair in wish.events],
                )
            yield cpu, *alike[key]

    def name_of(self, bundle: Bundle) -> str | None:
        """How the caller spelled those of these counters that it asked for."""
        names = dict.fromkeys(
            self._events[index].name
            for wish in self._wishes
            for index, counter in wish.events
            if counter in bundle
        )
        return ",".join(names) or None

    def _refuse(self, indexes: list[int], error: Error) -> None:
        if not self._claim.patient or isinstance(error, SpecError):
            raise error
        self.refused |= dict.fromkeys(indexes, str(error))

    def _split(self, indexes: range) -> list[Wish]:
        """One wish for each software event, and one for each PMU that the others share."""
        wishes: list[Wish] = []
        together: dict[Pool, Wish] = {}
        pool_sets = set()
        for index in indexes:
            try:
                parts = list(self._parts(self._events[index]))
            except Error as error:
                self._refuse([index], error)
                continue
            # A task's counter on a hybrid CPU has one pool, and an encoding for each kind of core.
            pool_sets.add(frozenset((pool, len(c.encodings)) for pool, _, c in parts if pool))
            for pool, cpus, counter in parts:
                if pool in together:
                    together[pool].events.append((index, counter))
                    continue
                wishes.append(Wish(pool, cpus, [(index, counter)], (counter,)))
                if pool:
                    together[pool] = wishes[-1]
        if len(pool_sets - {frozenset()}) > 1:
            names = ",".join(self._events[index].name for index in indexes)
            raise SpecError(
                f"{{{names}}} cannot stay together, as its events are on different PMUs; "
                "leave out the braces"
            )
        return wishes

    def _parts(self, event: Event) -> Iterator[tuple[Pool | None, frozenset[int], Counter]]:
        scope = self._claim.scope
        if event.unavailable:
            raise Unavailable(f"{event.name}: {event.unavailable}")
        if scope.target and event.kind in OF_A_PACKAGE:
            raise Unavailable(
                f"{event.name} counts a whole package, not a {scope.kind}; count it machine-wide"
            )
        estimated = event.kind not in UNLIMITED
        parts: list[tuple[Encoding, ...]] = [(encoding,) for encoding in event.encodings]
        if scope.task and event.kind is Kind.CORE:
            # Time on another kind of core looks like time off the PMU, and must not be scaled up.
            estimated = len(event.encodings) == len(self._machine.core_pmus)
            # The kernel cannot open an event for a kind of core that is wholly offline.
            opening = tuple(filter(self._has_cpus, event.encodings))
            parts = [opening] if opening else []
        found: frozenset[int] = frozenset()
        elsewhere: frozenset[int] = frozenset()
        for encodings in parts:
            own = self._machine.current_cpus(encodings[0])
            cpus = self._cpus(event, own)
            if own is not None and not scope.task:
                self._claim.pmu_cpus[encodings[0]] = own
            found, elsewhere = found | cpus, elsewhere | (own or frozenset())
            if cpus:
                quiet = (own or self._online) & self._online
                pool = self._pools.of(event.kind, encodings[0], quiet & cpus or quiet)
                counter = Counter.of(
                    encodings,
                    estimated=estimated,
                    level=event.level,
                    portable=event.portable,
                )
                yield pool, cpus, counter
        if not found and not elsewhere:
            raise Unavailable(f"{event.name} counts only on CPUs that are offline")
        if not found:
            where = format_cpus(elsewhere)
            raise Unavailable(f"{event.name} counts only on CPUs {where}; use -C {where}")

    def _has_cpus(self, encoding: Encoding) -> bool:
        return self._machine.current_cpus(encoding) != frozenset()

    def _cpus(self, event: Event, own: frozenset[int] | None) -> frozenset[int]:
        scope = self._claim.scope
        if scope.task:
            return frozenset([TASK])
        if own is not None and event.kind in OF_A_PACKAGE and scope.kind == "machine":
            return own  # even an isolated CPU, or its package would be missing
        return frozenset(scope.cpus) if own is None else own.intersection(scope.cpus)

    def _complete(self, pool: Pool, wishes: list[Wish]) -> None:
        """Makes each bundle one that opens."""
        for wish in wishes:
            wish.bundle = members([tuple(counter for _, counter in wish.events)])
            if led := pool.led_group(wish.bundle):
                others = (counter for counter in wish.bundle if counter not in led)
                wish.bundle = (led[0], *others, *led[1:])
        asked = members(wish.bundle for wish in wishes)
        for wish in wishes:
            indexes = [index for index, _ in wish.events]
            name = ",".join(self._events[index].name for index in indexes)
            try:
                bundle = arrange(wish.bundle, pool.opens) or self._escorted(pool, wish, asked)
                if bundle is None:
                    raise self._why_invalid(pool, wish, name)
                wish.bundle = bundle
            except OSError as error:
                self._refuse(indexes, self._kernel.explain(error, name))
            except Error as error:
                self._refuse(indexes, error)
        pool.measure([w.bundle[0] for w in wishes if w.events[0][0] not in self.refused])
        if pool.kind is not Kind.BREAKPOINT:
            self._set_apart(pool, wishes)

    def _escorted(self, pool: Pool, wish: Wish, asked: Bundle) -> Bundle | None:
        """POWER counts an L2 or L3 event only beside one of its unit on counter 4."""
        if not (self._machine.model or "").startswith("power"):
            return None
        made = [_on_counter_4(counter) for counter in wish.bundle]
        escorts = (counter for counter in (*asked, *made) if counter not in wish.bundle)
        return next(filter(None, (arrange((e, *wish.bundle), pool.opens) for e in escorts)), None)

    def _why_invalid(self, pool: Pool, wish: Wish, name: str) -> Error:
        for index, counter in wish.events:
            code = 0 if counter.encoding.leader else pool.error_of((counter,))
            if code or len(wish.events) == 1:
                error = OSError(code or errno.EINVAL, "")
                return self._kernel.explain(error, self._events[index].name)
        return SpecError(
            f"{{{name}}} cannot stay together: the PMU {pool.name} has too few counters for "
            "these, or they conflict. Leave out the braces, and they will take turns; "
            "`pmcctl explain` shows how"
        )

    def _set_apart(self, pool: Pool, wishes: list[Wish]) -> None:
        """Gives counters of their own to bundles whose groups cannot be shared in part."""
        packed = pool.kind is Kind.CORE and not self._claim.scope.target
        for wish in wishes:
            led = wish.bundle[-1].encoding.leader is not None
            together = wish.bundle if len(wish.bundle) > 1 and not led else None
            # A counter cannot move to a pinned group without losing a moment of others' counts.
            if self._claim.exact or (together and not packed):
                copies = {c: c.set_apart(together, pinned=self._claim.exact) for c in wish.bundle}
                wish.bundle = tuple(copies.values())
                wish.events = [(index, copies[counter]) for index, counter in wish.events]


def _on_counter_4(counter: Counter) -> Counter:
    encoding: Encoding = counter.encoding
    config = encoding.config & ~0xF0000 | 0x40000
    moved = encoding._replace(config=config, key=("escort", config, encoding.key))
    return Counter.of((moved,), estimated=True)
