"""Readings, and how far each number in them can be trusted."""

from __future__ import annotations

import math
import struct
import time

from pmcd.protocol.table import HEADER, IRREGULAR, SUM, TOO_LARGE, Sum, Table, split, table_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from pmcctl.metrics import Formula, Metric
    from pmcd.protocol.frames import Message

Gap = dict[str, "Any"]
Number = int | float

# The estimator's bias over long spans, as a share of what it filled in.
_BIAS = 0.01
_NO_TIME = "it got no time on the PMU in this span; `pmcctl status` shows what holds the counters"
_SOME_CPUS = "on some CPUs it has had no time on the PMU yet"
_ONE_KIND = "it counts only while the task is on one kind of core ({}) and has a counter there"
_UNEXPLAINED = "it was off the PMU for a time that cannot be estimated"


class About:
    """What a measurement counts, and where."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.id: int = fields["id"]
        self.name: str = fields["name"]
        self.owner: str = fields["owner"]
        self.scope: dict[str, Any] = fields["scope"]
        self.cpus: list[int] = fields["cpus"]
        self.events: list[dict[str, Any]] = fields["events"]
        self.attached: bool = fields["attached"]
        self.fresh: bool = fields["fresh"]  # otherwise, whole-machine totals at public ticks
        self.names: list[str] = [event["event"] for event in self.events]
        self.levels = [index for index, event in enumerate(self.events) if event["level"]]
        self.table_size = table_size(len(self.events), len(self.cpus))
        # Whether a regular table's values can be shown as they stand.
        self.plain = all(event["scale"] == 1 and not event["reason"] for event in self.events)
        self.sums_format = f"Q{SUM.size - 8}x" * len(self.events)  # picks out the values
        self.formulas: list[Formula] = []
        if formulas := [*fields.get("vendor_metrics", ()), *fields.get("metrics", ())]:
            from pmcctl import metrics

            self.formulas = list(map(metrics.Formula, formulas))

    def select(self, events: Sequence[int]) -> About:
        from pmcd.metrics.program import select

        return About(select(self.fields, events))


class Count:
    """One event over one span. `state` is exact, estimated, partial or not-counted.

    `error` is the half width of the 95% interval, and `coverage` the share of the time on the PMU.
    """

    __slots__ = ("coverage", "error", "event", "per_cpu", "raw", "reason", "state", "unit", "value")

    def __init__(
        self, about: About, index: int, total: Sum, per_cpu: Sequence[int], gaps: Sequence[Gap]
    ) -> None:
        event = about.events[index]
        scale, whole = event["scale"], total.running + total.off + total.lost
        estimated = bool(total.off or total.spread or total.value != total.raw)

        def scaled(number: int) -> Number:
            return number if scale == 1 else float(number * scale)

        self.event: str = event["event"]
        self.unit: str = event["unit"]
        self.value: Number | None = scaled(total.value)
        self.raw: int | None = total.raw if about.fresh or not estimated else None
        self.coverage: float = total.running / whole if whole else 1.0
        filled = total.value - total.raw if about.fresh else total.value * (1 - self.coverage)
        error = math.hypot(math.sqrt(max(total.spread, 0)), _BIAS * filled) if estimated else 0
        self.error: Number | None = scaled(math.ceil(error))
        self.state = "estimated" if estimated else "exact"
        self.reason: str | None = None
        self.per_cpu: dict[int, Number] | None = None
        if total.lost or total.unseen:
            reasons = [gap["reason"] for gap in gaps]
            if "only_on" in event:
                reasons.append(_ONE_KIND.format(event["only_on"]))
            self.state = "partial"
            lost = "; ".join(dict.fromkeys(reasons)) or _UNEXPLAINED
            self.reason = lost if total.lost else _SOME_CPUS
        if event["reason"] or (whole and not total.running and not total.raw):
            self.reason = event["reason"] or (self.reason if total.lost else _NO_TIME)
            self.state, self.coverage = "not-counted", 0.0
            self.value = self.raw = self.error = None
        elif about.cpus:
            pairs = zip(about.cpus, per_cpu, strict=True)
            self.per_cpu = {cpu: scaled(value) for cpu, value in pairs if value < TOO_LARGE}

    def __repr__(self) -> str:
        return f"<Count {self.event} {self.value} {self.state}>"

    def as_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "event": self.event,
            "value": self.value,
            "raw": self.raw,
            "unit": self.unit,
            "state": self.state,
            "coverage": self.coverage,
            "error": self.error,
        }
        if self.raw is None and self.value is not None:
            del fields["raw"]
        if self.reason:
            fields["reason"] = self.reason
        if self.per_cpu is not None:
            fields["per_cpu"] = {str(cpu): value for cpu, value in self.per_cpu.items()}
        return fields


class Values(dict[str, "Number | None"]):
    """Values by event, as shown or as typed. None is an event that was not counted."""

    __slots__ = ("about",)
    about: About

    def __missing__(self, key: str) -> Number | None:
        return self[self.about.names[index_of(self.about, key)]]


def index_of(about: About, spec: str) -> int:
    wanted = spec.strip().lower()
    for field in ("event", "spec"):
        for index, event in enumerate(about.events):
            if event[field].lower() == wanted:
                return index
    raise KeyError(f"{spec!r} is not one of {', '.join(about.names)}")


class Snapshot:
    """What a measurement counted over a span. One minus an earlier one is the span between them."""

    __slots__ = (
        "_counts",
        "_metrics",
        "about",
        "data",
        "ended",
        "gaps",
        "running",
        "runs",
        "warning",
    )

    def __init__(self, about: About, data: bytes, gaps: Sequence[Gap] = ()) -> None:
        self.about = about
        self.data = data  # the table, as it came
        self.gaps = gaps
        self.running: bool | None = None  # None for an interval
        self.ended: str | None = None  # why, if it ended by itself
        self.warning: str | None = None
        self.runs: Sequence[Snapshot] = ()  # of `stat -r N --name NAME`; this is the last
        self._counts: list[Count] | None = None
        self._metrics: list[Metric] | None = None if about.formulas else []

    @classmethod
    def of(cls, reply: Message, about: About | None = None) -> Snapshot:
        snapshot = cls(about or About(reply["about"]), reply["table"], reply.get("gaps", ()))
        snapshot.running, snapshot.ended = reply["running"], reply["ended"]
        snapshot.warning = reply.get("warning")
        if reply.get("runs"):
            totals = About(snapshot.about.fields | {"cpus": []})
            snapshot.runs = [cls(totals, table) for table in reply["runs"]]
        return snapshot

    def __repr__(self) -> str:
        return f"<Snapshot {self.name} {self.seconds:.6f} s {self.events}>"

    def __getitem__(self, spec: str) -> Count:
        return self.counts[index_of(self.about, spec)]

    def __sub__(self, earlier: Snapshot) -> Snapshot:
        if not isinstance(earlier, Snapshot):
            return NotImplemented
        if (earlier.about.id, earlier.about.cpus) != (self.about.id, self.about.cpus):
            raise ValueError("the snapshots are of different measurements")
        if earlier.seconds > self.seconds:
            raise ValueError("subtract the earlier snapshot from the later one")
        table = self.table.since(earlier.table, self.about.levels)
        return Snapshot(self.about, table.pack(), gaps_in(table, self.gaps))

    @property
    def name(self) -> str:
        return self.about.name

    @property
    def table(self) -> Table:
        return Table.unpack(self.data, len(self.about.events))

    @property
    def time(self) -> float:
        """Unix seconds at the end of the span."""
        return self._header(0) / 10**9

    @property
    def seconds(self) -> float:
        return self._header(1) / 10**9

    @property
    def cycles(self) -> int:
        """Ticks of the CPU's constant-rate cycle counter. Intervals of a stream have none."""
        return self._header(2)

    @property
    def skipped(self) -> int:
        """Ticks that were missed. Their counts are in this interval, which is that much longer."""
        return self._header(3)

    @property
    def age(self) -> float:
        return max(0.0, time.time() - self.time)

    @property
    def counts(self) -> list[Count]:
        """In the order asked."""
        if self._counts is None:
            table = self.table
            self._counts = [
                Count(self.about, index, total, table.cpus_of(index), self.gaps)
                for index, total in enumerate(table.sums)
            ]
        return self._counts

    @property
    def metrics(self) -> list[Metric]:
        """What follows from the counts, such as IPC."""
        if self._metrics is None:
            from pmcctl.metrics import derive

            sums = self.table.sums
            self._metrics = [derive(formula, self, sums) for formula in self.about.formulas]
        return self._metrics

    @property
    def events(self) -> Values:
        about = self.about
        if about.plain and not self._header(4) & IRREGULAR:
            numbers: Sequence[Number | None] = struct.unpack_from(
                about.sums_format, self.data, HEADER.size
            )
        else:
            numbers = [count.value for count in self.counts]
        values = Values(zip(about.names, numbers, strict=True))
        values.about = about
        return values

    def select(self, events: Sequence[int]) -> Snapshot:
        """Only the events at these places."""
        table = self.table.select(events, per_cpu=True)
        snapshot = Snapshot(self.about.select(events), table.pack(), self.gaps)
        snapshot.running, snapshot.ended = self.running, self.ended
        return snapshot

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        about = self.about
        fields: dict[str, Any] = {"name": about.name, "time": self.time, "seconds": self.seconds}
        if self.running is not None:
            scope = about.scope | ({"cpus": about.cpus} if about.cpus else {})
            fields |= {"owner": about.owner, "scope": scope, "running": self.running}
            if self.ended:
                fields["ended"] = self.ended
            if self.running and not about.fresh:
                fields["age"] = round(self.age, 3)
        if self.skipped:
            fields["skipped"] = self.skipped
        fields |= {"gaps": list(self.gaps), "events": [c.as_dict() for c in self.counts]}
        return fields | {"metrics": [metric.as_dict() for metric in self.metrics]}

    def _header(self, word: int) -> int:
        number: int = HEADER.unpack_from(self.data)[word]
        return number


def gaps_in(table: Table, gaps: Sequence[Gap], start: float | None = None) -> list[Gap]:
    """The parts of the gaps that lie in a table's span, if it lacks anything."""
    if not any(total.lost for total in table.sums):
        return []
    first, last = table.span
    first = first if start is None else start
    return [
        gap | {"from": max(gap["from"], first), "to": min(gap["to"], last)}
        for gap in gaps
        if gap["from"] < last and gap["to"] > first
    ]


class Intervals:
    """Consecutive intervals of one measurement, which become Snapshots only when asked."""

    def __init__(self, about: About, rows: bytes, gaps: Sequence[Gap] = ()) -> None:
        self.about = about
        self.rows = rows
        self.gaps = gaps

    def __len__(self) -> int:
        return len(self.rows) // self.about.table_size

    def __iter__(self) -> Iterator[Snapshot]:
        return map(self.snapshot, split(self.rows, self.about.table_size))

    def snapshot(self, row: bytes) -> Snapshot:
        gaps = self.gaps and gaps_in(Table.unpack(row, len(self.about.events)), self.gaps)
        return Snapshot(self.about, row, gaps)

    def select(self, events: Sequence[int]) -> Intervals:
        if len(events) == len(self.about.events):
            return self
        rows = b"".join(snapshot.select(events).data for snapshot in self)
        return Intervals(self.about.select(events), rows, self.gaps)
