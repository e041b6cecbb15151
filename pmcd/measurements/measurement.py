"""One measurement: what it counts, its totals, and what each kind of reader sees of them."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import trio

from pmcd.access import Caller, Lens, Policy, coarsen
from pmcd.engine.claim import Claim
from pmcd.gaps import GapLog
from pmcd.measurements.checkpoint import Checkpoint
from pmcd.metrics.program import select
from pmcd.perf.feed import Feed
from pmcd.perf.view import View
from pmcd.protocol.table import ABSENT, NOTHING, Table

if TYPE_CHECKING:
    from pmcd.measurements.recorder import Recorder

_WITHHELD = "it had fewer than ten slices a second, which only group pmc may see estimates from"


@dataclass(eq=False, slots=True)
class Run:
    """A measurement's life in this daemon."""

    claim: Claim
    view: View
    task_counters: int
    policy: Policy  # under which it was admitted
    earlier: Table | None = (
        None  # what came before this run, and gaps that the view knows nothing of
    )
    downtime: Table | None = None  # the last part of `earlier`, if it has any counts
    checkpoints: tuple[Checkpoint, ...] = ()  # of a kept one: its totals, and its public ones
    # The store has been told of it. A checkpoint any sooner would be ahead of the history.
    journaled: bool = False
    recorder: Recorder | None = None
    trusted_until: float = field(default_factory=time.time)  # its target was last seen counted
    checkpoint_at: float = 0
    escaped: bool = False
    feeds: dict[object, Feed] = field(default_factory=dict)  # on its cells, by reader
    ended: trio.Event = field(default_factory=trio.Event)

    def close_view(self) -> None:
        for feed in self.feeds.values():
            feed.halt()
        self.view.close()
        while self.feeds:
            reader, feed = self.feeds.popitem()
            feed.leave(reader)


@dataclass(eq=False, slots=True)
class Measurement:
    owner: int
    about: dict[str, Any]  # the description that goes on the wire
    classes: list[list[str]]  # what a reader must be allowed, for each event
    order: dict[str, Any]  # all that it takes to resume it
    kept: bool  # its result is stored
    holder: object = None  # the connection that it is attached to
    run: Run | None = None
    final: bytes = b""
    public: Table | None = None  # the sum of its intervals between public ticks
    at_tick: Table | None = None  # its totals at the last public tick
    gaps: GapLog = field(default_factory=GapLog)
    public_gaps: GapLog = field(default_factory=GapLog)
    why_ended: str = ""  # if not by a stop
    interruption: str = "the daemon was not running"  # what came between its last two runs
    stopped: bool = False  # by its owner or root

    @property
    def name(self) -> str:
        return str(self.about["name"])

    @property
    def key(self) -> tuple[int, str]:
        return self.owner, self.name

    @property
    def label(self) -> str:
        return f"{self.about['owner']}/{self.name}"

    @property
    def ordinary(self) -> bool:
        """Whether its owner had only ordinary rights at its start."""
        _, column, _ = self.order["caller"]
        return bool(column == "anyone")

    @property
    def levels(self) -> list[int]:
        return [index for index, event in enumerate(self.about["events"]) if event["level"]]

    def lens(self, caller: Caller) -> Lens | None:
        lens = caller.lens(
            self.owner, self.about["scope"]["kind"], self.about["private"], self.classes
        )
        return lens if lens and (lens.fresh or self.public) else None

    def table(self, data: bytes) -> Table:
        return Table.unpack(data, len(self.classes))

    def empty(self, *, per_cpu: bool) -> Table:
        absent = [ABSENT] * (len(self.classes) * len(self.about["cpus"]) * per_cpu)
        return Table(time.time_ns(), 0, [NOTHING] * len(self.classes), absent)

    def total(self) -> bytes:
        """As of now, or of its end."""
        return self._reached(self.run, self.run.view.read()) if self.run else self.final

    def tick(self) -> bytes:
        """Takes in the public tick that the engine has just read, and returns the total then."""
        run = self.run
        assert run and self.public
        total = self._reached(run, run.view.published())
        now, levels = self.table(total), self.levels
        now.per_cpu = ()
        if self.at_tick:
            interval = now.since(self.at_tick, levels)
            shown = coarsen(interval)
            withheld = any(a.lost > b.lost for a, b in zip(shown.sums, interval.sums, strict=True))
            self.public_gaps.set_causes(self, [_WITHHELD] * withheld, interval.span[0])
            self.public = self.public.then(shown, levels)
        self.public.end, self.at_tick = now.end, now
        if run.checkpoints and run.journaled:
            run.checkpoints[1].write(self.public.pack() + now.pack())
        return total

    def lose(self, start: float, end: float, reason: str) -> None:
        """Adds a gap that the running view does not know of, and that is no part of `seconds`."""
        assert self.run
        self.gaps.add(start, end, reason)
        length = max(1, int((end - start) * 1e9))
        gap = Table.lost(time.time_ns(), length, len(self.classes), len(self.about["cpus"]))
        gap.elapsed = 0
        self.run.earlier = self.run.earlier.then(gap, self.levels) if self.run.earlier else gap

    def with_earlier(self, run: Run, table: bytes) -> bytes:
        return run.earlier.then(self.table(table), self.levels).pack() if run.earlier else table

    def describe(self, lens: Lens) -> dict[str, Any]:
        return described(self.about, lens)

    def reading(self, lens: Lens) -> dict[str, Any]:
        if lens.fresh:
            table = self.total()
        else:
            assert self.public
            table = self.public.pack()
        if not lens.whole:
            table = self.table(table).select(lens.events, per_cpu=lens.fresh).pack()
        return {"table": table, "running": self.run is not None, "ended": self.why_ended or None}

    def gaps_for(self, lens: Lens) -> list[dict[str, Any]]:
        return self.gaps.all() + ([] if lens.fresh else self.public_gaps.all())

    def _reached(self, run: Run, table: bytes) -> bytes:
        table = self.with_earlier(run, table)
        if run.checkpoints and run.journaled:  # so that no total seen is lost to a crash
            run.checkpoints[0].write(table)
        return table


def described(about: dict[str, Any], lens: Lens) -> dict[str, Any]:
    return select(about, lens.events) | {"fresh": lens.fresh, "cpus": about["cpus"] * lens.fresh}
