import threading
from dataclasses import replace
from random import Random

import pytest

from pmcd.history.store import Batch
from tests.history.support import (
    DAY,
    EPOCH,
    FOREVER,
    HOUR,
    MINUTE,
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

pytestmark = pytest.mark.usefixtures("small_chunks")
START = EPOCH // SECOND


@pytest.mark.parametrize("seed", range(12))
def test_every_window_and_step_equals_the_plain_sum(store, seed):
    random = Random(seed)
    interval = [SECOND // 5, SECOND, 10 * SECOND, 7 * MINUTE][seed % 4]
    series = make_series(interval, cpus=random.choice([0, 1, 3]), levels=random.choice([(), (2,)]))
    rows = make_rows(random, series, 900)
    for jump in (-HOUR, DAY, -3 * interval) if seed % 3 == 0 else ():
        rows += make_rows(random, series, 200, rows[-1].end + jump)
    series_id = store.begin(series)
    record(store, series_id, rows, random.choice([3, 11, 70]))

    assert_same(ask(store, series_id, series), rows)
    for _ in range(15):
        times = sorted(middle(row) + random.randint(0, 1) for row in random.sample(rows, 5))
        options = {
            "since": random.choice([None, times[0], times[0] // MINUTE * MINUTE]),
            "until": random.choice([None, times[-1], times[-1] // HOUR * HOUR]),
            "step": random.choice([None, SECOND, MINUTE, 90 * SECOND, HOUR, DAY]),
            "total": random.random() < 0.2,
            "boundaries": random.choice([(0,), (-30 * MINUTE,), sorted(set(times[1:4]))]),
        }
        assert_same(ask(store, series_id, series, **options), expected(rows, series, **options))
    total, truth = store.recorded(series_id), added(rows, series)
    assert_same([total], [truth])
    assert [one[:6] for one in total.sums] == [one[:6] for one in truth.sums]
    assert total.cycles == truth.cycles


def test_a_row_that_ends_just_after_a_second_belongs_to_the_one_before(store):
    series = make_series()
    series_id, rows = store.begin(series), make_rows(Random(1), series, 3, EPOCH + 10**6, odd=0)
    record(store, series_id, rows)
    assert_same(ask(store, series_id, series, EPOCH, EPOCH + SECOND), rows[:1])


def test_without_cpus(store):
    series = make_series()
    series_id, rows = store.begin(series), make_rows(Random(1), series, 300)
    record(store, series_id, rows, 7)
    for step in (None, MINUTE):
        found = ask(store, series_id, replace(series, cpus=0), step=step, per_cpu=False)
        wanted = expected(rows, series, step=step)
        assert_same(found, [table.select(range(3), per_cpu=False) for table in wanted])


def test_neighbours_of_one_shape_are_merged(store):
    random, series = Random(1), make_series()
    other = replace(series, description={"shape": "another"})
    ids, parts, start = [], [], EPOCH
    for each in (series, series, other):
        ids.append(store.begin(each))
        parts.append(make_rows(random, each, 100, start, odd=0))
        record(store, ids[-1], parts[-1])
        start = parts[-1][-1].end + 5 * SECOND
    for options in ({"step": MINUTE}, {"step": None, "total": True}, {"step": None}):
        wanted = expected(parts[0] + parts[1], series, **options)
        wanted += expected(parts[2], series, **options)
        assert_same(tables_of(store.query(ids, None, None, **options), series), wanted)
    pieces = list(store.query(ids, None, None, None, total=True))
    assert [piece.series_id for piece in pieces] == ids[1:]
    assert list(pieces[0].starts) == [EPOCH]


@pytest.mark.parametrize("step", [None, MINUTE, DAY])
def test_every_gap_in_the_window_is_delivered(store, step):
    series = make_series()
    series_id = store.begin(series)
    rows = make_rows(Random(1), series, 200, odd=0)
    record(store, series_id, rows + make_rows(Random(2), series, 200, EPOCH + HOUR, odd=0))
    spans = [(START + a, START + b) for a, b in [(-9, -5), (50, 51), (200, 3600), (9000, 9001)]]
    for longer in (-0.5, 0):
        gaps = [{"from": start, "to": end + longer, "reason": "why"} for start, end in spans]
        store.write(Batch(gaps={series_id: gaps}))
    for since, until in [(-99, 9999), (300, 400), (0, 100), (60, 100), (8000, 9999)]:
        pieces = store.query([series_id], EPOCH + since * SECOND, EPOCH + until * SECOND, step)
        wanted = [(a, b, "why") for a, b in spans if a < START + until and b > START + since]
        assert gaps_of(pieces) == wanted


def test_a_stalled_reader_holds_nothing_and_misses_nothing(store, tmp_path):
    series = make_series()
    series_id, rows = store.begin(series), make_rows(Random(1), series, 600)
    record(store, series_id, rows[:90], 6)
    pieces, abandoned = (store.query([series_id], None, None, None) for _ in range(2))
    first = next(pieces)
    next(abandoned)
    record(store, series_id, rows[90:], 6)
    store.write(Batch(ended=[series_id]))
    assert (tmp_path / "history.db-wal").stat().st_size == 0
    closer = threading.Thread(target=abandoned.close)
    closer.start()
    closer.join()
    assert not list(abandoned)
    assert_same(tables_of([first, *pieces], series), rows)


def test_a_reader_overtaken_by_retention_repeats_nothing_and_is_told(store):
    series = make_series()
    series_id, rows = store.begin(series), make_rows(Random(1), series, 9000, odd=0)
    record(store, series_id, rows, 500)
    pieces = store.query([series_id], None, None, None)
    first = next(pieces)
    store.retention = replace(FOREVER, full_age=0, second_age=0, minute_age=0, hour_age=1e9)
    settle(store, EPOCH + DAY)
    pieces = [first, *pieces]
    [(start, end, reason)] = gaps_of(pieces)
    assert "rolled up" in reason
    read = [row for row in rows if not start < row.end / SECOND - 0.6 < end - 0.5]
    assert_same([added(tables_of(pieces, series), series)], [added(read, series)])


def test_readers_beside_the_writer_see_whole_writes(store):
    series = make_series()
    series_id, rows = store.begin(series), make_rows(Random(1), series, 2000, odd=0)
    sums, total, seen, done = {}, 0, [], threading.Event()
    for row in rows:
        sums[row.end] = total = total + row.sums[1].value

    def read():
        while not done.is_set():
            seen.extend(ask(store, series_id, series, total=True))

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    try:
        for start in range(0, len(rows), 10):
            store.write(Batch(rows={series_id: packed(rows[start : start + 10])}))
            store.maintain(START)
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert seen
    assert all(table.sums[1].value == sums[table.end] for table in seen)
