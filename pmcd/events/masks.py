"""pfmon's `--counter-mask`, `--inv-mask` and `--edge-mask`: one value per event, in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pmcd.errors import UsageError
from pmcd.events.spec import MAX_TEXT, Mods, parse_flag, parse_number, quote


class Masks(NamedTuple):
    counter: tuple[int, ...] = ()
    inv: tuple[int, ...] = ()
    edge: tuple[int, ...] = ()

    @classmethod
    def parse(cls, counter_mask: str | None, inv_mask: str | None, edge_mask: str | None) -> Masks:
        return cls(
            _parse_list("--counter-mask", counter_mask, parse_number, "numbers, like 2,1"),
            _parse_list("--inv-mask", inv_mask, parse_flag, "0, 1, y or n, like y,0"),
            _parse_list("--edge-mask", edge_mask, parse_flag, "0, 1, y or n, like y,0"),
        )

    def for_events(self, count: int) -> list[Mods]:
        """The modifiers of each event. A zero, like the end of a list, leaves it as it is."""
        lists = {"--counter-mask": self.counter, "--inv-mask": self.inv, "--edge-mask": self.edge}
        for option, values in lists.items():
            if len(values) > count:
                raise UsageError(
                    f"{option} has {len(values)} values for {count} event{'s' * (count != 1)}; "
                    "give at most one for each event"
                )
        padded = (values + (0,) * (count - len(values)) for values in lists.values())
        return [Mods(c or None, i or None, e or None) for c, i, e in zip(*padded, strict=True)]


def _parse_list(
    option: str, text: str | None, parse: Callable[[str], int | None], wanted: str
) -> tuple[int, ...]:
    if text is None:
        return ()
    if len(text) > MAX_TEXT:
        raise UsageError(f"{option} is longer than {MAX_TEXT} characters")
    items = text.split(",")
    while items and not items[-1].strip():
        items.pop()
    values = []
    for word in (word for item in items for word in item.split() or ["0"]):
        if (value := parse(word)) is None:
            raise UsageError(f"{option} has the value {quote(word)}; it takes {wanted}")
        values.append(value)
    return tuple(values)
