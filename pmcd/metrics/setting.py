"""Where a set's parts apply, and what their specs mean there."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, lru_cache

from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Event, Kind
from pmcd.events.files import read_text
from pmcd.events.globs import matcher
from pmcd.events.pmu import Pmu
from pmcd.events.spec import Mods, parse_number, parse_spec
from pmcd.metrics.model import SCOPES, Conditions

MODES = ("uk", "u", "k")  # the widest first


def identity(event: Event) -> Hashable:
    """Equal for all spellings of one event."""
    if event.unavailable:
        return event.name.lower()
    if event.kind is Kind.SOFTWARE and not event.mode:  # a clock, however it had to be opened
        return event.encodings[0].config
    return frozenset(encoding.key for encoding in event.encodings)


_parsed = lru_cache(maxsize=1024)(parse_spec)  # each start goes through every metric's specs


@lru_cache(maxsize=2048)
def spelled(spec: str, mode: str, core: Pmu | None) -> str:
    """The spec in `mode`, if any, and on one kind of `core`, if any."""
    parsed = _parsed(spec)
    if core and "/" not in spec:
        parsed = parse_spec(f"{core.name}/{parsed.body}/").plus(parsed.mods)
    return parsed.plus(Mods(mode=mode or None)).text


def takes_mode(spec: str, event: Event) -> bool:
    """Whether it counts in whichever mode its set or metric does."""
    return not _parsed(spec).mods.mode and bool(event.mode)


class Setting:
    """A machine, a kind of scope, and whether the caller may know of tracepoints.

    With no scope, what applies in any of them does. `cycle_rate` gives the TSC's, in hertz.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        scope: str | None,
        *,
        tracepoints: bool,
        cycle_rate: Callable[[], float] | None = None,
    ) -> None:
        self.catalogue = catalogue
        self.cycle_rate = cycle_rate
        self._scopes = {scope} if scope else set(SCOPES)
        self.tracepoints = tracepoints
        self._machine = catalogue.machine

    def cores(self, conditions: Conditions) -> list[Pmu | None]:
        """Where it applies: None for the whole CPU, then each kind of core of a hybrid one."""
        smt = "on" if self.smt else "off"
        if not self._scopes & conditions.scopes or conditions.smt not in ("any", smt):
            return []
        every = self._machine.naming_pmus
        own = [
            pmu
            for pmu in every
            if (not conditions.cpus or self._among(pmu, conditions.cpus))
            and not self._among(pmu, conditions.not_cpus)
        ]
        return [*[None] * (len(own) == len(every)), *own * (len(every) > 1)]

    def width(self, core: Pmu | None) -> float | None:
        """As perf's #slots. Kinds of core that differ in it have none together."""
        pmus = [core] if core else self._machine.core_pmus
        # In a KVM guest the file reads 0.
        widths = {parse_number(pmu.read("caps/slots") or "") or pmu.model.slots for pmu in pmus}
        width = widths.pop() if len(widths) == 1 else None
        return float(width) if width else None

    @cached_property
    def smt(self) -> bool:
        sysfs = self._machine.sysfs
        return sysfs is not None and read_text(sysfs / "devices/system/cpu/smt/active") == "1"

    @property
    def counts_whole_cores(self) -> bool:
        return self._scopes == {"machine"} or (self._scopes == {"cpus"} and not self.smt)

    def _among(self, pmu: Pmu, globs: tuple[str, ...]) -> bool:
        return any(matcher(g)(n) for g in globs for n in self._names(pmu))

    def _names(self, pmu: Pmu) -> Iterator[str]:
        yield from filter(None, (pmu.model.name, pmu.model.whole, pmu.cpuid))
        if pmu.revision:
            yield f"{pmu.model.name}-{pmu.revision}"
