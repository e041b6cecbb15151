"""The SQLite file: its format version, its transactions and the space it takes."""

from __future__ import annotations

import os
import sqlite3
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgpack

from pmcd.errors import Error

FILE_NAME = "history.db"
VERSION = 1
APPLICATION = int.from_bytes(b"pmcd")
PAGE = 512  # every table and every commit costs whole pages, and most stores are small

# docs/storage.md explains the columns. SQLite keeps this text, so it is terse.
SCHEMA = """
CREATE TABLE documents(owner,name,data,PRIMARY KEY(owner,name))WITHOUT ROWID;
CREATE TABLE series(id INTEGER PRIMARY KEY AUTOINCREMENT,owner,name,state,run,rows,bytes,\
total,data);
CREATE TABLE tails(series,run,first,last,start,stop,rows,data);
CREATE TABLE chunks(series,run,tier,last,first,start,stop,open,bytes,blob,\
PRIMARY KEY(series,run,tier,last))WITHOUT ROWID;
CREATE TABLE blobs(id INTEGER PRIMARY KEY,data);
CREATE TABLE gaps(series,start,reason,stop,PRIMARY KEY(series,start,reason))WITHOUT ROWID;
"""
_HEADER = struct.Struct(">16s44xI")  # SQLite's magic and user_version
_IDLE_READERS = 2
_VACUUM_PAGES = 1024


class Damaged(Exception):
    """Stored bytes are not those that were written."""


def checked(data: bytes, seed: int = 0) -> bytes:
    return zlib.crc32(data, seed).to_bytes(4, "little") + data


def verified(stored: object, seed: int = 0) -> bytes:
    if not isinstance(stored, bytes) or len(stored) <= 4 or checked(stored[4:], seed) != stored:
        raise Damaged
    return stored[4:]


def pack(value: object) -> bytes:
    return checked(msgpack.packb(value, unicode_errors="surrogateescape"))


def unpack(stored: object) -> Any:
    return msgpack.unpackb(verified(stored), strict_map_key=False, unicode_errors="surrogateescape")


def is_corruption(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT


class Database:
    """One connection that writes, for one thread at a time, and a pool of those that read."""

    def __init__(self, folder: Path) -> None:
        self.path = folder.absolute() / FILE_NAME
        self._log = f"{self.path}-wal"
        self._idle: list[sqlite3.Connection] = []
        self._lock = threading.Lock()
        self._closed = False
        try:
            self._check_header()
            self.writer = self._connect(wait=1)
            try:
                self._prepare()
            except BaseException:
                self.writer.close()
                raise
        except (OSError, sqlite3.Error) as error:
            raise self.failure("opened", error) from error

    def failure(self, action: str, error: OSError | sqlite3.Error) -> Error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
            cause = "another process has it open; stop that one, or use another --state-dir"
        elif is_corruption(error):
            cause = f"{cause}; move it away to begin an empty store"
        return Error(f"{self.path} cannot be {action}: {cause}")

    def damage(self, what: str) -> Error:
        return Error(f"{self.path}: {what} is damaged")

    def _check_header(self) -> None:
        """Looks before SQLite does, which would replay a log into a file that is not ours."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
            header = file.read(_HEADER.size)
        if header:
            magic, version = _HEADER.unpack(header.ljust(_HEADER.size))
            if magic != b"SQLite format 3\0" or len(header) < _HEADER.size:
                raise self._foreign()
            self._check_version(version)

    def _foreign(self) -> Error:
        return Error(f"{self.path} is not a pmcd database; move it away to begin an empty store")

    def _check_version(self, version: int) -> None:
        if version > VERSION:
            raise Error(
                f"{self.path} has format version {version}, and this pmcd reads up to {VERSION}; "
                "upgrade pmcd, or use another --state-dir"
            )

    def _connect(self, wait: float) -> sqlite3.Connection:
        # unix-excl keeps other processes out, and the log's index in memory instead of a file.
        uri = f"{self.path.as_uri()}?vfs=unix-excl&mode=rw"
        return sqlite3.connect(uri, wait, isolation_level=None, check_same_thread=False, uri=True)

    def _prepare(self) -> None:
        self._check_version(version := self._pragma("user_version"))
        if not version and not self.writer.execute("SELECT 1 FROM sqlite_master").fetchall():
            self.writer.executescript(
                f"PRAGMA page_size={PAGE}; PRAGMA auto_vacuum=INCREMENTAL; BEGIN; {SCHEMA}"
                f"PRAGMA application_id={APPLICATION}; PRAGMA user_version={VERSION}; COMMIT"
            )
        if self._pragma("application_id") != APPLICATION:
            raise self._foreign()
        self.writer.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA secure_delete=FAST;"
            "PRAGMA cache_size=-512; PRAGMA temp_store=MEMORY; PRAGMA busy_timeout=0;"
            "PRAGMA wal_autocheckpoint=8192; PRAGMA journal_size_limit=0"
        )

    def _pragma(self, name: str) -> int:
        value: int = self.writer.execute(f"PRAGMA {name}").fetchall()[0][0]
        return value

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
        self.writer.close()

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        writer = self.writer
        try:
            if durable:
                writer.execute("PRAGMA synchronous=FULL")
            try:
                writer.execute("BEGIN")
                yield writer
                writer.execute("COMMIT")
            finally:
                if writer.in_transaction:
                    writer.execute("ROLLBACK")
                if durable:
                    writer.execute("PRAGMA synchronous=NORMAL")
        except sqlite3.Error as error:
            raise self.failure("written", error) from error

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One snapshot. The log cannot be emptied while it lasts, so never wait inside it."""
        with self._lock:
            if self._closed:
                raise Error(f"{self.path} is closed")
            reader = self._idle.pop() if self._idle else None
        try:
            if reader is None:
                reader = self._connect(wait=10)
                reader.executescript("PRAGMA cache_size=-64; PRAGMA temp_store=MEMORY")
            reader.execute("BEGIN")
            yield reader
        except sqlite3.Error as error:
            raise self.failure("read", error) from error
        finally:
            if reader is not None:
                self._release(reader)

    def _release(self, reader: sqlite3.Connection) -> None:
        with suppress(sqlite3.Error):
            reader.rollback()
        with self._lock:
            if self._closed or reader.in_transaction or len(self._idle) >= _IDLE_READERS:
                reader.close()
            else:
                self._idle.append(reader)

    def used_bytes(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * PAGE

    def shrink(self) -> bool:
        """Gives some free pages back to the file system. True if more are left.

        SQLite searches the whole free list for each page, so this must follow deletions closely.
        """
        free = self._pragma("freelist_count")
        if free < min(self._pragma("page_count") / 64, _VACUUM_PAGES):
            return False  # the next rows will take them
        try:
            self.writer.executescript(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")
        except sqlite3.DatabaseError as error:
            if not is_corruption(error):
                raise
            return False  # a damaged page cannot be moved, but the free ones are still reused
        return free > _VACUUM_PAGES

    def log_is_long(self) -> bool:
        """Emptying the log costs three syncs, so it may grow with the store."""
        try:
            size = os.stat(self._log).st_size
        except FileNotFoundError:
            return False
        return size > 16 * PAGE and size > os.stat(self.path).st_size // 16

    def empty_log(self) -> None:
        """Does what it can without waiting for readers."""
        self._pragma("wal_checkpoint(TRUNCATE)")
