"""The rows of `pmcctl list`, whether the daemon or the command makes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pmcd.errors import Denied
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Event
from pmcd.metrics.listing import MORE_FIELDS, set_rows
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
    if (pattern := pattern.strip()).startswith("@"):
        setting = Setting(catalogue, None, tracepoints=tracepoints)
        rows = set_rows(Selector(setting, own_sets, countable), pattern)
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
    return {"fields": FIELDS, "events": rows, "no_pmu": no_pmu}
