"""What was counted while no daemon ran, where the descriptors waited in systemd's store.

An anchor is the kernel's own reading of one counter at the moment of a saved total. If the next
daemon has the very same counter, the difference is what happened in between.
"""

from __future__ import annotations

import time
from collections import defaultdict
from typing import Any

from pmcd.linux.processes import boot_id
from pmcd.measurements.measurement import Measurement, Run
from pmcd.perf.view import Anchor
from pmcd.protocol.table import ABSENT, NOTHING, Table

_THROTTLE_LAG = 1_000_000  # nanoseconds by which a ticking leader's count may fall behind


def anchored(measurement: Measurement, run: Run) -> dict[str, Any]:
    table, anchors = run.view.anchors(at_start=False)
    return {
        "table": measurement.with_earlier(run, table),
        "anchors": [list(anchor) for anchor in anchors],
        "cpus": list(run.view.cpus),
        "boot": boot_id(),  # the kernel's ids of counters are unique only within one
    }


def anchor_ids(measurement: Measurement) -> set[int]:
    saved = measurement.order.get("anchored") or {"anchors": []}
    return {Anchor(*anchor).id for anchor in saved["anchors"]} - {0}


def wholly_anchored(measurement: Measurement, waiting: set[int]) -> bool:
    saved = measurement.order.get("anchored")
    return bool(saved and all(Anchor(*anchor).id in waiting for anchor in saved["anchors"]))


def downtime(measurement: Measurement, run: Run, last: Table) -> Table:
    """From `last`, the newest total that was saved, to the start of this run."""
    events, cpus = len(last.sums), len(run.view.cpus)
    now = time.time_ns()
    table = Table.lost(now, max(1, now - last.end), events, cpus)
    saved = measurement.order.pop("anchored", None)
    if not saved or (saved.get("boot"), saved["cpus"]) != (boot_id(), list(run.view.cpus)):
        return table
    then = measurement.table(saved["table"])
    old: defaultdict[int, list[Anchor]] = defaultdict(list)
    new: defaultdict[int, list[Anchor]] = defaultdict(list)
    for anchor in map(Anchor._make, saved["anchors"]):
        old[anchor.event].append(anchor)
    for anchor in run.view.anchors(at_start=True)[1]:
        new[anchor.event].append(anchor)
    sums, per_cpu = list(table.sums), list(table.per_cpu)
    for event in set(range(events)) - set(measurement.levels):
        before, after = then.sums[event], last.sums[event]
        pairs = list(zip(old[event], new[event], strict=False))
        if len(old[event]) != len(new[event]) or (before.off, before.lost) != (
            after.off,
            after.lost,
        ):
            continue
        if not all(_unbroken(*pair) for pair in pairs):
            continue
        count = sum(b.value - a.value for a, b in pairs) - (after.raw - before.raw)
        running = sum(b.running - a.running for a, b in pairs) - (after.running - before.running)
        if count < 0:
            continue
        sums[event] = NOTHING._replace(value=count, raw=count, running=max(0.0, running))
        for a, b in pairs if cpus else ():
            place = event * cpus + a.column
            if per_cpu[place] == ABSENT:
                seen = [t.per_cpu[place] % ABSENT for t in (then, last)]
                per_cpu[place] = seen[0] - seen[1]
            per_cpu[place] += b.value - a.value
    table.sums, table.per_cpu = sums, per_cpu
    return table


def _unbroken(old: Anchor, new: Anchor) -> bool:
    """A ring that nobody tends can be throttled, which stops its group unseen."""
    throttled = old.ticking and new.lag - old.lag > _THROTTLE_LAG
    same = (old.id, old.copies, old.off, old.column) == (new.id, new.copies, new.off, new.column)
    return bool(old.id and same and not throttled)
