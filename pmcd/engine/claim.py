"""What one measurement asks of the engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from pmcd.events.event import Encoding, Event
from pmcd.gaps import GapLog
from pmcd.perf.sentinel import Sentinel
from pmcd.scope import Scope


@dataclass(eq=False, slots=True)
class Claim:
    user: int
    owner: str  # as other users may see it
    scope: Scope
    bundles: list[tuple[Event, ...]]
    ordinary: bool = False  # held to the first column's share of the PMU
    exact: bool = False
    exclusive: bool = False  # with no events, it hands every PMU to another tool
    patient: bool = False  # waits in a gap for what is busy, instead of being refused
    public: bool = False  # read at the public tick
    lasting: bool = False  # worth counting on through a restart
    id: int = 0  # tells its task's descriptors from others' in systemd's store
    threads: tuple[int, ...] = ()  # for which its task's descriptors were opened
    columns: tuple[int, ...] = ()  # CPUs to keep a place for, though they are no longer counted
    periods: tuple[int, ...] = ()  # of its tickers, in nanoseconds
    pmu_cpus: dict[Encoding, frozenset[int]] = field(default_factory=dict)  # when it began
    outdated: float = 0  # since when there have been CPUs that it does not count, in Unix time
    related: Sequence[Sequence[int]] = ()  # places of events that should take their turns together
    sentinel: Sentinel | None = None
    gaps: GapLog = field(default_factory=GapLog)
    unborn: set[object] = field(default_factory=set)  # lanes offline ever since it began

    @property
    def events(self) -> list[Event]:
        return [event for bundle in self.bundles for event in bundle]
