"""What goes into the store and what comes out. Times are Unix nanoseconds unless they say not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

SECOND = 10**9
DAY = 86400.0
NEVER = 2**63 - 1
SYSTEM = -1  # the owner of standing measurements

Key = tuple[int, str]  # owner, name
Document = dict[str, Any]
Gap = dict[str, Any]  # "from" and "to" in Unix seconds, and "reason"


@dataclass(frozen=True, slots=True)
class Retention:
    """Ages are in seconds, and may be infinite. A roll-up is kept as long as any finer one."""

    full_age: float = 35 * DAY
    second_age: float = 35 * DAY
    minute_age: float = 180 * DAY
    hour_age: float = 730 * DAY
    total_bytes: int = 2 << 30
    user_bytes: int = 512 << 20  # for each owner but SYSTEM
    free_bytes: int = 512 << 20  # with less free on its disk, the store stops growing


@dataclass(frozen=True, slots=True)
class Series:
    """One unbroken recording of a name. The store keeps `audience` and `description` as given."""

    owner: int
    name: str
    audience: str
    interval_ns: int
    events: int
    cpus: int
    levels: tuple[int, ...]  # the events whose values are not added up
    description: dict[str, Any]
    keep: float | None = None  # seconds; replaces every age of the Retention


@dataclass(frozen=True, slots=True)
class Kept:
    """A span, and the finest resolution that is left of it."""

    resolution_ns: int
    first: int
    last: int


@dataclass(frozen=True, slots=True)
class StoredSeries:
    id: int
    series: Series
    ended: bool
    first: int | None  # the start of the oldest row kept
    last: int | None  # the end of the newest
    rows: int  # ever appended
    bytes: int
    kept: tuple[Kept, ...]  # coarsest, and so oldest, first


@dataclass(slots=True)
class Batch:
    """One transaction. `delete` comes before `save`, and `remove` after everything else."""

    save: dict[Key, Document] = field(default_factory=dict)
    delete: list[Key] = field(default_factory=list)
    rows: dict[int, bytes] = field(default_factory=dict)  # tables, end to end, by series
    gaps: dict[int, list[Gap]] = field(default_factory=dict)  # same from and reason: extended
    ended: list[int] = field(default_factory=list)
    remove: list[Key] = field(default_factory=list)  # every series of these names
    durable: bool = False


@dataclass(frozen=True, slots=True)
class Piece:
    """Part of a query's answer. A gap that reaches into several pieces comes with each.

    `starts` has the time at which each table's first row began. That is before `end - elapsed`
    when a step has a hole in it, so it is the one to compare with a gap.
    """

    series_id: int
    tables: bytes
    gaps: list[Gap]
    starts: Sequence[int]
