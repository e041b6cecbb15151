"""A user's own sets and metrics. They are compiled here, so the daemon parses no user's formula."""

from __future__ import annotations

import os

from pmcd.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pmcd.metrics.model import Definition, EventSet


def own_folder() -> str:
    base = os.environ.get("XDG_CONFIG_HOME", "")
    return os.path.join(
        base if os.path.isabs(base) else os.path.expanduser("~/.config"), "pmc/sets"
    )


def own_sets() -> list[EventSet]:
    if not os.path.isdir(folder := own_folder()):
        return []
    from pathlib import Path

    from pmcd.metrics.folders import read_folder

    return read_folder(Path(folder))


def split_words(words: Sequence[str]) -> tuple[list[str], list[Definition]]:
    """The specs, and the metrics among them: words like `NAME=FORMULA` or `NAME[UNIT]=FORMULA`."""
    specs: list[str] = []
    metrics: dict[str, Definition] = {}
    for word in words:
        head, equals, _ = word.partition("=")
        name = head.partition("[")[0]
        # A spec has = only after a slash or a colon, or in a term that the shell has split off.
        term = bool(specs) and "/" in specs[-1] and specs[-1].endswith(",")
        if not equals or "/" in name or ":" in name or term:
            specs.append(word)
        elif metrics.setdefault((metric := _definition(word)).name, metric) != metric:
            raise UsageError(f"the metric {metric.name} is given two formulas; keep one")
    return specs, list(metrics.values())


def start_fields(words: Sequence[str]) -> dict[str, Any]:
    """The `events`, `sets` and `metrics` of a start request."""
    (specs, metrics), sets = split_words(words), own_sets()
    if not metrics and not sets:
        return {"events": specs}
    from pmcd.metrics.model import pack_metric, pack_set

    return {
        "events": specs,
        "sets": list(map(pack_set, sets)),
        "metrics": list(map(pack_metric, metrics)),
    }


def _definition(word: str) -> Definition:
    from pmcd.metrics.formula import define, parse
    from pmcd.metrics.model import check_unit

    head, _, text = word.partition("=")
    name, _, unit = head.strip().removesuffix("]").partition("[")
    try:
        return define(name.strip(), parse(text, {}), check_unit(unit.strip()))
    except UsageError as error:
        raise UsageError(f"the metric {name.strip()!r:.60}: {error}") from None
