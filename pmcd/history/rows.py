"""Runs of tables in memory, and the C that codes and sums them."""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from pmcd.history.database import Damaged
from pmcd.native._loop import ffi, lib
from pmcd.protocol.table import HEADER, table_size

CHUNK_BYTES = 1 << 20  # of tables
MIN_ROWS, MAX_ROWS = 16, 4096  # in a full chunk

_MARK = 24
_FRAME = struct.Struct("<HI")  # rows, and the length of the compressed tokens
_LONGEST = 2**62
_ENOMEM = -12
_scratch = ffi.new_allocator(should_clear_after_alloc=False)


class Shape:
    def __init__(self, events: int, cpus: int, levels: Sequence[int] = ()) -> None:
        self.events = events
        self.size = table_size(events, cpus)
        self.capacity = min(max(CHUNK_BYTES // self.size, MIN_ROWS), MAX_ROWS)
        self._levels = ffi.new("uint8_t[]", [event in levels for event in range(events)])
        self.native = ffi.new("struct pmc_shape *", (events, cpus, self._levels))


shape_of = lru_cache(maxsize=64)(Shape)


class Grid:
    """Steps begin at each boundary, and every `step` outside them. No step makes all time one."""

    def __init__(self, step: int | None, boundaries: Iterable[int] = ()) -> None:
        self.step = min(step or _LONGEST, _LONGEST)
        edges = sorted({min(max(edge, -_LONGEST), _LONGEST) for edge in boundaries}) or [0]
        self._edges = ffi.new("int64_t[]", edges)
        count = len(edges) if step else 0
        self.native = ffi.new("struct pmc_grid *", (self.step, self._edges, count))


class Rows:
    """Tables, each with the start of its first row and the midpoints of its first and last."""

    __slots__ = ("marks", "shape", "tables")

    def __init__(self, shape: Shape, tables: memoryview, marks: memoryview) -> None:
        self.shape = shape
        self.tables = tables
        self.marks = marks

    @classmethod
    def blank(cls, shape: Shape, count: int) -> Rows:
        tables = ffi.buffer(_scratch("char[]", count * shape.size))
        return cls(shape, memoryview(tables), memoryview(bytearray(count * _MARK)).cast("q"))

    @classmethod
    def recorded(cls, shape: Shape, tables: bytes) -> Iterator[Rows]:
        """Splits tables wherever time fails to advance, and into no more than a chunk holds."""
        count, rest = divmod(len(tables), shape.size)
        if rest:
            raise ValueError(f"{len(tables)} bytes are not tables of {shape.size} each")
        rows = cls(shape, memoryview(tables), memoryview(bytearray(count * _MARK)).cast("q"))
        done = 0
        while done < count:
            ahead = rows[done : done + shape.capacity]
            rising = lib.pmc_rows_mark(shape.native, ahead.native())
            yield ahead[:rising]
            done += rising

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        tables = bytearray().join(part.tables for part in parts)
        marks = bytearray().join(part.marks for part in parts)
        return cls(parts[0].shape, memoryview(tables), memoryview(marks).cast("q"))

    @classmethod
    def decode(cls, shape: Shape, data: bytes) -> Rows:
        """Raises Damaged unless `data` is what `encode` can give."""
        import zstandard

        try:
            count, length = _FRAME.unpack_from(data)
            packed = memoryview(data)[_FRAME.size : _FRAME.size + length]
            size = zstandard.frame_content_size(packed)
            if count > shape.capacity or not 0 < size <= lib.pmc_chunk_bound(shape.native, count):
                raise Damaged
            tokens = zstandard.ZstdDecompressor().decompress(packed)
        except (struct.error, zstandard.ZstdError):
            raise Damaged from None
        bits = memoryview(data)[_FRAME.size + length :]
        parts = (ffi.from_buffer(tokens), ffi.from_buffer(bits), len(tokens), len(bits))
        rows = cls.blank(shape, count)
        code = ffi.new("struct pmc_code *", parts)
        if status := lib.pmc_chunk_decode(shape.native, code, rows.native()):
            raise MemoryError if status == _ENOMEM else Damaged
        return rows

    def encode(self, *, thorough: bool = True) -> bytes:
        import zstandard

        shape, count = self.shape.native, len(self)
        bound = lib.pmc_chunk_bound(shape, count)
        room = _scratch("uint8_t[]", 2 * bound)
        code = ffi.new("struct pmc_code *", (room, room + bound))
        if lib.pmc_chunk_encode(shape, self.native(), thorough, code):
            raise MemoryError
        tokens = zstandard.ZstdCompressor(1).compress(ffi.buffer(room, code.token_bytes))
        return (
            _FRAME.pack(count, len(tokens)) + tokens + bytes(ffi.buffer(code.bits, code.bit_bytes))
        )

    def native(self) -> Any:
        """Valid while this object is."""
        marks = ffi.from_buffer("struct pmc_mark[]", self.marks)
        return ffi.new("struct pmc_rows *", (ffi.from_buffer(self.tables), marks, len(marks)))

    def __len__(self) -> int:
        return len(self.marks) // 3

    def __getitem__(self, part: slice) -> Rows:
        low, high, _ = part.indices(len(self))
        size = self.shape.size
        return Rows(
            self.shape, self.tables[low * size : high * size], self.marks[low * 3 : high * 3]
        )

    @property
    def starts(self) -> memoryview:
        return self.marks[0::3]

    @property
    def firsts(self) -> memoryview:
        return self.marks[1::3]

    @property
    def lasts(self) -> memoryview:
        return self.marks[2::3]

    def end(self, index: int) -> int:
        end: int = HEADER.unpack_from(self.tables, index * self.shape.size)[0]
        return end

    def touching(self, since: int, until: int) -> Rows:
        return self[bisect_left(self.lasts, since) : bisect_left(self.firsts, until)]

    def leading(self, grid: Grid, *, whole: bool) -> int:
        """How many rows at the front lie within one step each, or how many do not."""
        count: int = lib.pmc_rows_leading(self.native(), grid.native, whole)
        return count

    def round(self) -> Rows:
        """Drops, in place, the digits that no reader sees."""
        lib.pmc_rows_round(self.shape.native, self.native())
        return self

    def finish(self) -> Rows:
        """Readies sums for a reader, in place."""
        lib.pmc_rows_finish(self.shape.native, self.native())
        return self

    def without_cpus(self) -> Rows:
        """Spoils these rows."""
        lib.pmc_rows_strip(self.shape.native, self.native())
        bare = shape_of(self.shape.events, 0)
        return Rows(bare, self.tables[: len(self) * bare.size], self.marks).finish()


class Sums:
    """Adds up the consecutive rows of each step. `open` is the last step's sum so far."""

    def __init__(self, shape: Shape, grid: Grid) -> None:
        self.open = Rows.blank(shape, 0)
        self._grid = grid
        self._step = ffi.new("int64_t *")

    def add(self, rows: Rows) -> Rows:
        """Returns the steps that these rows complete."""
        held, source, grid = self.open, rows.native(), self._grid.native
        sums = Rows.blank(rows.shape, len(held) + lib.pmc_rows_steps(source, grid))
        sums.tables[: len(held.tables)] = held.tables
        sums.marks[: len(held.marks)] = held.marks
        target = sums.native()
        target.count = len(held)
        lib.pmc_rows_fold(rows.shape.native, source, grid, self._step, target)
        sums = sums[: target.count]
        self.open = sums[-1:]
        return sums[:-1]


def summed(rows: Rows, step: int | None) -> Rows:
    sums = Sums(rows.shape, Grid(step))
    return Rows.join([sums.add(rows), sums.open])
