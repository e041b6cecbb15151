"""Runs a program: on numbers for its value, and on ranges for its error."""

from __future__ import annotations

import math

from pmcd.metrics.program import SECONDS, fold

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pmcd.metrics.program import Token

    Function = Callable[[Any, float], float]
    Range = tuple[float, float]

# Closures, as a stream runs each program for every row.
_FUNCTIONS: dict[str, Callable[..., Function]] = {
    "+": lambda a, b: lambda v, s: a(v, s) + b(v, s),
    "-": lambda a, b: lambda v, s: a(v, s) - b(v, s),
    "*": lambda a, b: lambda v, s: a(v, s) * b(v, s),
    "/": lambda a, b: lambda v, s: a(v, s) / b(v, s),
    "min": lambda a, b: lambda v, s: min(a(v, s), b(v, s)),
    "max": lambda a, b: lambda v, s: max(a(v, s), b(v, s)),
    "<": lambda a, b: lambda v, s: a(v, s) < b(v, s),
    ">": lambda a, b: lambda v, s: a(v, s) > b(v, s),
    "ratio": lambda a, b: lambda v, s: a(v, s) / divisor if (divisor := b(v, s)) else 0,
    "if": lambda a, c, b: lambda v, s: a(v, s) if c(v, s) else b(v, s),
}


def evaluator(program: Sequence[Token]) -> Callable[[Any, float], float | None]:
    """A function of the events' values, by place, and the seconds. None is no finite result."""

    def leaf(token: Token) -> Function:
        if isinstance(token, int):
            return lambda values, seconds: values[token]
        if isinstance(token, float):
            return lambda values, seconds: token
        return lambda values, seconds: seconds

    function = fold(program, leaf, _FUNCTIONS)

    def evaluate(values: Any, seconds: float) -> float | None:
        try:
            value = function(values, seconds) + 0.0  # a float, and never -0.0
        except (ZeroDivisionError, OverflowError):
            return None
        return value if math.isfinite(value) else None

    return evaluate


def error_of(
    program: Sequence[Token], ranges: Mapping[int, Range], seconds: float, value: float
) -> float:
    """How far from `value` the result can be. It assumes nothing of how the inputs' errors are
    related, and is infinite if a divisor may be zero."""

    def leaf(token: Any) -> Range:
        if isinstance(token, int):
            return float(ranges[token][0]), float(ranges[token][1])
        return (seconds, seconds) if token == SECONDS else (token, token)

    low, high = fold(program, leaf, _ON_RANGES)
    return max(high - value, value - low, 0.0)


def _times(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]  # 0 times infinity is 0 here
    return min(corners), max(corners)


def _over(a: Range, b: Range) -> Range:
    if b[0] <= 0 <= b[1]:
        return -math.inf, math.inf
    return _times(a, (1 / b[1], 1 / b[0]))


def _either(a: Range, condition: Range, b: Range) -> Range:
    if condition == (0, 0):
        return b
    if condition[0] > 0 or condition[1] < 0:
        return a
    return min(a[0], b[0]), max(a[1], b[1])


_ON_RANGES: dict[str, Callable[..., Range]] = {
    "+": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "-": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "*": _times,
    "/": _over,
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "<": lambda a, b: (float(a[1] < b[0]), float(a[0] < b[1])),
    ">": lambda a, b: (float(a[0] > b[1]), float(a[1] > b[0])),
    "ratio": lambda a, b: b if b == (0, 0) else _over(a, b),
    "if": _either,
}
