"""Records a measurement's intervals, in as many series as its kinds of reader need.

A series' audience is `fresh` readers, those who see only public `ticks`, or `all`.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

from pmcd.engine.pools import UNLIMITED
from pmcd.history.model import SECOND
from pmcd.history.store import Batch, Series, Store
from pmcd.measurements.measurement import Measurement, Run
from pmcd.perf.view import Ticker
from pmcd.protocol.table import Table


class _Track:
    """Cuts totals into rows, for a series that is fed at public ticks."""

    def __init__(self, series: int, start: Table, levels: Sequence[int]) -> None:
        self.series = series
        self._written = start
        self._levels = levels

    def cut(self, total: Table, batch: Batch, series: int | None = None) -> None:
        if total.elapsed > self._written.elapsed:
            row = total.since(self._written, self._levels, lossless=True)
            append(batch, series or self.series, row.pack())
            self._written = total


def append(batch: Batch, series: int, rows: bytes) -> None:
    if rows:
        batch.rows[series] = batch.rows.get(series, b"") + rows


class Recorder:
    def __init__(
        self, measurement: Measurement, run: Run, period: int, store: Store, *, fresh: bool
    ) -> None:
        """Blocks. The owner has `fresh` readings, or only public ticks."""
        self._measurement = measurement
        self.period = period
        self._ticks = math.ceil(period / SECOND)
        self._slot: int | None = None  # the interval of the last public tick
        self._at_tick: Table | None = None
        self._gaps_until = (
            measurement.table(measurement.final).span[1] - 0.001 if measurement.final else 0
        )
        self._opening = run.downtime  # the first row, before any that this run counts
        self.ticker: Ticker | None = None
        self._shared: _Track | None = None
        self._public: _Track | None = None
        self.chains: dict[str, dict[str, Any]] = {}  # what `mend` needs after a crash

        start = run.earlier or measurement.empty(per_cpu=True)
        levels = measurement.levels
        # Estimates must be coarsened for the first column, but exact totals can be shared as they
        # are. Only the moments before the first tick and after the last are then not for all.
        never_estimated = all(event.kind in UNLIMITED for event in run.claim.events)
        if fresh and measurement.public and never_estimated and period % SECOND == 0:
            self._head, body, self._tail = self._begin(
                store, "total", start, "fresh", "all", "fresh"
            )
            self._shared = _Track(body, start, levels)
            return
        if measurement.public:
            audience = "ticks" if fresh else "all"
            (series,) = self._begin(store, "public", measurement.public, audience)
            self._public = _Track(series, measurement.public, levels)
        if fresh:
            (self._series,) = self._begin(store, "total", start, "fresh")
            origin = time.monotonic_ns() - time.time_ns() % period * (period % SECOND == 0)
            self.ticker = Ticker(run.view, period, from_start=True, lossless=True, origin=origin)

    def _begin(self, store: Store, chain: str, start: Table, *audiences: str) -> list[int]:
        measurement, about = self._measurement, self._measurement.about
        cpus = about["cpus"] if chain == "total" else []
        shape = repr(([event["event"] for event in about["events"]], about["scope"], cpus))
        description = {"about": about | {"cpus": cpus}, "classes": measurement.classes}
        series = [
            store.begin(
                Series(
                    *measurement.key,
                    audience,
                    self.period if chain == "total" else self._ticks * SECOND,
                    len(about["events"]),
                    len(cpus),
                    tuple(measurement.levels),
                    description | {"shape": shape},
                    measurement.order["request"].get("keep"),
                )
            )
            for audience in audiences
        ]
        if chain == "total" and self._opening:
            start = start.since(self._opening, measurement.levels, lossless=True)
        self.chains[chain] = {"series": series, "start": start.pack()}
        return series

    def _open(self, batch: Batch) -> None:
        if self._opening and "total" in self.chains:
            append(batch, self.chains["total"]["series"][0], self._opening.pack())
        self._opening = None

    def tick(self, total: bytes, batch: Batch) -> None:
        """At each public tick, with the measurement's total then."""
        public = self._measurement.public
        assert public
        self._open(batch)
        slot = public.end // SECOND // self._ticks
        if self._shared:
            self._at_tick = self._measurement.table(total)
            if slot != self._slot:
                self._shared.cut(self._at_tick, batch, self._head if self._slot is None else None)
        elif self._public and slot != self._slot:
            self._public.cut(public, batch)
        self._slot = slot

    def collect(self, batch: Batch) -> None:
        """Hands over the intervals that have ended, and the gaps in them."""
        measurement = self._measurement
        self._open(batch)
        if self.ticker:
            append(batch, self._series, self.ticker.harvest())
        since, self._gaps_until = self._gaps_until, time.time() - 1
        gaps = [gap for gap in measurement.gaps.all() if gap["to"] >= since]
        withheld = [gap for gap in measurement.public_gaps.all() if gap["to"] >= since]
        for name, chain in self.chains.items():
            if found := gaps + withheld * (name == "public"):
                batch.gaps.setdefault(chain["series"][len(chain["series"]) // 2], []).extend(found)

    def finish(self, batch: Batch) -> None:
        """After the closing reading."""
        measurement = self._measurement
        self.collect(batch)
        if self.ticker:
            self.ticker.close()
        if self._shared:
            if self._at_tick:
                self._shared.cut(self._at_tick, batch)
            self._shared.cut(measurement.table(measurement.final), batch, self._tail)
        if self._public and measurement.public:
            self._public.cut(measurement.public, batch)
        batch.ended.extend(series for chain in self.chains.values() for series in chain["series"])
