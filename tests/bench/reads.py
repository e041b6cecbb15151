"""Reading counters through the library and the socket."""

import os
import select
import socket
import statistics
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from pmcd.protocol.frames import frame
from tests.bench.harness import (
    EIGHT,
    SCRAPE,
    Row,
    cheaper,
    daemon_for_bench,
    interleaved,
    node_exporter,
    quiet_tracepoints,
    scrape,
    scrape_is_whole,
    shown,
    timed,
)


def _median_call(function, calls=2000, batch=1):
    def measure():
        times = [timed(lambda: [function() for _ in range(batch)]) for _ in range(calls)]
        return statistics.median(times) / batch

    return measure


def _throughput(dial, request, is_whole, seconds=1.5):
    """Replies a second, with one request always outstanding on each of 50 connections."""
    sockets, poll, replies = {}, select.epoll(), 0
    for sock in (dial() for _ in range(50)):
        sockets[sock.fileno()] = [sock, b""]
        poll.register(sock, select.EPOLLIN)
        sock.sendall(request)
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        for fd, _ in poll.poll(1):
            state = sockets[fd]
            state[1] += state[0].recv(65536)
            if is_whole(state[1]):
                replies, state[1] = replies + 1, b""
                state[0].sendall(request)
    for sock, _ in sockets.values():
        sock.close()
    return replies / seconds


def dialler(daemon):
    def dial():
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(str(daemon.socket))
        return sock

    return dial


def _frame_is_whole(reply):
    return len(reply) >= 4 + int.from_bytes(reply[:4], "big")


@contextmanager
def _both():
    with daemon_for_bench() as daemon:
        client = daemon.client()
        tracepoints = quiet_tracepoints(client, 3)
        software = [
            "page-faults",
            "context-switches",
            "cpu-migrations",
            "minor-faults",
            "major-faults",
        ]
        with node_exporter(tracepoints) as dial:
            yield daemon, client.start(software + tracepoints, name="bench"), dial


def reads():
    with _both() as (daemon, measurement, dial), dial() as sock:
        assert b"node_perf_page_faults_total" in scrape(sock)
        with measurement.live(0.1) as live:
            times = interleaved(
                {
                    "scrape": _median_call(lambda: scrape(sock)),
                    "fresh": _median_call(lambda: measurement.snapshot().events),
                    "live": _median_call(live.values, batch=100),
                }
            )
        peer = times["scrape"], "node_exporter scrape"
        yield cheaper("A fresh read of 8 events through `Client`", times["fresh"], *peer, 4)
        yield cheaper("A read of 8 events from shared memory", times["live"], *peer, 100)

        request = frame({"v": 1, "op": "read", "id": measurement.about.id, "fresh": True})
        rates = interleaved(
            {
                "ours": lambda: _throughput(dialler(daemon), request, _frame_is_whole),
                "theirs": lambda: _throughput(dial, SCRAPE, scrape_is_whole),
            }
        )
        ratio = rates["ours"] / rates["theirs"]
        figures = f"{rates['ours']:,.0f} a second", f"{rates['theirs']:,.0f} (node_exporter)"
        yield Row("50 clients reading at once", *figures, f"{ratio:.1f}x more", "5x", ratio >= 5)


def regions():
    with daemon_for_bench() as daemon:
        client = daemon.client()
        regions = client.regions(EIGHT)

        def empty():
            with regions("empty"):
                pass

        own = client.start(EIGHT, tid=threading.get_native_id())
        times = interleaved({"region": _median_call(empty), "read": _median_call(own.snapshot)})
        yield Row(
            "An empty region of 8 events",
            shown(times["region"]),
            f"{shown(times['read'])} (one snapshot)",
            "",
        )
        times = interleaved(
            {
                "machine": _median_call(lambda: client.start(EIGHT).stop(), 100),
                "process": _median_call(lambda: client.start(EIGHT, pid=os.getpid()).stop(), 100),
                "kept": _median_call(lambda: client.start(EIGHT, name="kept").stop(), 30),
            }
        )
        for name, seconds in times.items():
            yield Row(
                f"`start` and `stop` of 8 events through `Client`: {name}", shown(seconds), "", ""
            )


def status_of(daemon, field):
    """Summed over its threads."""
    paths = Path(f"/proc/{daemon.process.pid}/task").glob("*/status")
    lines = [line.split() for path in paths for line in path.read_text().splitlines()]
    return [int(words[1]) for words in lines if words and words[0].endswith(f"{field}:")]


def footprint():
    with daemon_for_bench() as daemon:
        with (
            daemon.client() as client,
            client.start(EIGHT, name="bench", record=0.01) as measurement,
        ):
            list(measurement.watch(0.01, count=300))
            client.list_events()
            list(client.history("bench"))
            megabytes = status_of(daemon, "VmRSS")[0] * 1024 / 1e6
        measure = "Daemon memory, after listing, watching and recording 8 events"
        yield Row(measure, f"{megabytes:.1f} MB", "", "", "45 MB", megabytes <= 45)
        time.sleep(12)  # trio's worker threads end after ten idle seconds
        before = sum(status_of(daemon, "ctxt_switches"))
        time.sleep(10)
        wakes = sum(status_of(daemon, "ctxt_switches")) - before
        yield Row("Wake-ups in 10 idle seconds", str(wakes), "", "", "0", wakes == 0)
