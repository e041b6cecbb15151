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
# A program in the making, in which an input is still its spec, in a tuple of one.
Terms = tuple[float | str | tuple[str], ...]
OPERATORS = ("+", "-", "*", "/", "min", "max")
# Only the vendors' metrics have these.
# `a b ratio` is a / b, or 0 if b is 0. `a c b if` is a if c, else b.
CONDITIONALS = ("<", ">", "ratio", "if")
VENDOR_SET = "@vendor."
SECONDS = "seconds"


def inputs_of(program: Iterable[Token]) -> list[int]:
    return list(dict.fromkeys(token for token in program if isinstance(token, int)))


def fold(
    program: Iterable[Token],
    leaf: Callable[[Any], T],
    operators: Mapping[str, Callable[..., T]],
) -> T:
    stack: list[T] = []
    for token in program:
        if isinstance(token, str) and token in operators:
            count = 3 if token == "if" else 2
            stack[-count:] = [operators[token](*stack[-count:])]
        else:
            stack.append(leaf(token))
    return stack[0]


def select(about: dict[str, Any], events: Sequence[int]) -> dict[str, Any]:
    """A description with only these events, and the metrics that need no others."""
    places = {event: place for place, event in enumerate(events)}
    selected = about | {"events": [about["events"][index] for index in events]}
    for key in about.keys() & {"metrics", "vendor_metrics"}:
        selected[key] = [
            item | {"program": [places[t] if isinstance(t, int) else t for t in item["program"]]}
            for item in about[key]
            if places.keys() >= set(inputs_of(item["program"]))
        ]
    return selected
