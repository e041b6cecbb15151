"""One side of a comparison: a measurement or a saved result, as values by quantity and run."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pmcctl.snapshot import Snapshot
from pmcctl.text import scope_text
from pmcd.errors import Error, NotFound

MAX_BYTES = 256 << 20
TIMES = ("elapsed", "user", "system", "seconds")
STATES = ("exact", "estimated", "partial", "not-counted")
_SAVING = "save one with `pmcctl stat --json -o FILE COMMAND` or `pmcctl read --json > FILE`"
_FLOWS = ("", "ns", "Joules", "MiB")  # another unit may be a level's, which has no rate
_SPACE = re.compile(r"\s*")

Fields = dict[str, Any]


@dataclass(slots=True)
class Quantity:
    """Over the runs. `values` and `errors` are of those in which it had a value."""

    kind: str  # count, rate, metric or time
    name: str
    unit: str
    values: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    states: set[str] = field(default_factory=set)
    reason: str | None = None

    @property
    def state(self) -> str:
        return max(self.states - {"not-counted"}, key=STATES.index, default="not-counted")


@dataclass(slots=True)
class Side:
    source: str
    scope: Fields
    what: str  # the command or the scope, in words
    bounded: bool  # by a command's run, and not by when someone chose to look
    runs: int
    quantities: list[Quantity]


def load(source: str, read: Callable[[str], Snapshot]) -> Side:
    """A file that holds no JSON, such as the program itself, does not hide a measurement."""
    text = _text_of(source) if os.path.exists(source) and not os.path.isdir(source) else None
    path = source.lower().endswith(".json") or source.startswith(("/", "."))
    if text is not None and (path or text.lstrip().startswith("{")):
        try:
            return _side(source, list(_objects(text)))
        except (ValueError, RecursionError) as error:
            raise Error(f"{source} is not a saved result: {error}; {_SAVING}") from None
    if path:
        raise NotFound(f"there is no file {source}; {_SAVING}")
    try:
        snapshot = read(source)
    except Error as error:
        if text is None:
            raise
        raise type(error)(f"{error}. The file {source} is not JSON; {_SAVING}") from None
    return _side(source, [snapshot.as_dict() | {"runs": [r.as_dict() for r in snapshot.runs]}])


def _text_of(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Error(f"{path} is larger than {MAX_BYTES >> 20} MiB")
    return data.decode(json.detect_encoding(data), "replace")


def _objects(text: str) -> Iterator[Any]:
    """`stat --append` writes several."""
    decoder, place = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, place)) and space.end() < len(text):
        found, place = decoder.raw_decode(text, space.end())
        yield found


def _side(source: str, results: list[Any]) -> Side:
    if not results:
        raise ValueError("it is empty")
    for result in results:
        _items(result, "events", needed=True)
        if "scope" not in result:
            raise ValueError("it has no scope, like the intervals of watch and history")
    first = results[0]
    scope, command = _take(first, "scope", dict), _take(first, "command", list, [])
    if len(results) > 1 and (not command or len({repr(_subject(r)) for r in results}) > 1):
        raise ValueError(f"its {len(results)} results are not runs of one command and its events")
    runs = [run for result in results for run in _items(result, "runs") or [result]]
    try:
        what = scope_text({"scope": scope, "cpus": scope.get("cpus", [])})
    except (KeyError, TypeError, AttributeError):
        raise ValueError("its scope cannot be read") from None
    if command:
        line = " ".join(map(str, command))
        what = line if scope["kind"] == "process" else f"{what}, while running {line}"
    bounded = bool(command) or len(runs) > 1
    return Side(source, scope, what, bounded, len(runs), _quantities(runs))


def _subject(result: Fields) -> tuple[object, ...]:
    scope = _take(result, "scope", dict)
    events = [event.get("event") for event in result["events"]]
    return result.get("command"), events, *map(scope.get, ("kind", "cpus", "path"))


def _quantities(runs: list[Fields]) -> list[Quantity]:
    found: dict[tuple[str, str], Quantity] = {}
    for run in runs:
        seconds = _number(run, "seconds")
        own: dict[tuple[str, str], Fields] = {}  # an event that was asked for twice counts once
        for event in _items(run, "events", needed=True):
            own.setdefault(("count", name := _take(event, "event", str)), event)
            value, unit = _number(event, "value"), _take(event, "unit", str, "")
            if seconds and value is not None and unit in _FLOWS:
                error = (_number(event, "error") or 0) / seconds
                rate = {"value": value / seconds, "error": error, "unit": f"{unit}/s"}
                own.setdefault(("rate", name), event | rate)
        own |= {("metric", _take(item, "name", str)): item for item in _items(run, "metrics")}
        for name in TIMES:
            if _number(run, name) is not None:
                own["time", name] = {"value": run[name], "unit": "s", "state": "exact"}
        for key, item in own.items():
            _add(found.setdefault(key, Quantity(*key, _take(item, "unit", str, ""))), item)
    return list(found.values())


def _add(quantity: Quantity, item: Fields) -> None:
    value, state = _number(item, "value"), _take(item, "state", str)
    if state not in STATES:
        raise ValueError(f"the state of {quantity.name} is {state!r:.40}")
    quantity.states.add(state)
    quantity.reason = quantity.reason or _take(item, "reason", str, "") or None
    if value is not None and state != "not-counted":
        whole = quantity.kind == "count" and quantity.unit in ("", "ns") and value == int(value)
        quantity.values.append(int(value) if whole else value)  # another tool may write 5.0
        quantity.errors.append(_number(item, "error") or 0)


def _take(fields: Fields, key: str, kind: type, default: object = None) -> Any:
    value = default if fields.get(key) is None else fields[key]
    if not isinstance(value, kind):
        raise ValueError(f"its {key!r} is {'missing' if value is None else f'{value!r:.40}'}")
    return value


def _number(fields: Fields, key: str) -> float | None:
    value: float | None = fields.get(key)
    if value is not None and not (type(value) in (int, float) and abs(value) < 1e100):
        raise ValueError(f"its {key!r} is {value!r:.40}, and not a number")
    return value


def _items(fields: object, key: str, *, needed: bool = False) -> list[Fields]:
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    items: list[Fields] = _take(fields, key, list, None if needed else [])
    if not all(isinstance(item, dict) for item in items):
        raise ValueError(f"its {key!r} holds something other than objects")
    return items
