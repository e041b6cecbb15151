"""The map of the CPUs, in whatever room there is."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from pmcctl.cli.chart.glyphs import GAP, SHADES, ZERO, highest, level, shade, short

_COLOURS = ("blue", "green", "yellow", "red")
_BLOCK = 8  # cells between spaces
_LABELLED = 20  # the width of a CPU with its own bar and number
_BAR = 7


def heat_map(
    cpus: Sequence[int], values: Mapping[int, float], mark: str, width: int, height: int
) -> list[Text]:
    """A CPU without a value was not counted. `mark` goes before every number."""
    top = max(values.values(), default=0)
    if math.ceil(len(cpus) / max(1, width // _LABELLED)) <= height:
        return list(_bars(cpus, values, top, mark, max(1, width // _LABELLED)))
    margin = len(str(cpus[-1])) + 1
    share, cell, across = _grid(len(cpus), width - margin, max(1, height - 1))
    lines = []
    for first in range(0, len(cpus), share * across):
        lines.append(line := Text(f"{cpus[first]:>{margin - 1}}", style="none"))
        for column, start in enumerate(range(first, len(cpus), share)[:across]):
            value = highest(map(values.get, cpus[start : start + share]))
            line.append(" " * (column % _BLOCK == 0))
            line.append(shade(value, top) * cell, _colour(value, top))
    return [*lines, _legend(values, top, mark, share, gaps=len(values) < len(cpus))]


def _grid(count: int, width: int, height: int) -> tuple[int, int, int]:
    """CPUs in a cell, a cell's width, and cells in a line: the roomiest that fits."""
    share = 1
    while True:
        for cell in (2, 1):
            blocks = max(1, width // (_BLOCK * cell + 1))
            across = _BLOCK << blocks.bit_length() - 1
            if count <= share * across * height:
                return share, cell, across
        share *= 2


def _bars(
    cpus: Sequence[int], values: Mapping[int, float], top: float, mark: str, across: int
) -> Iterator[Text]:
    for first in range(0, len(cpus), across):
        line = Text()
        for cpu in cpus[first : first + across]:
            value = values.get(cpu)
            length = level(value, top, _BAR) + 1 if value else 0
            line.append(f"{cpu:>3} ", "dim")
            line.append(SHADES[-1] * length, _colour(value, top))
            line.append((GAP if value is None else ZERO) * (_BAR - length), "dim")
            line.append(
                f" {'-' if value is None else mark + short(value)}".ljust(_LABELLED - _BAR - 4)
            )
        yield line


def _legend(values: Mapping[int, float], top: float, mark: str, share: int, *, gaps: bool) -> Text:
    line = Text(f"{ZERO} 0")
    for index, glyph in enumerate(SHADES if top else ""):
        line.append(f"  {glyph}", _COLOURS[index])
        line.append(f" ≤{short(top * (index + 1) / len(SHADES))}")
    line.append(f"  {GAP} none" * gaps)
    if top:
        line.append(f"  most: CPU {max(values, key=values.__getitem__)}, {mark}{short(top)}")
    return line.append(f"  (highest of each {share})" * (share > 1))


def _colour(value: float | None, top: float) -> str:
    return _COLOURS[level(value, top, len(_COLOURS))] if value else "dim"
