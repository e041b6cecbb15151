"""The rows of `pmcctl list` for sets, and for the vendor's metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from pmcd.errors import Denied, SpecError, Unavailable
from pmcd.events.globs import is_glob, matcher
from pmcd.metrics.model import EventSet
from pmcd.metrics.selection import Selector

if TYPE_CHECKING:
    from pmcd.metrics.vendor import Choice

MORE_FIELDS = ["events", "metrics"]


def set_rows(selector: Selector, pattern: str) -> list[list[Any]]:
    """Every set whose name matches, also one that cannot be counted: there are few."""
    rows = []
    for name, event_set in sorted(selector.sets.items()):
        if _matches(name, pattern):
            try:
                selector.expand(f"@{name}")
                bundles, metrics = selector.select([f"@{name}"])
                why_not = None
            except (Denied, SpecError, Unavailable) as error:
                bundles, metrics, why_not = [], [], str(error)
            modes = {event.mode for (event,) in bundles}
            held = [" ".join(e.name for (e,) in bundles), " ".join(m["name"] for m in metrics)]
            rows.append(
                [f"@{name}", "set", event_set.description, "set", "u" in modes, why_not, *held]
            )
    return rows


def vendor_rows(selector: Selector, wanted: Callable[[str, str], bool]) -> Iterator[list[Any]]:
    """The metrics, then the groups, that are `wanted` for their name and description."""
    metrics: dict[str, list[Choice]] = {}
    groups: dict[str, list[Choice]] = {}
    for choice in selector.vendor.all():
        metrics.setdefault(choice.metric.name, []).append(choice)
        for group in choice.metric.groups:
            groups.setdefault(group, []).append(choice)
    outcome_of = cache(selector.outcome)
    for kind, named in (("metric", metrics), ("metricgroup", groups)):
        for name in sorted(named, key=str.lower):
            members = dict.fromkeys(choice.metric.name for choice in named[name])
            description = named[name][0].metric.description or "A metric of the vendor's"
            description = description if kind == "metric" else " ".join(members)
            if wanted(name, description):
                good = next((o for o in map(outcome_of, named[name]) if not o.failure), None)
                why_not = None if good else str(outcome_of(named[name][0]).failure)
                modes = {event.mode for event in good.inputs} if good else set()
                yield [name, kind, description, "event JSON", modes - {""} == {"u"}, why_not]


def with_unresolved(
    rows: list[list[Any]], own: Sequence[EventSet], pattern: str
) -> list[list[Any]]:
    """The daemon's rows, and a user's own sets as they are written."""
    by_name = {row[0]: row for row in rows}
    for event_set in (found for found in own if _matches(found.name, pattern)):
        name, description = f"@{event_set.name}", event_set.description
        metrics = [metric for part in event_set.parts for metric in part.metrics]
        events = [spec for part in event_set.parts for spec in part.events]
        events += [spec for metric in metrics if not metric.optional for spec in metric.inputs]
        names = [metric.name for metric in metrics]
        if event_set.extends and name in by_name:
            description = description or by_name[name][2]
            events, names = by_name[name][-2].split() + events, by_name[name][-1].split() + names
        held = [" ".join(dict.fromkeys(words)) for words in (events, names)]
        by_name[name] = [name, "set", description, "user", False, None, *held]
    return [by_name[name] for name in sorted(by_name)]


def _matches(name: str, pattern: str) -> bool:
    pattern = pattern[1:].lower()
    return bool(matcher(pattern)(name)) if is_glob(pattern) else pattern in name
