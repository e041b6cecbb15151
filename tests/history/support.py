"""Rows to store, and a plain model of what a query should make of them."""

import math
from bisect import bisect_right
from functools import reduce
from itertools import groupby

from pmcd.history.store import Batch, Retention, Series
from pmcd.protocol.table import ABSENT, Sum, Table, flags_of, split, table_size

SECOND = 10**9
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
EPOCH = 1_798_761_600 * SECOND  # 2027-01-01 00:00 UTC
FOREVER = Retention(math.inf, free_bytes=0)


def make_series(interval=SECOND, events=3, cpus=2, levels=(), owner=1000, name="run", **more):
    more.setdefault("description", {"shape": [events, cpus]})
    return Series(owner, name, "all", interval, events, cpus, levels, **more)


def make_rows(random, series, count, start=EPOCH, odd=0.1):
    """Event 0 is a clock. About `odd` of the sums are estimated, lost, absent or huge."""
    rows, end, interval = [], start, series.interval_ns
    for _ in range(count):
        skipped = random.randrange(1, 90) if random.random() < odd / 10 else 0
        elapsed = interval * (1 + skipped) + random.randrange(-20_000, 20_000)
        end += elapsed
        sums, per_cpu = [], []
        for event in range(series.events):
            width = series.cpus or 1
            values = [
                random.getrandbits(random.randrange(20))
                if event
                else elapsed + random.randrange(99)
                for _ in range(width)
            ]
            time = float(elapsed * width + random.randrange(-999, 999))
            kind = random.randrange(5) if random.random() < odd else None
            if kind == 0:
                values[0] = random.getrandbits(50)
            value, part = sum(values), float(random.randrange(1, int(time)))
            if kind == 1:
                one = Sum(value, value // 3, time - part, part, 0.0, 0.0, random.random() * value)
            elif kind == 2:
                value, values[0] = value - values[0], ABSENT
                one = Sum(value, value, time - part, 0.0, part, 0.0, 0.0)
            elif kind == 3:
                one, values = Sum(0, 0, 0.0, time, 0.0, time, 0.0), [ABSENT] * width
            else:
                value += random.getrandbits(66) if kind == 4 else 0
                one = Sum(value, value, time, 0.0, 0.0, 0.0, 0.0)
            sums.append(one)
            per_cpu += values[: series.cpus]
        rows.append(Table(end, elapsed, sums, per_cpu, random.getrandbits(30), skipped))
    return rows


def packed(rows):
    return b"".join(row.pack() for row in rows)


def settle(store, now=EPOCH):
    while store.maintain(now / SECOND):
        pass


def record(store, series_id, rows, batch=50):
    for start in range(0, len(rows), batch):
        store.write(Batch(rows={series_id: packed(rows[start : start + batch])}))
        settle(store)


def tables_of(pieces, series):
    tables = []
    for piece in pieces:
        for data in split(piece.tables, table_size(series.events, series.cpus)):
            tables.append(Table.unpack(data, series.events))
            assert flags_of(data) == flags_of(tables[-1].pack())
    return tables


def ask(store, series_id, series, since=None, until=None, step=None, **options):
    return tables_of(store.query([series_id], since, until, step, **options), series)


def gaps_of(pieces):
    return sorted({tuple(gap.values()) for piece in pieces for gap in piece.gaps})


def middle(row):
    return row.end - row.elapsed // 2


def added(rows, series):
    return reduce(lambda total, row: total.then(row, series.levels), rows)


def expected(rows, series, since=None, until=None, step=None, total=False, boundaries=(0,)):
    def step_of(row):
        place = bisect_right(boundaries, middle(row))
        if 0 < place < len(boundaries):
            return boundaries[place - 1]
        return middle(row) - (middle(row) - boundaries[-1 if place else 0]) % step

    rows = [row for row in rows if (since or 0) <= middle(row) < (until or math.inf)]
    if not total and not step:
        return rows
    return [added(group, series) for _, group in groupby(rows, bool if total else step_of)]


def counts(table):
    sums = [(one.value, one.raw, *map(bool, one[2:])) for one in table.sums]
    return table.end, table.elapsed, table.skipped, sums, list(table.per_cpu)


def assert_same(found, wanted):
    assert list(map(counts, found)) == list(map(counts, wanted))
    for table, other in zip(found, wanted, strict=True):
        for one, truth in zip(table.sums, other.sums, strict=True):
            coverage = [
                each.running / (each.running + each.off + each.lost) for each in (one, truth)
            ]
            assert math.isclose(*coverage, rel_tol=1e-4)
            assert math.isclose(one.spread, truth.spread, rel_tol=1e-4)


def disk_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir())
