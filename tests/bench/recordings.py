"""History: its size on disk beside perf's, and queries through the command."""

import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import zstandard

from tests.bench import store
from tests.bench.harness import (
    EIGHT,
    PMCCTL,
    cheaper,
    daemon_for_bench,
    interleaved,
    whole_process,
    within,
)
from tests.support.needs import CPUS
from tests.support.work import Words

KEEP_ALL = 'retention = {full = "forever", size = "1TB", size_per_user = "1TB"}'


def _bursty(words):
    orders = (
        order
        for n in range(1, 4000)
        for order in (f"fault {n * 7919 % 5000 + 1}", f"sleep {n * 31 % 200}")
    )
    return subprocess.Popen(words.command(*orders))


def size():
    """The two intervals run side by side, each in a daemon of its own."""
    plans = {10: 60, 1000: 900}  # milliseconds, and for how many seconds
    with (
        daemon_for_bench() as fast,
        daemon_for_bench() as slow,
        tempfile.TemporaryDirectory() as folder,
        _bursty(Words()) as load,
    ):
        perfs = []
        for daemon, (interval, seconds) in zip((fast, slow), plans.items(), strict=True):
            daemon.run("start", *EIGHT, "--record", interval, "--for", seconds)
            perf = ["perf", "stat", "-a", "-A", "-x,", "-I", str(interval), "-e", ",".join(EIGHT)]
            perfs.append(
                subprocess.Popen([*perf, "-o", f"{folder}/{interval}", "sleep", str(seconds)])
            )
        for daemon, perf, interval, target in zip((fast, slow), perfs, plans, (6, 3), strict=True):
            perf.wait()
            daemon.run("stop")
            values = len(daemon.lines("history")) * len(EIGHT) * len(CPUS)
            ours = (
                sum(path.stat().st_size for path in daemon.state.rglob("*") if path.is_file())
                / values
            )
            text = Path(folder, str(interval)).read_bytes()
            theirs = len(zstandard.compress(text)) / text.count(b"CPU")
            measure = f"Bytes a value, {plans[interval]} s at {interval} ms, all files"
            yield cheaper(measure, ours, theirs, "perf's CSV through zstd", target, "{:.2f}".format)
        load.kill()


def queries():
    events = [
        {"event": name, "spec": name, "unit": "", "scale": 1.0, "level": False, "reason": None}
        for name in EIGHT
    ]
    about = {
        "id": 1,
        "name": "week",
        "owner": "root",
        "scope": {"kind": "machine"},
        "private": False,
    }
    about |= {"cpus": list(range(64)), "events": events, "attached": False}
    description = {"shape": "week", "about": about, "classes": [["software"]] * 8}
    series = replace(store.WEEK_SERIES, description=description)
    with (
        daemon_for_bench(KEEP_ALL, start=False) as small,
        daemon_for_bench(KEEP_ALL, start=False) as large,
    ):
        end = time.time_ns()
        for daemon, weeks in ((small, 1), (large, 10)):
            daemon.state.mkdir()
            store.generate(daemon.state, weeks, series, end)
            daemon.start()
            daemon.run("start", *EIGHT)
        hour = ["--since", "-50h", "--until", "-49h"]
        lines = {
            "one hour": hour,
            "one hour as CSV": [*hour, "--csv"],
            "one hour as JSON, with every CPU": [*hour, "--json"],
            "the week at `--step 1h`": ["--since", "-7d", "--step", "1h"],
        }
        rivals = {"read": whole_process([PMCCTL, "read"], small)}
        for name, words in lines.items():
            for daemon in (small, large):
                rivals[name, daemon] = whole_process([PMCCTL, "history", "week", *words], daemon)
        times = interleaved(rivals, 9)
    for name in lines:
        row = within(
            f"History of a week of 64 CPUs x 8 events: {name}",
            times[name, small],
            times["read"],
            "`pmcctl read`",
            10,
        )
        row.result += (
            f"; {times[name, large] / times[name, small]:.2f}x that in a store of ten weeks"
        )
        yield row
