"""After a crash, brings a recording and its total back in line with each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from pmcd.history.store import Batch, Store
from pmcd.measurements.measurement import Measurement
from pmcd.measurements.recorder import append
from pmcd.protocol.table import ABSENT, NOTHING, TOO_LARGE, Sum, Table


def mend(measurement: Measurement, chains: dict[str, Any], store: Store, batch: Batch) -> None:
    """Blocks."""
    levels = measurement.levels
    for name, chain in chains.items():
        saved = measurement.public if name == "public" else measurement.table(measurement.final)
        assert saved
        parts: Iterable[Table] = filter(None, map(store.recorded, chain["series"]))
        recorded = reduce(lambda a, b: a.then(b, levels), parts, measurement.table(chain["start"]))
        total = furthest(saved, recorded, levels)
        if name == "total":
            measurement.final = total.pack()
        elif total.elapsed > saved.elapsed:
            measurement.public = total
        if recorded.elapsed < total.elapsed and not chain.get("holed"):
            rest = total.since(recorded, levels, lossless=True)
            # The store rounds times.
            rest.sums = [Sum(*(max(0, part) for part in sum_)) for sum_ in rest.sums]
            append(batch, chain["series"][-1], rest.pack())
        batch.ended.extend(chain["series"])


def furthest(saved: Table, recorded: Table, levels: Sequence[int]) -> Table:
    """A total that is behind neither. CPUs are read one by one, so each can be ahead on some."""
    earlier, later = sorted((recorded, saved), key=lambda table: table.elapsed)
    lead = earlier.since(later, lossless=True)
    sums, per_cpu = [], []
    for event, difference in enumerate(lead.sums):
        counts = event not in levels
        ahead = [n if counts and 0 < n < TOO_LARGE else ABSENT for n in lead.cpus_of(event)]
        value = max(difference.value * counts, sum(n for n in ahead if n != ABSENT))
        raw = min(value, max(0, difference.raw)) if later.sums[event].off else value
        sums.append(NOTHING._replace(value=value, raw=raw))
        per_cpu += ahead
    total = later.then(Table(later.end, 0, sums, per_cpu))
    pairs = enumerate(zip(total.sums, recorded.sums, strict=True))
    if any(a.value > b.value for event, (a, b) in pairs if event not in levels):
        total.elapsed = max(total.elapsed, recorded.elapsed + 1)  # for a row to put them in
    total.cycles, total.skipped = saved.cycles, saved.skipped  # rows say nothing of these
    return total
