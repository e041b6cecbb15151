"""Streams of intervals, as text.

Most intervals are wholly exact. Those are printed from a template, straight from their tables:
the general way is run once, on a table of markers, and the markers become the template's holes.
"""

from __future__ import annotations

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from operator import itemgetter

from pmcctl import text
from pmcctl.cli.output import machine_readable as data
from pmcctl.cli.output.places import Places
from pmcctl.cli.output.totals import gap_lines
from pmcctl.cli.times import format_time
from pmcctl.metrics import Formula, Metric
from pmcctl.snapshot import About, Count, Intervals, Number, Snapshot
from pmcd.protocol.table import HEADER, Sum, Table

_MARKER = 7_391_846_205_000_000
_MARKERS = re.compile(r"7391846205(\d{6})|(7391846\.205|7391846205\.0)")
_HEADING_EVERY = 40  # rows, on a terminal


class Writer(ABC):
    """Turns batches into text. The events may change from one batch to the next."""

    def __init__(self, places: Places | None) -> None:
        self._places = places
        self._about: About | None = None
        self._template: Callable[[tuple[int, ...]], str] | None = None

    def text(self, batch: Intervals) -> str:
        about, parts = batch.about, []
        if not self._about or about.fields != self._about.fields:
            parts.append(self._begin(about))
            self._about = about
        if not self._template:
            return "".join([*parts, *map(self._general, batch)])
        size, template = about.table_size, self._template
        for index, row in enumerate(self._numbers.iter_unpack(batch.rows)):
            if row[2] or row[3]:  # ticks were skipped, or it is irregular
                parts.append(
                    self._general(batch.snapshot(batch.rows[index * size : (index + 1) * size]))
                )
            else:
                parts.append(template(row))
        return "".join(parts)

    @abstractmethod
    def _general(self, snapshot: Snapshot) -> str:
        """One interval of any kind."""

    def _begin(self, about: About) -> str:
        events, cpus = len(about.events), len(about.cpus)
        self._numbers = struct.Struct(
            f"=2Q{HEADER.size - 32}x2Q" + about.sums_format + f"{events * cpus}Q"
        )
        self._template = None
        if about.plain and (
            not self._places or (self._places.kind == "cpu" and not about.formulas)
        ):
            self._template = self._make_template(about)
        return ""

    def _make_template(self, about: About) -> Callable[[tuple[int, ...]], str] | None:
        """The row is end, elapsed, skipped, flags, each event's value, then the per-CPU values."""
        events, cpus = len(about.events), len(about.cpus)
        sums = [
            Sum(marker, marker, 1, 0, 0, 0, 0)
            for marker in range(_MARKER + 4, _MARKER + 4 + events)
        ]
        per_cpu = range(_MARKER + 4 + events, _MARKER + 4 + events + events * cpus)
        if events * (cpus + 1) + len(about.formulas) >= 10**6 - 4 or _MARKERS.search(
            str(about.fields)
        ):
            return None
        sample = Snapshot(about, Table(_MARKER * 1000, _MARKER, sums, per_cpu).pack())

        @lru_cache(maxsize=64)
        def made(*kinds: type) -> tuple[bytes, Callable[[tuple[object, ...]], object]]:
            """There is a template for each pattern of metrics with and without a value."""
            for index, (formula, kind) in enumerate(zip(about.formulas, kinds, strict=True)):
                marker = per_cpu.stop + index if kind is float else None
                sample.metrics[index] = Metric.of_exact(formula, marker)
            holes: list[int] = []

            def hole(match: re.Match[str]) -> str:
                holes.append(int(match[1]) if match[1] else -1 if match[2] == "7391846.205" else -2)
                return "%d" if 0 <= holes[-1] < per_cpu.stop - _MARKER else "%r"

            template = _MARKERS.sub(hole, self._general(sample).replace("%", "%%"))
            return template.encode(), itemgetter(*holes)  # bytes are filled in much faster

        if not about.formulas:
            plain, take = made()
            return lambda row: (plain % take((*row, row[0] / 10**9, row[1] / 10**9))).decode()
        derive = _deriver(about)

        def row_text(row: tuple[int, ...]) -> str:
            values = derive(row)
            template, pick = made(*map(type, values))
            return (template % pick((*row, *values, row[0] / 10**9, row[1] / 10**9))).decode()

        return row_text


def _deriver(about: About) -> Callable[[tuple[int, ...]], list[float | None]]:
    """From a regular row to its metrics' values."""
    evaluators, last = [formula.evaluate for formula in about.formulas], 4 + len(about.events)

    def derive(row: tuple[int, ...]) -> list[float | None]:
        values, seconds = row[4:last], row[1] / 10**9
        return [evaluate(values, seconds) for evaluate in evaluators]

    return derive


def _heading(formula: Formula) -> str:
    """With the unit, if that is one word or a percentage."""
    unit = "%" if formula.unit.startswith("%") else formula.unit
    return text.printable(formula.name + f" ({unit})" * bool(unit and " " not in unit))


class JsonWriter(Writer):
    def _general(self, snapshot: Snapshot) -> str:
        return data.json_line(data.as_dict(snapshot, self._places))


class CsvWriter(Writer):
    def _begin(self, about: About) -> str:
        first = self._about is None
        return super()._begin(about) + data.csv_text([data.csv_header(self._places)] * first)

    def _general(self, snapshot: Snapshot) -> str:
        return data.csv_text(data.csv_rows(snapshot, self._places))


class TableWriter(Writer):
    def __init__(self, places: Places | None, interval: float, *, dated: bool, paged: bool) -> None:
        super().__init__(places)
        self._digits = 0 if interval >= 1 and interval % 1 == 0 else 3 if interval >= 0.01 else 4
        self._skip = 0 if dated else len("2027-01-02 ")
        self._paged = paged
        self._headings: list[str] = []
        self._widths: list[int] = []
        self._derived = 0  # how many of the columns are metrics
        self._rows = 0
        self._gaps_shown: set[tuple[float, str]] = set()
        self._legend: set[str] = set()
        self._second = (0, "")

    def text(self, batch: Intervals) -> str:
        new = [gap for gap in batch.gaps if (gap["from"], gap["reason"]) not in self._gaps_shown]
        self._gaps_shown.update((gap["from"], gap["reason"]) for gap in new)
        return super().text(batch) + "".join(f"# {line}\n" for line in gap_lines(new))

    def _begin(self, about: About) -> str:
        units = (f" ({event['unit']})" * bool(event["unit"]) for event in about.events)
        names = [text.printable(name + unit) for name, unit in zip(about.names, units, strict=True)]
        headings = ["time", "seconds", *([self._places.kind] if self._places else []), *names]
        headings += map(_heading, about.formulas)
        self._derived = len(about.formulas)
        unchanged = self._about and (self._headings, self._about.scope) == (headings, about.scope)
        super()._begin(about)
        if unchanged:
            return ""
        self._headings = headings
        # Columns grow when they must, so only clocks begin wide.
        least = (max(len(name), 13 if name.endswith("(ns)") else 7) for name in headings[2:])
        self._widths = [len(self._time(0)), 7, *least]
        self._resize([])
        name = text.printable(f"{about.owner}/{about.name}: ") * (not about.attached)
        return f"# {name}{text.scope_text(about)}\n"

    def _make_template(self, about: About) -> Callable[[tuple[int, ...]], str] | None:
        last, derive = 4 + len(about.events), about.formulas and _deriver(about)

        def row_text(row: tuple[int, ...]) -> str:
            when = self._time(row[0])
            cells = (*row[4:last], *map(text.number, derive(row))) if derive else row[4:last]
            line = self._plain.format(when, row[1] / 10**9, *cells)
            if len(line) == self._length and self._rows % _HEADING_EVERY:
                self._rows += 1
                return line
            return self._line([when, *line[self._widths[0] :].split()])

        return None if self._places else row_text

    def _general(self, snapshot: Snapshot) -> str:
        start = [
            self._time(round(snapshot.time * 1e9)),
            f"{snapshot.seconds:.{self._digits or 3}f}",
        ]
        counts: list[Count | Metric] = [*snapshot.counts, *snapshot.metrics]
        lines = list(self._explain(snapshot))
        if self._places:
            values: list[Mapping[str, Number]] = list(map(self._places.values, snapshot.counts))
            values += [self._places.derived(metric, snapshot) for metric in snapshot.metrics]
            for name in self._places.names(snapshot.about):
                cells = [
                    text.marked(c, own.get(name)) for c, own in zip(counts, values, strict=True)
                ]
                lines.append(self._line([*start, self._places.label(name), *cells]))
            start.append("total")
        cells = [
            f"{text.marked(count, count.value)} {text.margin(count)}".rstrip() for count in counts
        ]
        return "".join([*lines, self._line([*start, *cells])])

    def _explain(self, snapshot: Snapshot) -> Iterator[str]:
        """Each mark, the first time that it appears."""
        for count in snapshot.counts:
            if count.state != "exact" and count.state not in self._legend:
                self._legend.add(count.state)
                yield {
                    "estimated": "# ~ is an estimate, with its 95% interval\n",
                    "partial": "# > is a count with a gap in it\n",
                    "not-counted": f"# - is not counted: {text.printable(count.reason or '')}\n",
                }[count.state]
        if "*" not in self._legend and any(m.state == "partial" for m in snapshot.metrics):
            self._legend.add("*")
            yield "# * is a metric of the time outside the gap\n"

    def _line(self, cells: list[str]) -> str:
        grown = any(len(cell) > width for cell, width in zip(cells, self._widths, strict=True))
        heading = not self._rows or (self._paged and (grown or not self._rows % _HEADING_EVERY))
        if grown:
            self._resize(cells)
        self._rows += 1
        return "".join(map(self._aligned, [self._headings] * heading + [cells]))

    def _aligned(self, cells: list[str]) -> str:
        return "  ".join(map(str.rjust, cells, self._widths)) + "\n"

    def _resize(self, cells: list[str]) -> None:
        for index, cell in enumerate(cells):
            self._widths[index] = max(self._widths[index], len(cell))
        self._rows *= bool(cells)
        times = [f"{{:>{self._widths[0]}}}", f"{{:{self._widths[1]}.{self._digits or 3}f}}"]
        first = len(self._widths) - self._derived
        counts = [f"{{:{width},}}" for width in self._widths[2:first]]
        metrics = [f"{{:>{width}}}" for width in self._widths[first:]]
        self._plain = "  ".join(times + counts + metrics) + "\n"
        self._length = len(self._aligned([""] * len(self._widths)))

    def _time(self, nanoseconds: int) -> str:
        second, rest = divmod(nanoseconds, 10**9)
        if second != self._second[0] or not self._second[1]:
            self._second = (second, format_time(second, 0)[self._skip :])
        return f"{self._second[1]}.{rest:09}"[
            : len(self._second[1]) + self._digits + bool(self._digits)
        ]


def writer(
    format: str | None, places: Places | None, interval: float, *, dated: bool = False, paged: bool
) -> Writer:
    if format in ("json", "csv"):
        return JsonWriter(places) if format == "json" else CsvWriter(places)
    return TableWriter(places, interval, dated=dated, paged=paged)
