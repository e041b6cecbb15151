"""Values as single characters, and as short text. None of it depends on colour."""

from __future__ import annotations

import math
from collections.abc import Iterable

GAP = "×"  # noqa: RUF001
PARTIAL = "*"
ZERO = "·"
SHADES = "░▒▓█"
BARS = "▁▂▃▄▅▆▇█"


def short(value: float) -> str:
    """Three digits, like 12.3k."""
    value = float(f"{value:.3g}")
    power = min(int(math.log10(abs(value)) // 3), 6) if abs(value) >= 1000 else 0
    return f"{value / 1000**power:.3g}{' kMGTPE'[power].strip()}"


def level(value: float, top: float, levels: int) -> int:
    """Which of so many equal parts of 0 to `top` holds the value."""
    return max(0, min(levels - 1, math.ceil(value / top * levels) - 1)) if top > 0 else 0


def shade(value: float | None, top: float) -> str:
    """A gap, a zero and a small value all look different."""
    return GAP if value is None else SHADES[level(value, top, len(SHADES))] if value else ZERO


def bar(value: float | None, top: float) -> str:
    return GAP if value is None else BARS[level(value, top, len(BARS))] if value else ZERO


def highest(values: Iterable[float | None]) -> float | None:
    """For values that must share a character. A mean would be a number that nobody counted, and
    would hide the one busy CPU."""
    return max((value for value in values if value is not None), default=None)
