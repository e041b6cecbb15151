"""What it costs to count at intervals, and how well the intervals keep time."""

import json
import os
import subprocess
import tempfile
import time
from itertools import pairwise

from pmcd.linux.cgroups import cgroup_root
from tests.bench.harness import (
    EIGHT,
    PMCCTL,
    Row,
    cheaper,
    daemon_for_bench,
    interleaved,
    perf_modes,
    quiet_tracepoints,
    running,
    shown,
    taken_from_busy_cpus,
    timed,
)
from tests.support.needs import CPUS
from tests.support.work import Words, Worker


def _cost(commands, daemon=None, settle=0.7):
    def measure():
        with running(commands, daemon, settle):
            return taken_from_busy_cpus()

    return measure


def _recording(client, events):
    def measure():
        with client.start(events, name="bench", record=0.01):
            time.sleep(0.3)
            return taken_from_busy_cpus()

    return measure


def _watch(events, *more):
    return [PMCCTL, "watch", "-e", ",".join(events), *more]


def tick_cost():
    with daemon_for_bench() as daemon, tempfile.TemporaryDirectory() as folder:
        client = daemon.client()
        for events, target in ((EIGHT, 2), (EIGHT + quiet_tracepoints(client, 24), 3)):
            ours = {
                "watch --json": _cost([_watch(events, "-I", "10", "--json")], daemon),
                "watch": _cost([_watch(events, "-I", "10")], daemon),
                "start --record": _recording(client, events),
            }
            group = "{" + ",".join(["cpu-clock", *events]) + "}:S"
            ring = ["perf", "record", "-aBN", "-m1024", "-c10000000", "-e", group, "-o", os.devnull]
            # A counter that stays open spares each rival the slow last close of a tracepoint.
            holding = ["perf", "stat", "-o", os.devnull, "-e", ",".join(events), "cat"]
            perfs = {
                name: _cost([c]) for name, c in perf_modes(events, 10, f"{folder}/out").items()
            }
            with subprocess.Popen(holding, stdin=subprocess.PIPE):
                floors = {"nothing": taken_from_busy_cpus, "ring": _cost([ring], settle=1.5)}
                costs = interleaved(floors | ours | perfs)
            per_tick = {name: (cost - costs["nothing"]) / 100 for name, cost in costs.items()}
            peer = min(perfs, key=per_tick.get)
            for name in ours:
                measure = f"A tick at 100 Hz, {len(events)} events, `{name}`"
                goal = 2 if "record" in name else target
                yield cheaper(measure, per_tick[name], per_tick[peer], f"`{peer}`", goal)
            measure = f"The floor for {len(events)} events: kernel ticks that nobody reads"
            yield cheaper(measure, per_tick["ring"], per_tick[peer], f"`{peer}`")


def _jitter(times):
    errors = sorted(abs(later - earlier - 0.001) for earlier, later in pairwise(times))
    return errors[int(0.99 * len(errors))]


def one_kilohertz():
    words = Words()
    events = [*EIGHT[:7], words.spec()]
    with daemon_for_bench() as daemon, tempfile.TemporaryDirectory() as folder:
        worker, results = Worker(words), []
        for _ in range(3):
            command = _watch(events, "-I", "1", "--count", "10000", "--json")
            with open(f"{folder}/ours", "w+") as out:
                with subprocess.Popen(command, env=daemon.environment, stdout=out):
                    worker.do("sleep 1500")
                    for _ in range(70):
                        worker.do("write 0 20", "sleep 100")
                out.seek(0)
                rows = [json.loads(line) for line in out]
            assert sum(row["events"][-1]["value"] for row in rows) == 1400
            perf = perf_modes(EIGHT, 1, f"{folder}/perf")["perf stat"]
            subprocess.run([*perf, "sleep", "10"], check=True, stderr=subprocess.DEVNULL)
            with open(f"{folder}/perf") as out:
                stamps = sorted({float(line.split(",")[0]) for line in out if "," in line})
            delivered = len(rows) / (sum(row["seconds"] for row in rows) * 1000)
            ours, theirs = _jitter([row["time"] for row in rows]), _jitter(stamps)
            results.append((delivered, len(stamps) / (stamps[-1] * 1000), ours, theirs))
        worker.close()
    delivered, perfs, ours, theirs = (sorted(column)[1] for column in zip(*results, strict=True))
    measure = "Ticks delivered at 1 kHz for 10 s"
    yield Row(
        measure,
        f"{delivered:.2%}",
        f"{perfs:.1%} (perf)",
        "no count lost",
        "99.5%",
        delivered >= 0.995,
    )
    yield cheaper("p99 jitter at 1 kHz", ours, theirs, "perf", 5)


def ten_watchers():
    words = Words()

    def faults():
        return min(timed(subprocess.run, words.command("fault 100000")) for _ in range(5))

    with daemon_for_bench() as daemon:
        rivals = {"nothing": [], "ours": [_watch(EIGHT, "-I", "10")] * 10}
        rivals |= {
            name: [command] * 10
            for name, command in perf_modes(EIGHT, 10).items()
            if "record" not in name
        }

        def slowed(commands):
            with running(commands, daemon, 1.5):
                return faults()

        costs = interleaved(
            {name: _cost(commands, daemon, 1.5) for name, commands in rivals.items()}, 3
        )
        times = interleaved({name: lambda c=c: slowed(c) for name, c in rivals.items()}, 3)
    for measure, figures, target, scale in (
        ("Ten watchers of 8 events at 10 ms: share of a CPU", costs, 4, 1),
        ("Ten watchers: slowing of a fault-heavy workload", times, 3, times["nothing"]),
    ):
        extra = {name: (figure - figures["nothing"]) / scale for name, figure in figures.items()}
        peer = min((name for name in extra if "perf" in name), key=extra.get)
        yield cheaper(measure, extra["ours"], extra[peer], f"ten `{peer}`", target, "{:.1%}".format)


def rotation():
    words = Words()
    with daemon_for_bench() as daemon:
        client, worker = daemon.client(), Worker(words)

        def rotating():
            with client.start(words.specs(12), private=True):
                return taken_from_busy_cpus()

        costs = interleaved({"nothing": taken_from_busy_cpus, "rotating": rotating})
        share = (costs["rotating"] - costs["nothing"]) / len(CPUS)
        measure = "Rotating 12 breakpoints on 4 registers"
        yield Row(measure, f"{share:.2%} of a busy CPU", "", "", "under 1%", share < 0.01)

        worst, held = 0, []
        for _ in range(3):
            with client.start(words.specs(12)) as measurement:
                rounds = worker.do("steady 12 5000")
                counts = measurement.stop().counts
            worst = max(worst, *(abs(count.value / rounds - 1) for count in counts))
            held += [abs(count.value - rounds) <= count.error for count in counts]
        worker.close()
        result = f"{sum(held)} of {len(held)} intervals hold"
        yield Row(
            "Their worst error, steady load, 5 s", f"{worst:.1%}", "", result, "5%", worst <= 0.05
        )


def cgroups():
    """Two processes in different counted cgroups pass a byte to and fro on one CPU."""
    parent = cgroup_root() / f"pmc-bench-{os.getpid()}"
    folders = [parent / str(number) for number in range(500)]
    for folder in folders:
        folder.mkdir(parents=True)

    def per_switch(turns=30_000):
        pipes = [os.pipe(), os.pipe()]
        children = []
        for side in (0, 1):
            children.append(os.fork())
            if not children[-1]:
                (folders[side] / "cgroup.procs").write_text("0")
                os.sched_setaffinity(0, CPUS[:1])
                for _ in range(turns):
                    os.write(pipes[side][1], b"x")
                    os.read(pipes[1 - side][0], 1)
                os._exit(0)
        seconds = sum(sum(os.wait4(child, 0)[2][:2]) for child in children)
        for fd in (*pipes[0], *pipes[1]):
            os.close(fd)
        return seconds / (2 * turns)

    try:
        with daemon_for_bench() as daemon:
            client, bare = daemon.client(), interleaved({0: per_switch})[0]
            for counted in (folders[:2], folders[2:]):
                for folder in counted:
                    client.start(EIGHT, cgroup=folder)
                cost = interleaved({0: per_switch})[0]
                measure = (
                    f"A context switch, {folders.index(counted[-1]) + 1} cgroups with 8 events"
                )
                yield Row(
                    measure, shown(cost), f"{shown(bare)} (none)", f"{shown(cost - bare)} more"
                )
    finally:
        for folder in (*folders, parent):
            folder.rmdir()
