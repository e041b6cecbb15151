"""JSON and CSV, for single readings and for streams of intervals."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from pmcctl.cli.output.places import Places
    from pmcctl.snapshot import Snapshot


def as_dict(snapshot: Snapshot, places: Places | None) -> dict[str, Any]:
    fields = snapshot.as_dict()
    if places and places.kind != "cpu":
        for count, event in zip(snapshot.counts, fields["events"], strict=True):
            if count.per_cpu is not None:
                event[f"per_{places.kind}"] = places.values(count)
    if places:
        for metric, item in zip(snapshot.metrics, fields["metrics"], strict=True):
            item[f"per_{places.kind}"] = places.derived(metric, snapshot)
    return fields


def json_line(fields: object) -> str:
    return json.dumps(fields) + "\n"


def csv_header(places: Places | None) -> list[str]:
    where = [places.kind] if places else []
    rest = ["value", "raw", "unit", "state", "coverage", "error", "reason"]
    return ["time", "seconds", "name", "event", *where, *rest]


def csv_rows(snapshot: Snapshot, places: Places | None) -> Iterator[list[object]]:
    """With `places` there is no row for the total, so that the column adds up.

    A metric's `event` is `metric=NAME`, which no spec can be.
    """
    for count in snapshot.counts:
        start = [snapshot.time, snapshot.seconds, snapshot.name, count.event]
        trust = [count.unit, count.state, count.coverage, count.error, count.reason]
        if not places:
            yield [*start, count.value, count.raw, *trust]
            continue
        exact = count.state == "exact" and count.value == count.raw
        values: dict[str, Any] = places.values(count) or {"": None}
        for name, value in values.items():
            yield [*start, name, value, value if exact else None, *trust]
    for metric in snapshot.metrics:
        start = [snapshot.time, snapshot.seconds, snapshot.name, f"metric={metric.name}"]
        rest: list[object] = [None, metric.unit, metric.state, None]
        if not places:
            yield [*start, metric.value, *rest, metric.error, metric.reason]
            continue
        for name, value in places.derived(metric, snapshot).items():
            yield [*start, name, value, *rest, None if metric.error else 0, metric.reason]


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    import csv
    import io

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that looks like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
