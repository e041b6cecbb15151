"""The store's interface. Every call blocks."""

from __future__ import annotations

from pathlib import Path

from pmcd.history.database import Database, pack, unpack
from pmcd.history.model import Batch, Document, Piece, Retention, Series, StoredSeries

__all__ = ["Batch", "Piece", "Retention", "Series", "Store", "StoredSeries"]


class Store:
    def __init__(self, state_dir: Path, retention: Retention) -> None:
        self.retention = retention
        self._database = Database(state_dir)

    def close(self) -> None:
        self._database.close()

    def saved(self) -> list[Document]:
        with self._database.reading() as db:
            return [unpack(data) for (data,) in db.execute("SELECT data FROM documents")]

    def write(self, batch: Batch) -> None:
        with self._database.writing(durable=batch.durable) as db:
            db.executemany("DELETE FROM documents WHERE owner=? AND name=?", batch.delete)
            for key, document in batch.save.items():
                db.execute("REPLACE INTO documents VALUES(?,?,?)", (*key, pack(document)))
