"""The machine's pools, made as they are first needed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pmcd.engine.pool import EXECUTE, BreakpointPool, Pool
from pmcd.errors import Error, Unavailable
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Encoding, Kind
from pmcd.perf.counter import Counter
from pmcd.perf.kernel import Kernel

UNLIMITED = (Kind.SOFTWARE, Kind.TRACEPOINT, Kind.TSC)
OF_A_PACKAGE = (Kind.UNCORE, Kind.ENERGY)
_GENERICS = ("cycles:u", "cycles:uk", "instructions:u", "instructions:uk", "branch-misses:u")


class Pools:
    def __init__(self, kernel: Kernel, catalogue: Catalogue) -> None:
        self._kernel = kernel
        self._catalogue = catalogue
        self._pools: dict[str, Pool] = {}
        self.held = False  # by one user or tool, whom a test of a PMU would disturb

    def __iter__(self) -> Iterator[Pool]:
        return iter(list(self._pools.values()))

    def of(self, kind: Kind, encoding: Encoding, cpus: frozenset[int]) -> Pool | None:
        """`cpus` are online, and may be disturbed by the pool's questions."""
        if kind in UNLIMITED:
            return None
        name = encoding.pmu
        # Only x86 watches code and data with the same registers.
        if kind is Kind.BREAKPOINT and encoding.bp_type == EXECUTE:
            name += "" if self._catalogue.machine.x86 else "-execute"
        if name not in self._pools:
            generics = dict(self._generics(name)) if kind is Kind.CORE else {}
            self._pools[name] = self._make(name, kind, generics)
        pool = self._pools[name]
        if not self.held and (defect := pool.vitals.check()):
            raise Unavailable(f"{defect}. Software events, such as page-faults, still work")
        if cpus:
            pool.place = self._kernel.probe_place(cpus)
        return pool

    def survey(self, online: frozenset[int]) -> list[dict[str, Any]]:
        """Each core PMU's general counters, as the kernel has them."""
        found = []
        for pmu in self._catalogue.machine.core_pmus:
            counters, defect = pmu.counters, None
            own = pmu.read_cpus()
            try:
                if own != frozenset():  # a kind of core that is offline cannot be asked
                    pool = self.of(
                        Kind.CORE, Encoding(pmu.name, pmu.type), (own or online) & online
                    )
                    assert pool
                    pool.measure([])
                    counters = pool.counters or counters
            except Unavailable as error:
                counters, defect = 0, str(error)
            except OSError:  # this daemon may not ask, so the tables must do
                pass
            found.append({"pmu": pmu.name, "counters": counters, "defect": defect})
        return found

    def _make(self, name: str, kind: Kind, generics: dict[str, Counter]) -> Pool:
        return (BreakpointPool if kind is Kind.BREAKPOINT else Pool)(
            name, kind, self._kernel, generics
        )

    def _generics(self, pmu: str) -> Iterator[tuple[str, Counter]]:
        metrics = [
            n for n in self._catalogue.machine.pmus[pmu].event_names if n.startswith("topdown-")
        ]
        for name in (
            *_GENERICS,
            *(f"{pmu}/{n}/{m}" for n in sorted(metrics) for m in ("u", "k", "uk")),
        ):
            try:
                ((event,),) = self._catalogue.resolve([name])
            except Error:  # a PMU that cannot tell the modes apart
                continue
            for encoding in event.encodings:
                if encoding.pmu == pmu:
                    yield name, Counter.of((encoding,), estimated=True, portable=True)
