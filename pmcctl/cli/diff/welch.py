"""Welch's test, as the 95% interval of a difference between two means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import variance

_STEPS = 64


def margin(first: Sequence[float], second: Sequence[float]) -> float:
    """The interval's half width. Each side needs two values."""
    sides = [(_variance(values) / len(values), len(values) - 1) for values in (first, second)]
    total = sum(part for part, _ in sides)
    if not total:
        return 0.0
    return critical_t(1 / sum((part / total) ** 2 / free for part, free in sides)) * math.sqrt(
        total
    )


def _variance(values: Sequence[float]) -> float:
    """A few whole numbers can be equal by chance, so theirs is at least that of rounding."""
    return max(variance(values), all(isinstance(value, int) for value in values) / 12)


def critical_t(freedom: float) -> float:
    """Student's two-sided 95% point, by Newton's method on the integral of the density."""
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.pi**0.5
    # With t = sqrt(freedom) * tan(angle), the density is scale * cos(angle) ** (freedom - 1).
    angle = math.atan(1.9 / freedom**0.5)
    for _ in range(8):
        heights = [math.cos(angle * n / _STEPS) ** (freedom - 1) for n in range(_STEPS + 1)]
        simpson = heights[0] + 4 * sum(heights[1::2]) + 2 * sum(heights[2:-1:2]) + heights[-1]
        angle += (0.475 / scale - simpson * angle / _STEPS / 3) / heights[-1]
    return math.sqrt(freedom) * math.tan(angle)
