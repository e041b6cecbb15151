"""Reads a TOML file key by key, so that every error names the key at fault."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pmcd.errors import Error, UsageError
from pmcd.units import parse_duration, parse_size

T = TypeVar("T")

MAX_BYTES = 1 << 20


class Section:
    """A table whose keys are taken one by one. Any that are left over are errors."""

    def __init__(self, table: dict[str, Any], path: str = "") -> None:
        self._table = table
        self._path = path
        self._known: list[str] = []

    def error(self, key: str, problem: str) -> UsageError:
        return UsageError(f"{self._path}{key}: {problem}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def take(self, key: str, kind: type[T], default: T) -> T:
        self._known.append(key)
        value = self._table.get(key, default)
        if type(value) is not kind:
            raise self.error(key, f"must be {_KINDS[kind]}, not {value!r:.60}")
        return value

    def count(self, key: str, default: int) -> int:
        if (value := self.take(key, int, default)) < 0:
            raise self.error(key, "must not be negative")
        return value

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        return self._chosen(key, self.take(key, str, default), choices)

    def choices(
        self, key: str, choices: Collection[str], default: frozenset[str]
    ) -> frozenset[str]:
        return frozenset(self._chosen(key, v, choices) for v in self.take(key, list, [*default]))

    def words(self, key: str) -> list[str]:
        """A list of texts, or one text."""
        if type(self._table.get(key)) is str:
            return [self.take(key, str, "")]
        words = self.take(key, list, [])
        if not all(type(word) is str for word in words):
            raise self.error(key, "must hold only text in quotes")
        return words

    def parsed(self, key: str, parse: Callable[[str], T], default: T) -> T:
        text = self.take(key, str, "")
        try:
            return parse(text) if key in self._table else default
        except UsageError as error:
            raise self.error(key, str(error)) from None

    def duration(self, key: str, default: float) -> float:
        """In seconds, from text with a unit, "0" or "forever"."""

        def parse(text: str) -> float:
            return (
                math.inf if text.strip().lower() == "forever" else parse_duration(text, bare=None)
            )

        return self.parsed(key, parse, default)

    def size(self, key: str, default: int) -> int:
        return self.parsed(key, parse_size, default)

    @contextmanager
    def section(self, key: str) -> Iterator[Section]:
        inner = Section(self.take(key, dict, {}), f"{self._path}{key}.")
        yield inner
        inner.finish()

    def finish(self) -> None:
        for key in self._table.keys() - self._known:
            import difflib

            near = difflib.get_close_matches(key.lower(), self._known, 1)
            hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(self._known)}"
            raise self.error(repr(key)[1:-1], f"unknown key; {hint}")

    def _chosen(self, key: str, value: object, choices: Collection[str]) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise self.error(key, f"{value!r:.60} is not one of {', '.join(choices)}")
        return word


_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    str: "text in quotes",
    list: "a list in brackets",
    dict: "a table",
}


def read_toml(path: Path) -> Section:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise Error(f"it is larger than {MAX_BYTES:,} bytes")
        return Section(tomllib.loads(text))
    except OSError as error:
        raise Error(f"it cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise Error("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not valid TOML: {error}") from None
