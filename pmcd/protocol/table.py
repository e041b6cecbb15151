"""A table: what a measurement's events counted over one span. native/table.c writes them too."""

from __future__ import annotations

import struct
from collections import namedtuple
from operator import add

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

HEADER = struct.Struct("=5Q")  # end, elapsed, cycles, skipped, flags
SUM = struct.Struct("=4Q5d")  # value and raw as low and high words, then the rest of a Sum
ABSENT = 2**64 - 1
TOO_LARGE = ABSENT - 1  # for a CPU's 64 bits; unlike ABSENT, it stays when more is added
IRREGULAR = 1  # some count is not exact, some CPU is absent, or some total needs its high word
HAS_GAP = 2

# One event over all CPUs. Its time was running, off the PMU or lost, in nanoseconds; `unseen` is
# the part of `off` for which there is no estimate yet. `spread` is the square of the error.
Sum = namedtuple("Sum", "value raw running off lost unseen spread")
NOTHING = Sum(0, 0, 0.0, 0.0, 0.0, 0.0, 0.0)


def table_size(events: int, cpus: int) -> int:
    return HEADER.size + events * (SUM.size + 8 * cpus)


def flags_of(table: bytes) -> int:
    flags: int = HEADER.unpack_from(table)[4]
    return flags


def any_flag(tables: bytes, size: int, flag: int) -> bool:
    """Of tables that lie end to end. Flags are nested, so the largest holds them all."""
    return bool(max(memoryview(tables).cast("Q")[HEADER.size // 8 - 1 :: size // 8]) & flag)


def split(tables: bytes, size: int) -> Iterator[bytes]:
    return (tables[start : start + size] for start in range(0, len(tables), size))


class Table:
    """`end` is Unix time and `elapsed` steady time, in nanoseconds. `per_cpu` has all the CPUs of
    the first event, then of the next."""

    __slots__ = ("cycles", "elapsed", "end", "per_cpu", "skipped", "sums")

    def __init__(
        self,
        end: int,
        elapsed: int,
        sums: Sequence[Sum],
        per_cpu: Sequence[int] = (),
        cycles: int = 0,
        skipped: int = 0,
    ) -> None:
        self.end = end
        self.elapsed = elapsed
        self.sums = sums
        self.per_cpu = per_cpu
        self.cycles = cycles
        self.skipped = skipped

    @classmethod
    def unpack(cls, data: bytes, events: int) -> Table:
        end, elapsed, cycles, skipped, _ = HEADER.unpack_from(data)
        middle = HEADER.size + events * SUM.size
        sums = [
            Sum(value + (value_high << 64), raw + (raw_high << 64), *rest)
            for value, value_high, raw, raw_high, *rest in SUM.iter_unpack(
                data[HEADER.size : middle]
            )
        ]
        return cls(end, elapsed, sums, memoryview(data)[middle:].cast("Q"), cycles, skipped)

    @classmethod
    def lost(cls, end: int, elapsed: int, events: int, cpus: int) -> Table:
        """A span that is all gap."""
        sums = [NOTHING._replace(lost=float(elapsed * max(cpus, 1)))] * events
        return cls(end, elapsed, sums, [ABSENT] * (events * cpus))

    def pack(self) -> bytes:
        flags = IRREGULAR * (max(self.per_cpu, default=0) >= TOO_LARGE)
        sums = []
        for value, raw, running, off, lost, unseen, spread in self.sums:
            flags |= IRREGULAR * bool(off or spread or value != raw or value > ABSENT)
            flags |= (IRREGULAR | HAS_GAP) * bool(lost)
            words = (value & ABSENT, value >> 64, raw & ABSENT, raw >> 64)
            sums.append(SUM.pack(*words, running, off, lost, unseen, spread))
        header = HEADER.pack(self.end, self.elapsed, self.cycles, self.skipped, flags)
        return b"".join([header, *sums, struct.pack(f"={len(self.per_cpu)}Q", *self.per_cpu)])

    @property
    def span(self) -> tuple[float, float]:
        """From and to, in Unix seconds."""
        return (self.end - self.elapsed) / 10**9, self.end / 10**9

    def cpus_of(self, event: int) -> Sequence[int]:
        width = len(self.per_cpu) // len(self.sums)
        return self.per_cpu[event * width : (event + 1) * width]

    def select(self, events: Sequence[int], *, per_cpu: bool) -> Table:
        values = [value for event in events for value in self.cpus_of(event)] if per_cpu else ()
        sums = [self.sums[event] for event in events]
        return Table(self.end, self.elapsed, sums, values, self.cycles, self.skipped)

    def then(self, later: Table, levels: Sequence[int] = ()) -> Table:
        """This span and the one after it, as one. The `levels` events are not added up."""
        sums = [Sum._make(map(add, *pair)) for pair in zip(self.sums, later.sums, strict=True)]
        pairs = zip(self.per_cpu, later.per_cpu, strict=True)
        per_cpu = [min(a + b, TOO_LARGE) if a != ABSENT != b else min(a, b) for a, b in pairs]
        for event in levels:
            newest = later.sums[event] if later.sums[event].running else self.sums[event]
            sums[event] = sums[event]._replace(value=newest.value, raw=newest.raw)
            width = len(per_cpu) // len(sums)
            for place, value in enumerate(later.cpus_of(event), event * width):
                per_cpu[place] = self.per_cpu[place] if value == ABSENT else value
        elapsed, cycles = self.elapsed + later.elapsed, self.cycles + later.cycles
        return Table(later.end, elapsed, sums, per_cpu, cycles, self.skipped + later.skipped)

    def since(self, earlier: Table, levels: Sequence[int] = (), *, lossless: bool = False) -> Table:
        """The span between two totals of one measurement.

        An event's first slice brings the estimate for all the time before it. Unless `lossless`,
        the part for the time before `earlier` is left out.
        """
        sums = []
        per_cpu: list[int] = []
        for event, (now, then) in enumerate(zip(self.sums, earlier.sums, strict=True)):
            span = Sum(*(a - b for a, b in zip(now, then, strict=True)))
            values = self.cpus_of(event)
            if event in levels:
                span = span._replace(value=now.value, raw=now.raw)
            else:
                pairs = zip(values, earlier.cpus_of(event), strict=True)
                values = [a if a >= TOO_LARGE or b == ABSENT else a - b for a, b in pairs]
            if span.unseen < 0 and span.value and not lossless:
                value = span.raw + int(
                    (span.value - span.raw) * span.off / (span.off - span.unseen)
                )
                values = [v if v >= TOO_LARGE else v * value // span.value for v in values]
                span = span._replace(value=value)
            sums.append(span._replace(unseen=min(now.unseen, span.off)))
            per_cpu += values
        elapsed, cycles = self.elapsed - earlier.elapsed, max(0, self.cycles - earlier.cycles)
        return Table(self.end, elapsed, sums, per_cpu, cycles)
