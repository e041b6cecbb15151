"""The rows of `pmcctl list`, whether the daemon or the command makes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pmcd.errors import Denied
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Event
from pmcd.events.globs import searcher
from pmcd.metrics.listing import MORE_FIELDS, set_rows, vendor_rows
from pmcd.metrics.model import EventSet
from pmcd.metrics.selection import Selector
from pmcd.metrics.setting import Setting

FIELDS = ["name", "kind", "description", "origin", "user_only", "unavailable"]


def listing(
    catalogue: Catalogue,
    pattern: str,
    *,
    everything: bool,
    tracepoints: bool = True,
    countable: Callable[[Event], Event] = lambda event: event,
    own_sets: Sequence[EventSet] = (),
) -> dict[str, Any]:
    """`countable` narrows an event to what the caller may count, or raises Denied."""
    no_pmu = catalogue.machine.no_pmu_reason() or None
    selector = Selector(Setting(catalogue, None, tracepoints=tracepoints), own_sets, countable)
    if (pattern := pattern.strip()).startswith("@"):
        rows = set_rows(selector, pattern)
        return {"fields": FIELDS + MORE_FIELDS, "events": rows, "no_pmu": no_pmu}
    rows = []
    for entry in catalogue.entries(pattern, tracepoints=tracepoints):
        try:
            event = countable(entry.event)
            why_not, narrowed = event.unavailable, event.name != entry.event.name
        except Denied as error:
            why_not, narrowed = str(error), False
        if everything or not why_not:
            rows.append(
                [
                    entry.name,
                    entry.kind.value,
                    entry.description,
                    entry.origin,
                    narrowed,
                    why_not or None,
                ]
            )
    if catalogue.json:
        rows += [
            row for row in vendor_rows(selector, searcher(pattern)) if everything or not row[5]
        ]
    return {"fields": FIELDS, "events": rows, "no_pmu": no_pmu}
