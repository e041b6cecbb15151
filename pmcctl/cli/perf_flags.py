"""The flags of `perf stat` that `pmcctl stat` does not have, each with what to do instead."""

from __future__ import annotations

from pmcd.errors import UsageError

_INSTEAD = {
    "-B --big-num --no-big-num": "tables always have separators; --csv and -x have none",
    "-D --delay": "start it, then use `pmcctl stat -p PID`, or take snapshots with the library",
    "-g --group": "write the group in braces: -e '{cycles,instructions}'",
    "-i --no-inherit": "count one thread alone with -t TID",
    "--topdown --td-level": "use -e @topdown",
    "--metric-only --metric-no-group --metric-no-merge": "metrics come beside the counts",
    "-n --null": "use -e task-clock",
    "-c --scale --no-scale": "--json has both `value` and `raw`",
    "-S --sync": "run `sync` first",
    "-T --transaction --smi-cost --iostat": "name the events with -e; see `pmcctl list`",
    "-v -vv -vvv --verbose": "`pmcctl explain SPEC` shows what is opened",
    "-q --quiet": "use -o /dev/null",
    "-b --bpf-prog --bpf-counters --bpf-attr-map": "counters are always shared; leave it out",
    "--all-user": "add :u to each event",
    "--all-kernel": "add :k to each event",
    "--interval-count": "use `pmcctl watch -e SPECS -I INTERVAL --count N`",
    "--interval-clear": "use `pmcctl top`",
    "--timeout": "run `timeout` as the command, or use `pmcctl start --for`",
    "--per-thread": "count a thread with -t TID",
    "--per-die --per-cache --per-cluster --percore-show-thread": "use --per core, socket or node",
    "--no-merge --hybrid-merge --cputype": "use --per pmu, or name the PMU: cpu_core/cycles/",
    "--for-each-cgroup": "start one measurement for each cgroup: pmcctl start -G",
    "--pre --post": "run those from the shell, around pmcctl",
    "--log-fd": "use -o /dev/fd/N",
    "--table": "-r always shows each run",
    "--summary --no-csv-summary": "tables always end with the totals",
    "--filter": "tracepoints cannot be filtered; narrow the scope with -p or -G",
    "--control": "take snapshots from inside the program, with the library",
    "--pfm-events": "-e takes libpfm's names too",
}


def refusal(word: str) -> UsageError:
    flag = word.partition("=")[0] if word.startswith("--") else word[:2]
    for flags, instead in _INSTEAD.items():
        if flag in flags.split():
            return UsageError(f"stat does not have perf's {flag}: {instead}")
    return UsageError(f"stat has no option {flag!r}; see `pmcctl stat --help`")
