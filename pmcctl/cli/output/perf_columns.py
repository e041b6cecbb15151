"""`stat -x`: the columns of `perf stat -x`, for scripts that read those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from pmcctl.cli.output.intervals import Writer, writer

if TYPE_CHECKING:
    from pmcctl.cli.options import Options
    from pmcctl.cli.output.places import Places
    from pmcctl.snapshot import About, Number, Snapshot


def rows(
    snapshot: Snapshot, places: Places | None, spreads: list[float] | None = None
) -> Iterator[list[str]]:
    """Place, value, unit, event, cgroup, spread, running time, coverage, metric, its unit."""
    about, sums = snapshot.about, snapshot.table.sums
    # As in perf, a metric is on its first event's line, and any more on lines of their own.
    beside: dict[int, list[tuple[str, Mapping[str, float | None]]]] = {}
    for metric in snapshot.metrics:
        derived = places.derived(metric, snapshot) if places else {"": metric.value}
        label = f"{metric.unit}  {metric.name}".strip()
        beside.setdefault(next(iter(metric.formula.inputs), 0), []).append((label, derived))
    for index, count in enumerate(snapshot.counts):
        values: dict[str, Number | None] = {"": count.value}
        if places:
            own = places.values(count)
            values = {name: own.get(name) for name in places.names(about)}
        for name, value in values.items():
            where, share = [], 1.0
            if places:
                cpus = sum(places.name(cpu) == name for cpu in about.cpus)
                where = [places.label(name), *[str(cpus)] * (places.kind != "cpu")]
                share = cpus / len(about.cpus)
            spread = [f"{100 * spreads[index]:.2f}%"] if spreads else []
            running = round(sums[index].running * share)
            shown = _value(value, count.unit, bool(about.events[index]["reason"]))
            cgroup = [about.scope["path"]] if "path" in about.scope else []
            cells = [
                *shown,
                count.event,
                *cgroup,
                *spread,
                str(running),
                f"{100 * count.coverage:.2f}",
            ]
            for label, found in beside.get(index, [("", {})]):
                number = found.get(name)
                yield [*where, *cells, "" if number is None else f"{number:.6g}", label]
                cells = [""] * len(cells)


def _value(value: Number | None, unit: str, unsupported: bool) -> list[str]:
    if value is None:
        return [
            "<not supported>" if unsupported else "<not counted>",
            "msec" if unit == "ns" else unit,
        ]
    if unit == "ns":
        return [f"{value / 1e6:.2f}", "msec"]
    return [str(value) if isinstance(value, int) else f"{value:.2f}", unit]


def separator_of(options: Options) -> str:
    return "\t" if options.separator == r"\t" else str(options.separator)


class PerfWriter(Writer):
    def __init__(self, places: Places | None, separator: str) -> None:
        super().__init__(places)
        self._separator = separator
        self._elapsed = 0.0

    def _make_template(self, about: About) -> None:
        return None

    def _general(self, snapshot: Snapshot) -> str:
        self._elapsed += snapshot.seconds
        start = f"{self._elapsed:16.9f}"
        return "".join(
            self._separator.join([start, *row]) + "\n" for row in rows(snapshot, self._places)
        )


def interval_writer(options: Options, places: Places | None, terminal: bool) -> Writer:
    if options.separator is not None:
        return PerfWriter(places, separator_of(options))
    return writer(options.format, places, options.interval, paged=terminal)
