"""The writers that test_faults.py runs in processes of their own."""

import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from pmcd.errors import Error
from pmcd.history.store import Batch, Store
from tests.history.support import (
    EPOCH,
    FOREVER,
    SECOND,
    ask,
    assert_same,
    make_rows,
    make_series,
    packed,
    record,
)


def forever(folder):
    """Writes rows with a document that sums them, and prints how many are acknowledged."""
    store, series = Store(folder, replace(FOREVER, full_age=600, second_age=0)), make_series()
    [state] = store.saved().values() or [{"rows": 0, "value": 0, "end": EPOCH}]
    random, series_id = Random(state["rows"]), store.begin(series)
    while True:
        rows = make_rows(random, series, random.randint(1, 30), state["end"], odd=0)
        state["rows"] += len(rows)
        state["value"] += sum(row.sums[1].value for row in rows)
        state["end"] = rows[-1].end
        store.write(Batch({(0, "sum"): state}, rows={series_id: packed(rows)}))
        print(state["rows"], flush=True)
        store.maintain(state["end"] / SECOND)


def full(folder):
    """Fills the small disk that `folder` is on, and empties it again."""
    series = make_series()
    rows = make_rows(Random(1), series, 3000)
    store, filler = Store(folder, FOREVER), folder / "filler"
    series_id = store.begin(series)
    record(store, series_id, rows[:1000])
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    for _ in range(2):
        with pytest.raises(Error, match="disk is full"):
            store.write(
                Batch({(0, "a"): {}}, rows={series_id: packed(rows[1000:2000])}, durable=True)
            )
        with suppress(Error):
            store.maintain(EPOCH / SECOND)
        assert_same(ask(store, series_id, series), rows[:1000])
        assert not store.saved()
        store.close()
        store = Store(folder, FOREVER)
    with pytest.raises(Error, match="disk is full"):
        store.write(Batch(rows={series_id: packed(rows[1000:2000])}))
    filler.unlink()
    with closing(store):
        record(store, series_id, rows[2000:])
        assert_same(ask(store, series_id, series), rows[:1000] + rows[2000:])


if __name__ == "__main__":
    {"forever": forever, "full": full}[sys.argv[1]](Path(sys.argv[2]))
