"""A daemon that is killed while it recovers, or that finds its saved state damaged."""

import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from pmcd.history.database import pack, unpack
from tests.support import needs
from tests.support.daemon import PATIENCE, eventually

pytestmark = needs.machine

DIES_AT_WRITE = """
import itertools, os, sys
from pmcd.history.store import Store
from pmcd.main import main

write, writes, fatal = Store.write, itertools.count(1), int(sys.argv.pop(1))
Store.write = lambda *args: os._exit(9) if next(writes) == fatal else write(*args)
main()
"""
UPKEEP_FAILS = """
from pmcd.engine.engine import Engine
from pmcd.main import main

def tend(self):
    raise OSError(5, "Input/output error")

Engine.tend = tend
raise SystemExit(main())
"""


def database(daemon):
    return closing(sqlite3.connect(daemon.state / "history.db", isolation_level=None))


def take_log(daemon):
    """Empties it, as a traceback that is left there fails any test."""
    log = daemon.log()
    (daemon.folder / "log").write_text("")
    return log


def recorded(client, name):
    (total,) = client.history(name, total=True)
    return total.counts[0]


@pytest.mark.parametrize("write", [1, 2, 3])
def test_history_adds_up_after_a_kill_during_recovery(daemon, client, write):
    for name in "abc":
        client.start(["cpu-clock"], name=name, record=0.01)
    time.sleep(0.1)
    daemon.stop(signal.SIGKILL)
    dying = [sys.executable, "-c", DIES_AT_WRITE, str(write), *daemon.arguments]
    assert subprocess.run(dying, capture_output=True, timeout=PATIENCE).returncode == 9
    daemon.start()
    for name in "abc":
        assert client.stop(name).counts[0].value == recorded(client, name).value


@pytest.mark.parametrize("damaged", [0, 1, 2])
def test_a_recording_with_a_damaged_description_is_a_gap(daemon, client, damaged):
    spans = []
    for _ in range(3):
        began = time.time()
        client.start(["cpu-clock"], name="web", record=0.01, private=True)
        time.sleep(0.2)
        client.stop("web")
        spans.append((began, time.time()))
    assert recorded(client, "web").state == "exact"
    daemon.stop()
    with database(daemon) as db:
        series, data = db.execute("SELECT id,data FROM series ORDER BY id").fetchall()[damaged]
        db.execute("UPDATE series SET data=? WHERE id=?", (bytes([data[0] ^ 1]) + data[1:], series))
    daemon.start()

    count = recorded(client, "web")
    assert (count.state, "damaged" in count.reason) == ("partial", True)
    rows = list(client.history("web"))
    (lost,) = [row for row in rows if row.counts[0].value is None]
    assert spans[damaged][0] < lost.time - lost.seconds / 2 < spans[damaged][1]
    assert [row.time for row in rows] == sorted(row.time for row in rows)
    (problem,) = client.status()["problems"]
    assert "'web'" in problem
    assert daemon.log().count("damaged") == 1
    client.remove("web")
    assert not client.status()["problems"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: pack({}),
        lambda data: pack(unpack(data) | {"table": b"short"}),
        lambda data: pack(unpack(data) | {"order": {"ends": float("inf")}}),
    ],
    ids=["bit", "empty", "table", "order"],
)
def test_a_bad_saved_measurement_costs_only_itself(daemon, client, spoil):
    for name in ("before", "bad", "after"):
        client.start(["cs"], name=name)
    daemon.stop()
    with database(daemon) as db:
        [(data,)] = db.execute("SELECT data FROM documents WHERE name='bad'")
        db.execute("UPDATE documents SET data=? WHERE name='bad'", (spoil(data),))
    daemon.start()
    status = client.status()
    assert {m["name"] for m in status["measurements"] if m["running"]} == {"before", "after"}
    (problem,) = status["problems"]
    assert "bad" in problem
    assert problem in take_log(daemon)


def test_failing_upkeep_is_reported_once_and_counting_goes_on(make_daemon):
    daemon = make_daemon(program=[sys.executable, "-c", UPKEEP_FAILS])
    client = daemon.client(reconnect=0)
    measurement = client.start(["cpu-clock"], name="web", record=1)
    (problem,) = eventually(lambda: client.status()["problems"])
    assert "Input/output error" in problem
    assert measurement.stop().counts[0].value == recorded(client, "web").value
    daemon.stop()
    assert take_log(daemon).count(problem) == 1
