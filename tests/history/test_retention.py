from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest

from pmcd.history import retention
from pmcd.history.model import SYSTEM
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
    disk_bytes,
    expected,
    gaps_of,
    make_rows,
    make_series,
    middle,
    record,
    settle,
)

pytestmark = pytest.mark.usefixtures("small_chunks")


def filled(store, count, seed=1, **options):
    series = make_series(**options)
    series_id, rows = store.begin(series), make_rows(Random(seed), series, count)
    record(store, series_id, rows, 23)
    return series_id, series, rows


@pytest.mark.parametrize("seed", range(8))
def test_roll_ups_keep_sums_exact(store, seed):
    random = Random(seed)
    interval = [SECOND // 5, 10 * SECOND][seed % 2]
    series_id, series, rows = filled(store, 1500, seed, interval=interval, levels=(2,))
    span = (rows[-1].end - EPOCH) / SECOND
    for shrink in (0.6, 0.2, 0):
        ages = sorted(span * shrink * random.uniform(0.5, 1.5) for _ in range(3))
        store.retention = replace(FOREVER, full_age=ages[0], second_age=ages[1], minute_age=ages[2])
        settle(store, rows[-1].end + 1)
        kept = ask(store, series_id, series)
        assert len(kept) < len(rows)
        assert_same([added(kept, series)], [added(rows, series)])
        assert_same(ask(store, series_id, series, step=HOUR), expected(rows, series, step=HOUR))
        edges = [None, *sorted(middle(row) for row in random.sample(rows, 6)), None]
        for options in ({}, {"total": True}, {"step": 90 * SECOND}):
            parts = [ask(store, series_id, series, *ends, **options) for ends in pairwise(edges)]
            tables = [table for part in parts for table in part]
            assert_same([added(tables, series)], [added(rows, series)])
        [stored] = store.series()
        assert (stored.first, stored.last, stored.rows) == (EPOCH, rows[-1].end, len(rows))
        assert all(a.resolution_ns > b.resolution_ns for a, b in pairwise(stored.kept))
        if stored.kept[-1].resolution_ns == interval:
            since = stored.kept[-1].first
            assert since <= rows[-1].end - ages[0] * SECOND
            assert_same(ask(store, series_id, series, since), expected(rows, series, since))


def test_what_has_aged_out_is_absent_but_still_in_the_recorded_sum(store, tmp_path):
    series_id, series, rows = filled(store, 2000, keep=86400.0)
    gap = {"from": EPOCH / SECOND, "to": EPOCH / SECOND + 1, "reason": "why"}
    store.write(Batch(save={(1000, "run"): {}}, gaps={series_id: [gap]}, ended=[series_id]))
    settle(store, EPOCH + DAY)
    assert_same(ask(store, series_id, series), rows)
    settle(store, EPOCH + 2 * DAY)
    assert not list(store.query([series_id], None, None, MINUTE))
    assert_same([store.recorded(series_id)], [added(rows, series)])
    assert disk_bytes(tmp_path) < 30_000
    store.write(Batch(delete=[(1000, "run")]))
    settle(store, EPOCH + 3 * DAY)
    assert not store.series()
    assert store.begin(series) > series_id


def test_a_users_limit_costs_only_that_user_detail(store):
    store.retention = replace(FOREVER, user_bytes=60_000)
    modest, system = filled(store, 200, owner=1), filled(store, 2500, owner=SYSTEM)
    series_id, series, rows = filled(store, 2500, owner=2)
    store.write(Batch(ended=[series_id]))
    settle(store)
    assert 30_000 < store.series(2)[0].bytes <= 60_000
    assert_same(ask(store, series_id, series)[-50:], rows[-50:])
    assert_same(ask(store, series_id, series, total=True), [added(rows, series)])
    for series_id, series, rows in (modest, system):
        assert_same(ask(store, series_id, series), rows)


@pytest.mark.parametrize("limit", [150_000, 40_000, 0])
def test_the_total_limit_gives_space_back(store, tmp_path, limit):
    series_id, series, rows = filled(store, 7000)
    store.write(Batch(ended=[series_id], save={(1000, "run"): {}}))
    assert disk_bytes(tmp_path) > 200_000
    store.retention = replace(FOREVER, total_bytes=limit)
    settle(store)
    assert disk_bytes(tmp_path) < limit + 25_000
    if kept := ask(store, series_id, series):
        since = store.series()[0].first
        assert_same([added(kept, series)], expected(rows, series, since, total=True))


def test_short_of_free_space_new_history_replaces_old(store, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "_ALLOWANCE", 0)
    filled(store, 2000, name="old")
    size = disk_bytes(tmp_path)
    store.retention = replace(FOREVER, free_bytes=2**62)
    settle(store)
    series = make_series()
    series_id, rows = store.begin(series), make_rows(Random(2), series, 2000, EPOCH + DAY)
    record(store, series_id, rows, 23)
    store.write(Batch(ended=[series_id]))
    assert size / 2 < disk_bytes(tmp_path) < size * 1.1
    assert_same(ask(store, series_id, series)[-500:], rows[-500:])


def test_removing_a_name_leaves_the_others(store, tmp_path):
    kept_id, series, rows = filled(store, 50, name="kept")
    gone_id, _, more = filled(store, 3000)
    store.write(Batch(remove=[(1000, "run")]))
    record(store, gone_id, more[:5])
    assert [stored.id for stored in store.series()] == [kept_id]
    assert not ask(store, gone_id, series)
    assert store.recorded(gone_id) is None
    assert_same(ask(store, kept_id, series), rows)
    assert disk_bytes(tmp_path) < 35_000


def test_too_many_gaps_become_one(store, monkeypatch):
    monkeypatch.setattr(retention, "MAX_GAPS", 3)
    series_id = store.begin(make_series())
    gaps = [{"from": n, "to": n + 0.5, "reason": "why"} for n in range(1, 10)]
    store.write(Batch(gaps={series_id: gaps}))
    settle(store)
    found = gaps_of(store.query([series_id], None, None, None))
    assert [gap[:2] for gap in found] == [(1, 6.5), (7, 7.5), (8, 8.5), (9, 9.5)]
