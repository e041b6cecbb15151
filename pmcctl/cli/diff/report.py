"""A comparison as a table, as JSON and as CSV."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, fields
from typing import Any

from pmcctl import text
from pmcctl.cli.diff.compare import Row, Summary
from pmcctl.cli.diff.sides import Side

_SUMMARY = [field.name for field in fields(Summary)]
_JUDGEMENT = ["difference", "percent", "margin", "verdict", "reason"]


def as_dict(a: Side, b: Side, rows: Sequence[Row]) -> dict[str, Any]:
    sides = {
        letter: {"source": side.source, "what": side.what, "scope": side.scope, "runs": side.runs}
        for letter, side in (("a", a), ("b", b))
    }
    return sides | {"rows": list(map(asdict, rows))}


def csv_rows(rows: Sequence[Row]) -> Iterator[list[object]]:
    sides = [f"{letter}_{name}" for letter in "ab" for name in _SUMMARY]
    yield ["kind", "name", "unit", *sides, *_JUDGEMENT]
    for row in rows:
        a, b = (astuple(side) if side else [None] * len(_SUMMARY) for side in (row.a, row.b))
        yield [row.kind, row.name, row.unit, *a, *b, *(getattr(row, n) for n in _JUDGEMENT)]


def lines(a: Side, b: Side, rows: Sequence[Row]) -> Iterator[str]:
    for letter, side in (("A", a), ("B", b)):
        runs = f"mean of {side.runs} runs" if side.runs > 1 else "1 run"
        yield text.printable(f"{letter}: {side.source}: {side.what} ({runs})")
    yield ""
    notes = list(dict.fromkeys(row.reason for row in rows if row.reason))
    cells = [
        [
            row.name,
            *_side_cells(row, row.a),
            *_side_cells(row, row.b),
            row.unit,
            *_change_cells(row),
            f"none [{notes.index(row.reason) + 1}]" if row.reason else str(row.verdict),
        ]
        for row in rows
    ]
    header = ["", "A", "stddev", "B", "stddev", "unit", "change", "noise", "verdict"]
    yield from text.table(header, cells, "<>>>><>><")
    if notes:
        yield ""
    for number, note in enumerate(notes, 1):
        yield from text.wrapped(f"[{number}] {note}")


def _side_cells(row: Row, side: Summary | None) -> list[str]:
    if side is None or side.value is None:
        return ["-" if side else "", ""]
    value = round(side.value) if row.kind != "metric" and side.value >= 1000 else side.value
    shown = f"{side.value:.6f}" if row.kind == "time" else text.number(value)
    spread = f"{100 * side.stddev / abs(side.value):.2f}%" if side.value and side.stddev else ""
    return [text.mark(side.state, metric=row.kind == "metric") + shown, spread]


def _change_cells(row: Row) -> list[str]:
    """In percent of A, unless that is zero."""
    if row.difference is None:
        return ["", ""]
    if row.percent is None or not (row.a and row.a.value):
        noise = "" if row.margin is None else f"±{text.number(row.margin)}"
        return ["+" * (row.difference > 0) + text.number(row.difference), noise]
    noise = "" if row.margin is None else f"±{100 * row.margin / abs(row.a.value):,.2f}%"
    return [f"{row.percent:+,.2f}%", noise]
