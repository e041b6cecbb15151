"""What the benchmarks share. Rivals always take turns within one run, and medians are compared."""

import os
import signal
import socket
import statistics
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.daemon import Daemon, eventually
from tests.support.needs import CPUS
from tests.support.work import program

BIN = Path(sys.executable).parent
PMCCTL = str(BIN / "pmcctl")
EIGHT = [
    *("context-switches", "cpu-migrations", "page-faults:u", "page-faults:k"),
    *("minor-faults", "major-faults", "alignment-faults", "task-clock"),
]
ROUNDS = int(os.environ.get("PMC_BENCH_ROUNDS", 5))
_QUIET_SUBSYSTEMS = (
    "module",
    "oom",
    "compaction",
    "vmscan",
    "filelock",
    "migrate",
    "thp",
    "swiotlb",
)


@dataclass
class Row:
    measure: str
    ours: str
    peer: str
    result: str
    target: str = ""
    met: bool | None = None

    def __str__(self):
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        cells = [self.measure, self.ours, self.peer, self.result, self.target, verdict]
        return f"| {' | '.join(cells)} |"


def shown(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if abs(seconds) >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"


def cheaper(measure, ours, peer, peer_name, target=None, show=shown):
    ratio = peer / ours if ours > 0 else float("inf")
    goal, met = (f"{target:g}x", ratio >= target) if target else ("", None)
    return Row(measure, show(ours), f"{show(peer)} ({peer_name})", f"{ratio:.1f}x less", goal, met)


def within(measure, ours, floor, floor_name, target=None):
    ratio = ours / floor
    goal, met = (f"within {target:g}x", ratio <= target) if target else ("", None)
    return Row(
        measure, shown(ours), f"{shown(floor)} ({floor_name})", f"{ratio:.1f}x of it", goal, met
    )


def interleaved(rivals, rounds=ROUNDS):
    """The median result of each function."""
    results = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, measure in rivals.items():
            results[name].append(measure())
    return {name: statistics.median(values) for name, values in results.items()}


def timed(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def whole_process(command, daemon=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = daemon and daemon.environment
    return lambda: timed(subprocess.run, command, env=environment, check=True, **quiet)


def daemon_for_bench(*arguments, **options):
    return closing(Daemon(*arguments, program=[str(BIN / "pmcd")], **options))


@contextmanager
def running(commands, daemon=None, settle=0.7):
    """Until the block ends. They get `settle` seconds to start up."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = daemon and daemon.environment
    processes = [subprocess.Popen(command, env=environment, **quiet) for command in commands]
    try:
        time.sleep(settle)
        assert all(process.poll() is None for process in processes), commands
        yield processes
    finally:
        for process in processes:
            process.send_signal(signal.SIGINT)
        for process in processes:
            process.wait()


def taken_from_busy_cpus(seconds=2.0):
    """The CPU seconds a second that go to anything else, interrupts included, over all CPUs."""
    milliseconds = str(round(seconds * 1000))
    spinners = [
        subprocess.Popen([program("spin"), str(cpu), milliseconds], stdout=subprocess.PIPE)
        for cpu in CPUS
    ]
    return sum(int(spinner.communicate()[0]) for spinner in spinners) / 1e9 / seconds


def quiet_tracepoints(client, count):
    names = [event["name"] for event in client.list_events() if event["kind"] == "tracepoint"]
    quiet = [name for name in names if name.partition(":")[0] in _QUIET_SUBSYSTEMS]
    assert len(quiet) >= count, "this kernel has too few quiet tracepoints"
    return quiet[:count]


def perf_modes(events, milliseconds, output=os.devnull):
    """Its cheapest ways to count the machine at intervals. `-A` costs several times more."""
    stat = ["-a", "-I", str(milliseconds), "-e", "{" + ",".join(events) + "}"]
    return {
        "perf stat": ["perf", "stat", *stat, "-x,", "-o", output],
        "perf stat --per-core": ["perf", "stat", *stat, "--per-core", "-x,", "-o", output],
        "perf stat record": ["perf", "stat", "--quiet", "record", *stat, "-o", output],
    }


SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"


def scrape_is_whole(reply):
    head, _, body = reply.partition(b"\r\n\r\n")
    if b"chunked" in head:
        return body.endswith(b"\r\n0\r\n\r\n")
    return bool(body) and len(body) >= int(head.partition(b"Content-Length: ")[2].split()[0])


@contextmanager
def node_exporter(tracepoints):
    """With only its perf collector: five software events, and these. Gives a way to connect."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        "prometheus-node-exporter",
        f"--web.listen-address=127.0.0.1:{port}",
        "--web.disable-exporter-metrics",
        "--web.max-requests=0",
        "--collector.disable-defaults",
        "--collector.perf",
        *(f"--collector.perf.tracepoint={name}" for name in tracepoints),
    ]

    def dial():
        sock = socket.socket()
        return None if sock.connect_ex(("127.0.0.1", port)) else sock

    with running([command]):
        eventually(dial).close()
        yield dial


def scrape(sock):
    sock.sendall(SCRAPE)
    reply = sock.recv(65536)
    while not scrape_is_whole(reply):
        reply += sock.recv(65536)
    return reply
