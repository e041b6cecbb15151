"""Named regions of a program, each with what it counted over all its calls."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pmcctl import text
from pmcctl.snapshot import Number, Snapshot

if TYPE_CHECKING:
    from pmcctl.client import Client

_STATES = ["exact", "estimated", "partial"]
_LABELS = {"cycles": "ticks of the cycle counter"}  # which is not the event `cycles`
_EMPTY_TRIES = 101


@dataclass(slots=True)
class Tally:
    """One quantity over the calls in which it was counted. `state` is the worst of theirs."""

    calls: int = 0
    total: Number = 0
    minimum: Number | None = None
    maximum: Number | None = None
    state: str = "exact"

    @property
    def mean(self) -> float | None:
        return self.total / self.calls if self.calls else None

    def add(self, other: Tally) -> None:
        self.calls += other.calls
        self.total += other.total
        self.minimum = min(
            (v for v in (self.minimum, other.minimum) if v is not None), default=None
        )
        self.maximum = max(
            (v for v in (self.maximum, other.maximum) if v is not None), default=None
        )
        self.state = max(self.state, other.state, key=_STATES.index)


@dataclass(slots=True)
class Region:
    """`region["page-faults:u"]`, `region["seconds"]` and `region["cycles"]` are its tallies."""

    calls: int = 0
    tallies: dict[str, Tally] = field(default_factory=dict)

    def __getitem__(self, quantity: str) -> Tally:
        return self.tallies[quantity]

    def add(self, other: Region) -> None:
        self.calls += other.calls
        for quantity, tally in other.tallies.items():
            self.tallies.setdefault(quantity, Tally()).add(tally)

    @classmethod
    def of(cls, spent: Snapshot) -> Region:
        parts = [(count.event, count.value, count.state) for count in spent.counts]
        parts += [("seconds", spent.seconds, "exact"), ("cycles", spent.cycles, "exact")]
        tallies = {
            name: Tally(state="partial") if value is None else Tally(1, value, value, value, state)
            for name, value, state in parts
        }
        return cls(1, tallies)


class _Thread:
    """Its counters go when the thread does."""

    def __init__(self, client: Client, specs: str | Sequence[str]) -> None:
        self.client = client
        self.pid = os.getpid()
        self.tid = threading.get_native_id()
        self.name = threading.current_thread().name
        self.path: tuple[str, ...] = ()
        self.measurement = client.start(specs, tid=self.tid)

    def __del__(self) -> None:
        self.client.close()


class Regions:
    """`regions("name")` is a context manager and a decorator. A region inside another is called
    `outer/inner`, and is also part of the outer one. Each thread counts only itself."""

    def __init__(self, specs: str | Sequence[str], connect: Callable[[], Client]) -> None:
        self._specs = specs
        self._connect = connect
        self._local = threading.local()
        self._regions: dict[tuple[tuple[str, ...], str], Region] = {}
        self._thread()  # a bad spec fails here, and not deep in the program

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        thread = self._thread()
        outer, thread.path = thread.path, (*thread.path, name)
        region = self._regions.setdefault((thread.path, f"{thread.name} ({thread.tid})"), Region())
        before = thread.measurement.snapshot()
        try:
            yield
        finally:
            thread.path = outer
            if thread.pid == os.getpid():  # a child that was forked inside is not counted
                region.add(Region.of(thread.measurement.snapshot() - before))

    def __getitem__(self, name: str) -> Region:
        """Over all threads."""
        return self.results()[name]

    def close(self) -> None:
        """Releases every thread's counters. The results stay."""
        self._local = threading.local()

    def results(self, *, per_thread: bool = False) -> dict[str, Region]:
        """By name, outer regions first; with `per_thread`, by `name [thread]`."""
        merged: dict[str, Region] = {}
        for (path, thread), region in sorted(
            self._regions.copy().items(), key=lambda item: item[0]
        ):
            if region.calls:
                name = "/".join(path) + f" [{thread}]" * per_thread
                merged.setdefault(name, Region()).add(
                    replace(region, tallies=region.tallies.copy())
                )
        return merged

    def empty_cost(self) -> dict[str, Number]:
        """What an empty region counts: the median of a hundred. It is not subtracted."""
        empty = Regions(self._specs, self._connect)
        for index in range(_EMPTY_TRIES):
            with empty(str(index)):
                pass
        samples = [region.tallies for region in empty.results().values()]
        empty.close()
        return {
            name: sorted(s[name].total for s in samples)[_EMPTY_TRIES // 2] for name in samples[0]
        }

    def report(self, *, per_thread: bool = False) -> str:
        rows = []
        for name, region in self.results(per_thread=per_thread).items():
            for index, (quantity, tally) in enumerate(region.tallies.items()):
                values = (
                    tally.total if tally.calls else None,
                    tally.mean,
                    tally.minimum,
                    tally.maximum,
                )
                first = ["", ""] if index else [name, text.number(region.calls)]
                state = tally.state if tally.calls else "not-counted"
                rows.append(
                    [*first, _LABELS.get(quantity, quantity), *map(text.number, values), state]
                )
        header = ["region", "calls", "counted", "total", "mean", "minimum", "maximum", "state"]
        cost = ", ".join(
            f"{text.number(value)} {_LABELS.get(name, name)}"
            for name, value in self.empty_cost().items()
        )
        lines = [*text.table(header, rows, "<><>>>><"), "", f"An empty region counts {cost}."]
        return "\n".join(lines)

    def _thread(self) -> _Thread:
        thread: _Thread | None = getattr(self._local, "thread", None)
        if thread and thread.pid != os.getpid():  # a forked child starts afresh
            self._regions, thread = {}, None
        if thread is None:
            thread = self._local.thread = _Thread(self._connect(), self._specs)
        return thread
