"""One reading, as a table for people."""

from __future__ import annotations

from pmcctl import text
from pmcctl.cli.output.places import BY_CPU, Places

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from pmcctl.metrics import Metric
    from pmcctl.snapshot import Count, Gap, Number, Snapshot

_MOST_COLUMNS = 8
_MOST_GAPS = 10


def lines(snapshot: Snapshot, places: Places | None, *, every_cpu: bool = False) -> list[str]:
    return [title(snapshot), "", *body(snapshot, places, every_cpu=every_cpu)]


def body(
    snapshot: Snapshot,
    places: Places | None,
    *,
    every_cpu: bool = False,
    totals_only: bool = False,
    spreads: Sequence[str] = (),
) -> Iterator[str]:
    """With many CPUs, each is shown only with `places` or `every_cpu`; otherwise their extremes.

    `spreads` are the events', then the metrics'.
    """
    counts, shown = snapshot.counts, places or BY_CPU
    values = [{} if totals_only else shown.values(count) for count in counts]
    names = [name for name in shown.names(snapshot.about) if any(name in own for own in values)]
    table = []
    if len(names) <= _MOST_COLUMNS:
        beside = [
            [text.marked(count, own.get(name)) for name in names]
            for count, own in zip(counts, values, strict=True)
        ]
        table = _table(snapshot, list(map(shown.label, names)), beside, spreads)
    if _too_wide(table, names):
        if places or every_cpu:
            for count in counts:
                yield from _grid(count, count.event, shown.values(count), shown)
            table = _table(snapshot, [], [[]] * len(counts), spreads)
        else:
            table = _table(snapshot, ["least", "most"], list(map(_extremes, counts)), spreads)
    yield from table
    if snapshot.metrics:
        yield ""
        yield from _metrics(snapshot, places, spreads[len(counts) :])
    yield from notes(snapshot)


def title(snapshot: Snapshot) -> str:
    about = snapshot.about
    state = "running" if snapshot.running else snapshot.ended or "stopped"
    if snapshot.running and not about.fresh:
        state += (
            f", as of {snapshot.age:.1f} s ago"
            if snapshot.seconds
            else "; read it again in a second"
        )
    name = text.printable(f"{about.owner}/{about.name}")
    return f"{name}: {text.scope_text(about)}, {text.span_text(snapshot)}, {text.printable(state)}"


def notes(snapshot: Snapshot) -> Iterator[str]:
    """Why some values are missing or short."""
    explained = {gap["reason"] for gap in snapshot.gaps}
    by_reason: dict[str, list[str]] = {}
    for count in snapshot.counts:
        if count.reason and not explained.issuperset(count.reason.split("; ")):
            reason = count.reason.removeprefix(f"{count.event}: ")
            by_reason.setdefault(reason, []).append(count.event)
    for metric in snapshot.metrics:
        if metric.value is None and metric.reason:
            by_reason.setdefault(metric.reason, []).append(metric.name)
    if by_reason or snapshot.gaps:
        yield ""
    for reason, events in by_reason.items():
        more = f" and {len(events) - 6} more" * (len(events) > 6)
        yield from text.wrapped(f"{', '.join(events[:6])}{more}: {reason}")
    yield from gap_lines(snapshot.gaps)


def gap_lines(gaps: Sequence[Gap]) -> Iterator[str]:
    if not gaps:
        return
    from pmcctl.cli.times import format_time
    from pmcd.units import format_duration

    if len(gaps) > _MOST_GAPS:
        yield f"{len(gaps) - _MOST_GAPS} earlier gaps are shown by --json"
    for gap in gaps[-_MOST_GAPS:]:
        length = format_duration(max(0, gap["to"] - gap["from"]))
        yield f"gap of {length} from {format_time(gap['from'], 0)}: {text.printable(gap['reason'])}"


def _table(
    snapshot: Snapshot, headings: list[str], beside: list[list[str]], spreads: Sequence[str]
) -> list[str]:
    levels = snapshot.about.levels
    rows = [
        [
            count.event,
            *cells,
            text.marked(count, count.value),
            count.unit,
            spreads[index] if spreads else "",
            "" if index in levels else text.rate(count.value, snapshot.seconds),
            text.trust(count),
        ]
        for index, (count, cells) in enumerate(zip(snapshot.counts, beside, strict=True))
    ]
    header = [
        "event",
        *headings,
        "mean" if any(spreads) else "total",
        "unit",
        "stddev",
        "per second",
        "state",
    ]
    return list(text.table(header, rows, "<" + ">" * len(headings) + "><>><"))


def _metrics(snapshot: Snapshot, places: Places | None, spreads: Sequence[str]) -> Iterator[str]:
    metrics = snapshot.metrics
    values = [places.derived(metric, snapshot) if places else {} for metric in metrics]

    def table(names: Sequence[str]) -> list[str]:
        rows = [
            [
                metric.name,
                *(text.marked(metric, own.get(name)) for name in names),
                text.marked(metric, metric.value),
                metric.unit,
                spreads[index] if spreads else "",
                text.trust(metric),
            ]
            for index, (metric, own) in enumerate(zip(metrics, values, strict=True))
        ]
        header = [
            "metric",
            *map((places or BY_CPU).label, names),
            "value",
            "unit",
            "stddev",
            "state",
        ]
        return list(text.table(header, rows, "<" + ">" * len(names) + "><><"))

    names = (
        [n for n in places.names(snapshot.about) if any(n in own for own in values)]
        if places
        else []
    )
    lines = table(names) if len(names) <= _MOST_COLUMNS else []
    if places and _too_wide(lines, names):
        for metric, own in zip(metrics, values, strict=True):
            yield from _grid(metric, metric.name, own, places)
        lines = table([])
    yield from lines


def _too_wide(table: Sequence[str], names: Sequence[str]) -> bool:
    return len(names) > 2 and (not table or max(map(len, table)) > text.width())


def _extremes(count: Count) -> list[str]:
    values = count.per_cpu
    if not values:
        return ["", ""]
    cpus = (pick(values, key=values.__getitem__) for pick in (min, max))
    return [f"{text.marked(count, values[cpu])} (CPU{cpu})" for cpu in cpus]


def _grid(
    count: Count | Metric, title: str, values: Mapping[str, Number], places: Places
) -> Iterator[str]:
    cells = {name: text.marked(count, value) for name, value in values.items()}
    if not cells:
        return
    left, right = max(map(len, cells)), max(map(len, cells.values()))
    parts = [f"{name:>{left}}: {value:>{right}}" for name, value in cells.items()]
    across = 1 << max(1, text.width() // (left + right + 5)).bit_length() - 1
    yield f"{text.printable(title)} by {'CPU' if places.kind == 'cpu' else places.kind}"
    for start in range(0, len(parts), across):
        yield "  " + "   ".join(parts[start : start + across])
    yield ""
