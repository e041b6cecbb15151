"""The newest totals of a running measurement, in a file that costs one write and no wait.

It survives the daemon's death, though not always the machine's: the store is for that.
"""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from pathlib import Path

from pmcd.protocol.table import HEADER


class Checkpoint:
    """Two places take turns, so that a write cut short leaves the one before it."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_CLOEXEC, 0o600)
        self._second = False

    def write(self, table: bytes) -> None:
        record = zlib.crc32(table).to_bytes(4, "big") + table
        self._second = not self._second
        with suppress(OSError):  # the store reports a failing disk
            os.pwrite(self._fd, record, len(record) * self._second)

    def close(self) -> None:
        os.close(self._fd)


def newest(path: Path, saved: bytes, length: int) -> bytes:
    """The later of a checkpoint and the table that the store has."""
    tables = [saved]
    with suppress(OSError):
        data, size = path.read_bytes(), 4 + length
        for record in (data[:size], data[size : 2 * size]):
            if len(record) == size and zlib.crc32(record[4:]).to_bytes(4, "big") == record[:4]:
                tables.append(record[4:])
    return max(tables, key=lambda table: (HEADER.unpack_from(table)[1], len(table)))
