import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from pmcd.errors import Error
from pmcd.history.database import PAGE
from pmcd.history.store import Batch, Store
from tests.history.support import (
    DAY,
    EPOCH,
    FOREVER,
    HOUR,
    SECOND,
    added,
    ask,
    assert_same,
    expected,
    gaps_of,
    make_rows,
    make_series,
    middle,
    packed,
    record,
    settle,
    tables_of,
)

WRITER = [sys.executable, "-m", "tests.history.writer"]
ROOT = Path(__file__).parents[2]


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "history.db", isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def closed_store(folder, count=1500):
    series = make_series(10 * SECOND)
    rows = make_rows(Random(1), series, count + 500, odd=0)
    with closing(Store(folder, FOREVER)) as store:
        record(store, store.begin(series), rows[:count])
    return series, rows[:count], rows[count:]


def outside(gaps, rows):
    return [row for row in rows if not any(a < middle(row) / SECOND < b for a, b, _ in gaps)]


def test_documents_outlive_the_store_in_private_files(tmp_path):
    with closing(Store(tmp_path / "new?", FOREVER)) as store:
        store.write(Batch(save={(-1, "a"): {"n": 1}, (5, "a"): {"n": b"\0", "by": {3: 4}}}))
        store.write(Batch(delete=[(-1, "a")], durable=True))
        assert {path.stat().st_mode & 0o777 for path in (tmp_path / "new?").iterdir()} == {0o600}
    with closing(Store(tmp_path / "new?", FOREVER)) as store:
        assert list(store.saved().values()) == [{"n": b"\0", "by": {3: 4}}]


def test_a_write_that_fails_changes_nothing(store):
    series = make_series()
    series_id, rows = store.begin(series), make_rows(Random(1), series, 5)
    with pytest.raises(KeyError):
        store.write(Batch({(1, "a"): {}}, rows={series_id: packed(rows)}, gaps={series_id: [{}]}))
    assert (store.saved(), store.recorded(series_id)) == ({}, None)
    record(store, series_id, rows)
    assert_same(ask(store, series_id, series), rows)


@pytest.mark.parametrize("kind", ["newer", "text", "foreign"])
def test_a_file_that_is_not_ours_is_refused_untouched(tmp_path, kind):
    if kind == "newer":
        Store(tmp_path, FOREVER).close()
        sql(tmp_path, "PRAGMA user_version=2")
    elif kind == "text":
        (tmp_path / "history.db").write_text("notes\n" * 99)
    else:
        sql(tmp_path, "CREATE TABLE recipes(name)")
    before = contents(tmp_path)
    with pytest.raises(Error, match="format version 2" if kind == "newer" else "not a pmcd"):
        Store(tmp_path, FOREVER)
    assert contents(tmp_path) == before


def test_a_second_process_is_refused(store, tmp_path):
    other = subprocess.run(
        [*WRITER, "forever", tmp_path], cwd=ROOT, capture_output=True, timeout=60
    )
    assert b"another process has it open" in other.stderr


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("tier", [0, 2, 3])
@pytest.mark.parametrize("order", ["last LIMIT 1", "last DESC LIMIT 1"])
def test_a_damaged_chunk_costs_only_itself(tmp_path, tier, order):
    series, rows, later = closed_store(tmp_path)
    [(blob,)] = sql(tmp_path, f"SELECT blob FROM chunks WHERE tier={tier} ORDER BY {order}")
    sql(
        tmp_path,
        f"UPDATE blobs SET data=CAST(x'00'||substr(data,2)||x'00' AS BLOB) WHERE id={blob}",
    )
    with closing(Store(tmp_path, FOREVER)) as store:
        record(store, 1, later, 5)
        rows += later
        for step in (None, HOUR):
            pieces = list(store.query([1], None, None, step))
            gaps = gaps_of(pieces)
            assert len(gaps) <= (tier == 0)
            assert all("damaged" in reason for *_, reason in gaps)
            assert len(outside(gaps, rows)) >= len(rows) - 24
            assert_same(tables_of(pieces, series), expected(outside(gaps, rows), series, step=step))
        store.retention = replace(FOREVER, full_age=0, second_age=0, minute_age=0)
        settle(store, EPOCH + DAY)
        pieces = list(store.query([1], None, None, None, total=True))
        wanted = expected(outside(gaps_of(pieces), rows), series, total=True)
        assert_same(tables_of(pieces, series), wanted)
        assert_same([store.recorded(1)], [added(rows, series)])


def test_a_damaged_tail_is_a_gap_before_and_after_packing(store, tmp_path):
    series = make_series()
    series_id, rows = store.begin(series), make_rows(Random(1), series, 30, odd=0)
    record(store, series_id, rows, 10)
    copy = shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("copy"))
    sql(copy, "UPDATE tails SET data=x'0102030405' WHERE rowid=2")
    with closing(Store(copy, FOREVER)) as damaged:
        for _ in range(2):
            pieces = list(damaged.query([series_id], None, None, HOUR))
            [gap] = gaps_of(pieces)
            assert gap[:2] == (rows[9].end / SECOND, rows[19].end / SECOND)
            assert_same(tables_of(pieces, series), [added(rows[:10] + rows[20:], series)])
            settle(damaged)


def test_a_broken_page_chain_costs_one_chunk_and_does_not_stop_retention(tmp_path):
    series, rows, _ = closed_store(tmp_path, 9000)
    [(data,)] = sql(tmp_path, "SELECT data FROM blobs ORDER BY length(data) DESC LIMIT 1")
    file = bytearray((tmp_path / "history.db").read_bytes())
    place = max(file.find(data[start : start + 40]) for start in (-9000, -9100))
    page = place - place % PAGE
    file[page : page + PAGE] = b"\xff" * PAGE
    (tmp_path / "history.db").write_bytes(file)
    with closing(Store(tmp_path, FOREVER)) as store:
        pieces = list(store.query([1], None, None, None))
        assert len(gaps_of(pieces)) == 1
        assert_same(tables_of(pieces, series), outside(gaps_of(pieces), rows))
        store.retention = replace(FOREVER, full_age=0, second_age=0, minute_age=0, hour_age=0)
        settle(store, EPOCH + 9 * DAY)
        assert not ask(store, 1, series)


def test_kills_at_random_moments_lose_nothing_that_was_written(tmp_path):
    random = Random(1)
    for _ in range(12):
        with subprocess.Popen([*WRITER, "forever", tmp_path], cwd=ROOT, stdout=-1) as writer:
            first = writer.stdout.readline()
            time.sleep(random.random() * 0.2)
            writer.kill()
            acknowledged = int((first + writer.stdout.read()).split()[-1])
        with closing(Store(tmp_path, FOREVER)) as store:
            [document], stored = store.saved().values(), store.series()
            assert document["rows"] == sum(each.rows for each in stored) >= acknowledged
            pieces = list(store.query([each.id for each in stored], None, None, None, total=True))
            [total] = tables_of(pieces, stored[0].series)
            assert (total.sums[1].value, gaps_of(pieces)) == (document["value"], [])
            assert (
                sum(store.recorded(each.id).sums[1].value for each in stored) == document["value"]
            )
    assert sql(tmp_path, "PRAGMA integrity_check") == [("ok",)]


def test_a_full_disk(tmp_path):
    mount = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"']
    if os.geteuid() or subprocess.run([*mount, tmp_path, "true"], capture_output=True).returncode:
        pytest.skip("needs root, to mount a small tmpfs in a private namespace")
    subprocess.run([*mount, tmp_path, *WRITER, "full", tmp_path], cwd=ROOT, check=True)


def test_a_damaged_total_is_an_error_and_never_a_low_number(tmp_path):
    series, rows, later = closed_store(tmp_path, 50)
    sql(tmp_path, "UPDATE series SET total=x'0102030405'")
    with closing(Store(tmp_path, FOREVER)) as store:
        record(store, 1, later, 5)
        with pytest.raises(Error, match="total of series 1 is damaged"):
            store.recorded(1)
        assert_same(ask(store, 1, series), rows + later)
