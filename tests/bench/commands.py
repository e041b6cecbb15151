"""Whole commands, beside the interpreter's own start-up or beside perf."""

import sys

from tests.bench.harness import EIGHT, PMCCTL, daemon_for_bench, interleaved, whole_process, within
from tests.support.work import Words, Worker

_TARGETS = {"read": 3, "stat true": 4}


def commands():
    with daemon_for_bench() as daemon:
        daemon.run("start", *EIGHT, "--record", "1s")
        daemon.run("stat", "-r3", "--name", "runs", "true")
        lines = ["read", "read --json", "stat true", "status", "history", "diff runs runs"]
        lines += ["explain l2cache-access:u --cpu amd-zen4", "doctor"]
        rivals = {line: whole_process([PMCCTL, *line.split()], daemon) for line in [*lines, "list"]}
        rivals["python"] = whole_process([sys.executable, "-c", "pass"])
        rivals["perf list"] = whole_process(["perf", "list"])
        times = interleaved(rivals, 25)
    for line in lines:
        yield within(
            f"`pmcctl {line}`", times[line], times["python"], "`python -c pass`", _TARGETS.get(line)
        )
    yield within("`pmcctl list`", times["list"], times["perf list"], "`perf list`", 2)


def many_threads():
    worker = Worker(Words())
    worker.do("park 1000")
    words = ["stat", "-e", ",".join(EIGHT), "-p", str(worker.pid), "true"]
    with daemon_for_bench() as daemon:
        times = interleaved(
            {
                "ours": whole_process([PMCCTL, *words], daemon),
                "perf": whole_process(["perf", *words]),
            },
            9,
        )
    worker.close()
    yield within("`stat -p` of 1,000 threads, 8 events", times["ours"], times["perf"], "perf", 1)
