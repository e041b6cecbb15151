"""Whole commands, beside the interpreter's own start-up or beside perf."""

import subprocess
import sys
import time
from contextlib import closing

from tests.bench.harness import EIGHT, PMCCTL, daemon_for_bench, interleaved, whole_process, within
from tests.support.work import Words, Worker

_TARGETS = {"read": 3, "stat true": 4}
_EXPLAINED = ["l2cache-access:u --cpu amd-zen4", "uops_issued.any --cpu intel-sapphirerapids"]
_TARGETS |= {f"explain {words}": 5.5 for words in _EXPLAINED}


def commands():
    with daemon_for_bench() as daemon:
        daemon.run("start", *EIGHT, "--record", "1s")
        daemon.run("stat", "-r3", "--name", "runs", "true")
        lines = ["read", "read --json", "stat true", "status", "history", "diff runs runs"]
        lines += [*(f"explain {words}" for words in _EXPLAINED), "doctor"]
        rivals = {line: whole_process([PMCCTL, *line.split()], daemon) for line in [*lines, "list"]}
        rivals["python"] = whole_process([sys.executable, "-c", "pass"])
        rivals["perf list"] = whole_process(["perf", "list"])
        times = interleaved(rivals, 25)
    for line in lines:
        yield within(
            f"`pmcctl {line}`", times[line], times["python"], "`python -c pass`", _TARGETS.get(line)
        )
    yield within("`pmcctl list`", times["list"], times["perf list"], "`perf list`", 2)


def _until_output(command, daemon):
    def measure():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        started = time.perf_counter()
        with subprocess.Popen(command, env=daemon.environment, **pipes) as process:
            assert process.stdout.readline()
            return time.perf_counter() - started

    return measure


def many_threads():
    words = ["stat", "-e", ",".join(EIGHT), "-p"]
    with daemon_for_bench() as daemon, closing(Worker(Words())) as worker:
        worker.do("park 1000")
        ours, perf = ([name, *words, str(worker.pid), "echo"] for name in (PMCCTL, "perf"))
        for name, how, target in (("starts", _until_output, 1), ("ends", whole_process, None)):
            times = interleaved({"ours": how(ours, daemon), "perf": how(perf, daemon)}, 15)
            measure = f"`stat -p` of 1,000 threads, 8 events, until it {name}"
            yield within(measure, times["ours"], times["perf"], "perf", target)
