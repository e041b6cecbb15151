import csv
import io
import json
import signal
import time
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pmcctl.cli.output.intervals import writer
from pmcctl.cli.output.places import BY_CPU
from pmcctl.snapshot import About, Intervals
from pmcd.protocol.table import Sum, Table
from tests.support import needs
from tests.support.daemon import eventually, values


@needs.machine
@needs.breakpoints
@pytest.mark.parametrize("interval", [0.001, 0.015, 0.1])
@pytest.mark.parametrize("from_start", [False, True])
def test_intervals_tile_the_time_and_lose_no_count(client, words, worker, interval, from_start):
    measurement = client.start([words.spec(), "cpu-clock"])
    watch = iter(measurement.watch(interval, latency=0.02, from_start=from_start))
    rows = [next(watch)]
    rounds = worker.do("steady 1 400")
    measurement.read()
    threshold = time.time()
    while rows[-1].time < threshold + 0.01:
        rows.append(next(watch))
    rows.append(next(watch))
    assert sum(row.events[words.spec()] for row in rows) == rounds
    assert {count.state for row in rows for count in row.counts} == {"exact"}
    for before, after in pairwise(rows):
        assert after.time - after.seconds == pytest.approx(before.time, abs=2e-5)
    ticks = sum(1 + row.skipped for row in rows[1:])
    assert ticks == pytest.approx((rows[-1].time - rows[0].time) / interval, abs=1.01)


@needs.machine
@needs.breakpoints
def test_watching_a_name_ends_with_it_and_has_its_last_counts(daemon, words, worker):
    daemon.run("start", words.spec(), "--name", "w")
    with daemon.popen("watch", "w", "-I", "20ms", "--json") as process:
        first = process.stdout.readline()
        worker.do("write 0 777")
        daemon.run("stop", "w")
        rows = [json.loads(line) for line in [first, *process.stdout]]
    assert process.returncode == 0
    assert sum(values(row)[0] for row in rows) == 777


@needs.machine
def test_every_format_gives_the_rows_asked_for(daemon):
    words = ["watch", "-e", "cs,cpu-clock", "-I", "10", "--count", "5"]
    assert len(daemon.lines(*words)) == 5
    rows = csv.DictReader(io.StringIO(daemon.run(*words, "--csv").stdout))
    assert sum(row["event"] == "cs:uk" for row in rows) == 5
    table = daemon.run(*words).stdout.splitlines()
    assert table[0].endswith("the machine")
    assert len(table) == 7
    assert daemon.run(*words, "--per", "cpu").stdout.count("total") == 5


@needs.machine
def test_a_killed_watcher_leaves_nothing_running(daemon):
    with daemon.popen("watch", "-e", "cs", "-I", "5") as process:
        process.stdout.readline()
        assert daemon.counters()
        process.kill()
    eventually(lambda: daemon.counters() + daemon.descriptors("memfd") == 0)


@needs.machine
def test_watchers_of_the_same_events_share_one_feed(daemon):
    first, *others = (daemon.client().start(specs) for specs in ("cs faults", "CS,page-faults") * 3)
    watches = [first.watch(0.01, count=5)]
    one = daemon.descriptors("memfd"), daemon.counters()
    watches += [measurement.watch(0.01, count=5) for measurement in others]
    eventually(lambda: (daemon.descriptors("memfd"), daemon.counters()) == one)
    first.stop()
    assert [len(list(watch)) for watch in watches[1:]] == [5] * 5
    watches[0].close()


@needs.machine
@needs.breakpoints
def test_a_reader_that_falls_behind_gets_one_long_interval_and_every_count(client, words, worker):
    watch = iter(client.start([words.spec()]).watch(0.001, latency=0.001))
    rows = [next(watch)]
    worker.do("write 0 500", "sleep 3100")
    threshold = time.time()
    while rows[-1].time < threshold:
        rows.append(next(watch))
    assert max(row.skipped for row in rows) > 2500
    assert sum(row.events[words.spec()] for row in rows) == 500


@needs.machine
@needs.breakpoints
def test_a_stopped_daemon_never_passes_off_a_short_count_as_exact(daemon, client, words, worker):
    """Its ring overflows, and on an idle CPU the kernel may throttle it too."""
    measurement = client.start([words.spec()])
    watch = iter(measurement.watch(0.001))
    next(watch)
    daemon.process.send_signal(signal.SIGSTOP)
    for _ in range(10):
        worker.do("sleep 150", "write 0 10")
    daemon.process.send_signal(signal.SIGCONT)
    reading = measurement.snapshot()
    (count,) = reading.counts
    if count.state == "exact":
        assert count.value == 100
    else:
        assert (count.state, count.value <= 100) == ("partial", True)
        assert "throttled" in reading.gaps[0]["reason"]
    before = measurement.snapshot()
    worker.do("write 0 50")
    assert (measurement.snapshot() - before).events[words.spec()] == 50


@needs.machine
@pytest.mark.parametrize("words", [["-e", "cs", "-I", "20"], ["kept", "-I", "20"], ["kept"]])
def test_it_carries_on_after_a_restart_and_shows_the_gap(daemon, words):
    daemon.run("start", "cs", "--name", "kept")
    with daemon.popen("watch", *words, "--json") as process:
        try:
            process.stdout.readline()
            daemon.restart(signal.SIGKILL if "kept" in words else signal.SIGTERM)
            rows = map(json.loads, process.stdout)
            gap = next(row for row in rows if row["gaps"])
            assert values(gap) == [None]
            assert "the daemon restarted" in gap["gaps"][0]["reason"]
            assert next(rows)["events"][0]["state"] == "exact"
        finally:
            process.kill()


@given(
    st.lists(st.lists(st.integers(0, 2**62), min_size=4, max_size=4), min_size=1, max_size=5),
    st.sampled_from(["json", "csv", None]),
    st.sampled_from([None, BY_CPU]),
    st.sampled_from(["plain", "100%d", 'a,"b"', "7391846205000004"]),
)
@settings(derandomize=True, deadline=None, max_examples=60)
def test_the_quick_way_to_print_gives_the_same_text(rows, format, places, name):
    events = [
        {"event": n, "spec": n, "unit": "", "scale": 1.0, "level": False, "reason": None}
        for n in (name, "b")
    ]
    fields = {"id": 1, "name": "n", "owner": "o", "scope": {"kind": "machine"}, "cpus": [0, 5]}
    about = About(fields | {"events": events, "attached": False, "fresh": True})
    tables = [
        Table(
            1_800_000_000 * 10**9 + index * 10_000_123,
            10_000_123,
            [Sum(total, total, 2e7, 0, 0, 0, 0) for total in (sum(row[:2]), sum(row[2:]))],
            row,
        ).pack()
        for index, row in enumerate(rows)
    ]
    quick, slow = (writer(format, places, 0.01, paged=False) for _ in range(2))
    slow._make_template = lambda about: None
    batch = Intervals(about, b"".join(tables))
    assert quick.text(batch) == slow.text(batch)
