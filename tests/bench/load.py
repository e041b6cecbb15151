"""A well-behaved client beside badly behaved ones, and a long soak.

python -m tests.bench.load [MINUTES]      the soak alone; 20 minutes by default
"""

import ctypes
import os
import random
import sys
import time
from contextlib import closing, contextmanager, suppress

from pmcctl import Client
from pmcd.protocol.frames import frame
from tests.bench.harness import BIN, EIGHT, Row, daemon_for_bench, shown, timed, within
from tests.bench.reads import dialler, status_of
from tests.support.daemon import Daemon
from tests.support.work import Words, Worker

READ = frame({"v": 1, "op": "read", "name": "root/default"})
MEMORY_CAP = 256 << 20


def crowd(daemon):
    sockets = [dialler(daemon)() for _ in range(125)]
    time.sleep(999)
    return sockets


def flood(daemon):
    sock = dialler(daemon)()
    if not os.fork():
        while sock.recv(1 << 20):
            pass
        return
    while True:
        sock.sendall(READ * 1000)


def never_read(daemon):
    while True:
        with suppress(OSError), dialler(daemon)() as sock:
            sock.sendall(READ * 100_000)


def trickle(daemon):
    while True:
        with suppress(OSError), dialler(daemon)() as sock:
            for byte in READ:
                sock.send(bytes([byte]))
                time.sleep(1)


def churn(daemon):
    client = Client(daemon.socket)
    while True:
        client.start(EIGHT[:4], pid=os.getpid()).stop()


@contextmanager
def misbehaving(daemon, roles):
    """Each role is another user, in a process group of its own."""
    children = []
    for uid, role in enumerate(roles, 62000):
        children.append(os.fork())
        if not children[-1]:
            try:
                os.setpgid(0, 0)
                os.nice(19)  # they are to load the daemon, and not to take the CPUs from it
                os.setresgid(uid, uid, uid)
                os.setresuid(uid, uid, uid)
                _become_dumpable()
                role(daemon)
            finally:
                os._exit(1)
    try:
        time.sleep(2)
        yield
        assert all(os.waitpid(child, os.WNOHANG) == (0, 0) for child in children)
    finally:
        for child in children:
            with suppress(OSError):
                os.killpg(child, 9)
                os.waitpid(child, 0)


def _become_dumpable():
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)


def _p99(measurement, calls=1000):
    times = []
    for _ in range(calls):
        time.sleep(0.01)
        times.append(timed(measurement.snapshot))
    return sorted(times)[int(0.99 * calls)]


def under_load():
    capped = ["prlimit", f"--data={MEMORY_CAP}", str(BIN / "pmcd")]
    with closing(Daemon(program=capped)) as daemon:
        client = daemon.client()
        measurement = client.start(EIGHT, name="default", record=0.01)
        quiet = _p99(measurement)
        with misbehaving(daemon, [*[crowd] * 8, flood, never_read, trickle, churn]):
            since = time.time()
            loaded = _p99(measurement)
            connecting = max(timed(lambda: daemon.client().status()) for _ in range(20))
            megabytes = status_of(daemon, "VmRSS")[0] * 1024 / 1e6
            rows = list(client.history(since=since))
    yield within(
        "p99 of a read, beside 1,000 connections and four bad clients", loaded, quiet, "quiet", 10
    )
    yield Row(
        "Meanwhile, root's slowest of 20 `status` calls",
        shown(connecting),
        "",
        f"{megabytes:.0f} MB resident",
    )
    lost = sum(row.skipped for row in rows)
    yield Row(
        "Meanwhile, ticks lost from a 100 Hz recording",
        f"{lost} of {len(rows):,}",
        "",
        "",
        "0",
        not lost,
    )


def soak(minutes):
    """A 1 kHz recording and watcher, while other measurements come and go."""
    words, chance = Words(), random.Random(1)
    with daemon_for_bench() as daemon, closing(Worker(words)) as worker:
        client, written, marks = daemon.client(), 0, []
        measurement = client.start([*EIGHT, words.spec()], name="default", record=0.001)
        for _ in range(10):
            until = time.monotonic() + 6 * minutes
            while time.monotonic() < until:
                scope = chance.choice([{}, {"pid": worker.pid}, {"name": "kept", "record": 0.01}])
                with daemon.client() as other:
                    specs = [*chance.sample(EIGHT, 3), words.spec(chance.randrange(1, 400))]
                    with other.start(specs, **scope) as theirs:
                        worker.do("write 0 10")
                        written += 10
                        list(theirs.watch(0.001, count=200))
            time.sleep(0.3)
            marks.append((status_of(daemon, "VmRSS")[0] * 1024 / 1e6, daemon.descriptors()))
        count = measurement.stop()[words.spec()]
        (recorded,) = client.history(total=True)
    print("MB and descriptors after each tenth:", ", ".join(f"{mb:.1f}/{fds}" for mb, fds in marks))
    print(f"written {written}, counted {count.value} ({count.state})")
    print(f"recorded {recorded.events[words.spec()]}")
    print(f"ticks skipped: {recorded.skipped} of {round(recorded.seconds * 1000)}")


if __name__ == "__main__":
    soak(float(sys.argv[1]) if sys.argv[1:] else 20)
