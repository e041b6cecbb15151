"""The store's bytes per value, cost of a write and speed of queries, as Markdown.

    python -m tests.bench.store [--weeks N] [--keep DIR] [--perf CSV...]

Each CSV is the output of `perf stat -a -A -x, -I INTERVAL`. Its counts are stored as the recorder
would store them, and the files' size is compared with the CSV's through zstd.
"""

import argparse
import math
import statistics
import struct
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from random import Random

import zstandard

from pmcd.history.store import Batch, Retention, Series, Store
from pmcd.protocol.table import Sum, Table, table_size

SECOND = 10**9
HOUR, WEEK = 3600, 7 * 86400
KEEP_ALL = Retention(math.inf, total_bytes=2**60, user_bytes=2**60, free_bytes=0)
WEEK_SERIES = Series(0, "week", "all", SECOND, 8, 64, (), {"shape": "week"})
_PATTERN_ROWS = 1801  # a prime, so that no two chunks or hours are alike


def exact_row(end, elapsed, counts, running=None):
    """`counts` has a list of the CPUs' values for each event."""
    running = running or [elapsed * len(values) for values in counts]
    sums = [Sum(sum(v), sum(v), t, 0, 0, 0, 0) for v, t in zip(counts, running, strict=True)]
    return Table(end, elapsed, sums, [value for values in counts for value in values]).pack()


def bursty_row(random, series):
    """A clock, then events that are mostly quiet."""
    elapsed = series.interval_ns + random.randrange(-30_000, 30_000)
    busy = [random.random() < 0.3 for _ in range(series.cpus)]
    counts = [[elapsed + random.randrange(-2000, 2000) for _ in busy]]
    for event in range(1, series.events):
        counts.append([random.getrandbits(2 * event if burst else event // 2) for burst in busy])
    return exact_row(0, elapsed, counts)


def generate(state_dir, weeks=1, series=WEEK_SERIES, end=None):
    """Adds a series that ends at `end`, or now, through the store's own write path.

    Returns its id. A daemon that opens it needs limits that let it stay, like KEEP_ALL's.
    """
    random, size = Random(1), table_size(series.events, series.cpus)
    tables = bytearray().join(bursty_row(random, series) for _ in range(_PATTERN_ROWS))
    spans = [elapsed for (elapsed,) in struct.iter_unpack(f"=8xQ{size - 16}x", tables)]
    count = int(weeks * WEEK * SECOND // series.interval_ns)
    rounds, rest = divmod(count, _PATTERN_ROWS)
    clock = (end or time.time_ns()) - rounds * sum(spans) - sum(spans[:rest])
    with closing(Store(state_dir, KEEP_ALL)) as store:
        series_id = store.begin(series)
        for done in range(0, count, _PATTERN_ROWS):
            for row, elapsed in enumerate(batch := spans[: count - done]):
                struct.pack_into("=Q", tables, row * size, clock := clock + elapsed)
            store.write(Batch(rows={series_id: bytes(tables[: len(batch) * size])}))
            while store.maintain(clock / SECOND):
                pass
        store.write(Batch(ended=[series_id]))
    return series_id


def disk_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).iterdir())


def perf_rows(text):
    """The tables in perf's CSV, with the clocks to the nanosecond."""
    ticks = defaultdict(lambda: defaultdict(list))
    for line in text.splitlines():
        if line.strip() and not line.startswith("#"):
            stamp, _, value, unit, event, running, *_ = line.split(",")
            count = int(running if unit == "msec" else value)
            ticks[round(float(stamp) * SECOND)][event].append((count, int(running)))
    origin, previous = time.time_ns(), 0
    for stamp, events in ticks.items():
        counts = [[count for count, _ in cpus] for cpus in events.values()]
        running = [sum(ran for _, ran in cpus) for cpus in events.values()]
        yield exact_row(origin + stamp, stamp - previous, counts, running), counts
        previous = stamp


def report_bytes(path):
    text = path.read_text()
    rows, counts = zip(*perf_rows(text), strict=True)
    events, cpus = len(counts[0]), len(counts[0][0])
    interval = statistics.median(Table.unpack(row, events).elapsed for row in rows)
    series = Series(0, "perf", "all", int(interval), events, cpus, (), {})
    per_write, running = max(round(SECOND / interval), 1), []
    with tempfile.TemporaryDirectory() as folder:
        with closing(Store(Path(folder), KEEP_ALL)) as store:
            series_id = store.begin(series)
            for second, start in enumerate(range(0, len(rows), per_write)):
                store.write(Batch(rows={series_id: b"".join(rows[start : start + per_write])}))
                while second % 3 == 2 and store.maintain(time.time()):
                    pass
                running.append(disk_bytes(folder))
            store.write(Batch(ended=[series_id], durable=True))
            stopped = disk_bytes(folder)
        perf, values = len(zstandard.compress(text.encode())), len(rows) * events * cpus
    cells = [f"{size / values:.2f} ({perf / size:.1f}x)" for size in (max(running[-16:]), stopped)]
    print(f"| {len(rows)} x {interval / 1e6:.0f} ms | {perf / values:.2f} | {' | '.join(cells)} |")


def report_writes(pause):
    """With a pause between writes, they find the caches cold, as the recorder's do."""
    series, random = Series(0, "ticks", "all", SECOND // 100, 8, 2, (), {}), Random(1)
    writes, upkeep, clock = [], 0, time.time_ns()
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder), KEEP_ALL)) as store:
        series_id = store.begin(series)
        for second in range(150):
            tables = bytearray()
            for row in (bursty_row(random, series) for _ in range(100)):
                clock += Table.unpack(row, series.events).elapsed
                tables += struct.pack("=Q", clock) + row[8:]
            batch = Batch(rows={series_id: bytes(tables)})
            time.sleep(pause)
            start = time.thread_time()
            store.write(batch)
            writes.append((middle := time.thread_time()) - start)
            while second % 3 == 2 and store.maintain(clock / SECOND):
                pass
            upkeep += time.thread_time() - middle
    print(
        f"| {pause} s | {statistics.median(writes) * 1e6:.0f} | {upkeep / len(writes) * 1e6:.0f} |"
    )


def report_queries(folder, weeks):
    start = time.monotonic()
    series_id = generate(folder, weeks)
    cells = [weeks, f"{disk_bytes(folder) / 1e6:.0f} MB", f"{time.monotonic() - start:.0f} s"]
    with closing(Store(folder, KEEP_ALL)) as store:
        week = (store.series()[-1].last or 0) - WEEK * SECOND
        hour = week + WEEK * SECOND // 2
        for window in ((hour, hour + HOUR * SECOND, None), (week, None, HOUR * SECOND)):
            times = []
            for _ in range(9):
                start = time.perf_counter()
                store.series(WEEK_SERIES.owner, WEEK_SERIES.name)
                assert sum(len(piece.tables) for piece in store.query([series_id], *window))
                times.append(time.perf_counter() - start)
            cells.append(f"{statistics.median(times) * 1000:.1f} ms")
    print("|", " | ".join(map(str, cells)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weeks", type=int, default=1, help="of the generated store; 0 for none")
    parser.add_argument("--keep", type=Path, help="generate it in this folder, and leave it")
    parser.add_argument("--perf", type=Path, nargs="+", default=[], metavar="CSV")
    options = parser.parse_args()
    if options.perf:
        print("| Rows | perf, bytes per value | Recording, at most | Stopped |\n|---|---|---|---|")
        for path in options.perf:
            report_bytes(path)
    print("\n| Pause | Write of 100 rows, µs | Upkeep for each write, µs |\n|---|---|---|")
    for pause in (0, 0.05):
        report_writes(pause)
    if options.weeks:
        print("\n| Weeks | Size | Made in | One hour | A week by the hour |\n|---|---|---|---|---|")
        with tempfile.TemporaryDirectory() as folder:
            report_queries(options.keep or Path(folder), options.weeks)


if __name__ == "__main__":
    main()
