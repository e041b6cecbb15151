"""`python -m tests.bench [PART...]`: the table of docs/performance.md. It needs root, and quiet."""

import os
import shutil
import sys

from tests.bench import commands, load, reads, recordings, ticks

PARTS = {
    part.__name__: part
    for part in (
        *(ticks.tick_cost, ticks.one_kilohertz, ticks.ten_watchers, ticks.rotation, ticks.cgroups),
        *(reads.reads, reads.regions, reads.footprint),
        *(commands.commands, commands.many_threads),
        *(recordings.size, recordings.queries, load.under_load),
    )
}
TRACEFS = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")  # node_exporter wants the second


def main(names):
    if unknown := set(names) - set(PARTS):
        sys.exit(f"no such part: {', '.join(unknown)}; there are {', '.join(PARTS)}")
    if os.geteuid() or not (shutil.which("perf") and shutil.which("prometheus-node-exporter")):
        sys.exit("run it as root, after: apt-get install linux-perf prometheus-node-exporter")
    if not all(os.path.isdir(f"{folder}/events") for folder in TRACEFS):
        mounts = [f"mount -t tmpfs none {os.path.dirname(TRACEFS[1])}", f"mkdir {TRACEFS[1]}"]
        mounts += [
            f"{{ test -d {path}/events || mount -t tracefs none {path}; }}" for path in TRACEFS
        ]
        script = " && ".join([*mounts, 'exec "$@"'])
        os.execvp("unshare", ["unshare", "-m", "sh", "-c", script, "sh", *sys.orig_argv])
    print("| Measure | pmcd | Beside | Result | Target | |\n|---|---|---|---|---|---|")
    for name in names or PARTS:
        for row in PARTS[name]():
            print(row, flush=True)


main(sys.argv[1:])
