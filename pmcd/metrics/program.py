"""A formula in postfix form. Every reader imports this, so it imports nothing.

An int is the place of an input, a float is itself, and a str is an operator or `seconds`.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any, TypeVar

    T = TypeVar("T")

Token = int | float | str
OPERATORS = ("+", "-", "*", "/", "min", "max")
SECONDS = "seconds"


def inputs_of(program: Iterable[Token]) -> list[int]:
    return list(dict.fromkeys(token for token in program if isinstance(token, int)))


def fold(
    program: Iterable[Token],
    leaf: Callable[[Any], T],
    operators: Mapping[str, Callable[[T, T], T]],
) -> T:
    stack: list[T] = []
    for token in program:
        if isinstance(token, str) and token in operators:
            right = stack.pop()
            stack[-1] = operators[token](stack[-1], right)
        else:
            stack.append(leaf(token))
    return stack[0]


def select(about: dict[str, Any], events: Sequence[int]) -> dict[str, Any]:
    """A description with only these events, and the metrics that need no others."""
    places = {event: place for place, event in enumerate(events)}
    metrics = [
        metric | {"program": [places[t] if isinstance(t, int) else t for t in metric["program"]]}
        for metric in about.get("metrics", ())
        if places.keys() >= set(inputs_of(metric["program"]))
    ]
    return about | {"events": [about["events"][index] for index in events], "metrics": metrics}
