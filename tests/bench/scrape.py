"""The cost of one scrape of 32 events on 26 and on 256 simulated CPUs, as Markdown.

    python -m tests.bench.scrape [--scrapes N]

CPU time is the exporter's and that of the daemon's main thread, less what they use between scrapes.
"""

import argparse
import statistics
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.export.support import Exporter, fetch
from tests.sim.events import CYCLES, INSTRUCTIONS, PORTABLE, raw, specs
from tests.sim.machine import Machine
from tests.sim.rig import Rig, steady_span

SIZES = (26, 256)
MODES = {"default": [], "`--per cpu`": ["--per", "cpu"]}
# So that all 32 are public, and counted all the time.
CONFIG = 'access.anyone.events = ["software", "portable", "core"]'
EVENTS = [CYCLES, INSTRUCTIONS, *PORTABLE, *raw(22)]


def cpu_seconds(rig, exporter):
    daemon = int(Path(f"/proc/{rig.process.pid}/schedstat").read_text().split()[0]) / 1e9
    process_clock = ~exporter.process.pid << 3 | 2  # as clock_getcpuclockid makes it
    return daemon + time.clock_gettime(process_clock)


def measure(rig, exporter, scrapes):
    """Series, bytes, the median seconds of a scrape, and its mean CPU seconds."""
    page = exporter.scrape()
    assert len(page.find("pmc_events_total")) == len(EVENTS), page.text
    times, before = [], cpu_seconds(rig, exporter)
    for _ in range(scrapes):
        start = time.perf_counter()
        with fetch(exporter.url) as reply:
            reply.read()
        times.append(time.perf_counter() - start)
    busy = cpu_seconds(rig, exporter)
    time.sleep(sum(times))
    idle = cpu_seconds(rig, exporter) - busy
    used = (busy - before - idle) / scrapes
    return len(page.samples), len(page.text), statistics.median(times), used


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scrapes", type=int, default=100)
    scrapes = parser.parse_args().scrapes
    results = {}
    for cpus in SIZES:
        with ExitStack() as stack:
            machine = stack.enter_context(closing(Machine(cpus=cpus, counters=len(EVENTS))))
            rig = stack.enter_context(closing(Rig(machine, CONFIG)))
            steady_span(rig.root.start(specs(EVENTS), name="bench"), 1)
            for mode, words in MODES.items():
                with closing(Exporter(rig, *words)) as exporter:
                    results[mode, cpus] = measure(rig, exporter, scrapes)
    print("| Mode | CPUs | Series | KiB | Time, ms | CPU, ms | CPU, against 26 CPUs |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for mode in MODES:
        for cpus in SIZES:
            series, size, seconds, used = results[mode, cpus]
            ratio = used / results[mode, SIZES[0]][3]
            print(
                f"| {mode} | {cpus} | {series:,} | {size / 1024:,.0f} | {seconds * 1e3:.1f} "
                f"| {used * 1e3:.1f} | {ratio:.1f} |"
            )


if __name__ == "__main__":
    main()
