"""The daemon's cost with 200 events, on 26 and on 256 simulated CPUs: python -m tests.sim.scale

Costs are the daemon's CPU time, with the simulator's functions standing in for system calls.
"""

import re
import statistics
import time
from contextlib import closing, suppress
from pathlib import Path

from tests.sim.events import raw, specs
from tests.sim.machine import Machine
from tests.sim.rig import Rig

EVENTS = specs(raw(200))
SIZES = (26, 256)
COUNTERS = 6
MOST_RATIO, MOST_MEGABYTES = 12, 150
SECONDS = 5


class Meter:
    """The loop's threads rotate all the time, so they are metered apart from the others."""

    def __init__(self, pid):
        self._process = Path(f"/proc/{pid}")

    def _threads(self):
        """The milliseconds that each has run, by its number and whether it is the loop's."""
        spent = {}
        for thread in (self._process / "task").iterdir():
            with suppress(OSError):  # idle worker threads end
                in_loop = (thread / "comm").read_text() == "pmc-loop\n"
                nanoseconds = int((thread / "schedstat").read_text().split()[0])
                spent[thread.name, in_loop] = nanoseconds / 1e6
        return spent

    def cost(self, action):
        """Milliseconds in the loop's threads, and in the rest."""
        before = self._threads()
        action()
        costs = {True: 0, False: 0}
        for thread, spent in self._threads().items():
            costs[thread[1]] += spent - before.get(thread, 0)
        return costs[True], costs[False]

    def per_second(self):
        time.sleep(1.5 - time.time() % 1)  # half way between two ticks
        return [cost / SECONDS for cost in self.cost(lambda: time.sleep(SECONDS))]

    def megabytes(self):
        """Resident now, less the simulator's shared memory."""
        kilobytes = 0
        for mapping in re.split(r"\n(?=[0-9a-f]+-)", (self._process / "smaps").read_text()):
            if "memfd:simulator" not in mapping:
                kilobytes += int(re.search(r"^Rss: +(\d+)", mapping, re.MULTILINE)[1])
        return kilobytes / 1000


def measure(cpus):
    with closing(Machine(cpus=cpus, counters=COUNTERS)) as machine:
        machine.world.paper = True
        with closing(Rig(machine)) as rig:
            return _measure(rig)


def _read_cost(client, meter):
    return statistics.median(meter.cost(lambda: client.read("wide"))[1] for _ in range(15))


def _measure(rig):
    client, meter = rig.root, Meter(rig.process.pid)
    costs, memory = {}, []
    client.start(EVENTS[:1]).stop()
    costs["start, ms"] = meter.cost(lambda: client.start(EVENTS, name="wide"))[1]
    time.sleep(1)
    costs["read, ms"] = _read_cost(client, meter)
    costs["rotation, ms a second"], costs["public tick, ms"] = meter.per_second()
    memory.append(meter.megabytes())
    costs["stop, ms"] = meter.cost(lambda: client.stop("wide"))[1]

    client.start(EVENTS, name="wide", record=1)
    costs["tick with recording, ms"] = meter.per_second()[1]
    memory.append(meter.megabytes())
    rows = []
    reading = meter.cost(lambda: rows.extend(client.history("wide")))[1]
    costs["history, ms a row"] = reading / len(rows)
    memory.append(meter.megabytes())

    rig.restart()
    costs["read after a restart, ms"] = _read_cost(client, Meter(rig.process.pid))
    return costs, max(memory)


def main():
    (small, small_memory), (large, large_memory) = map(measure, SIZES)
    print(f"| {len(EVENTS)} events | {SIZES[0]} CPUs | {SIZES[1]} CPUs | Ratio | Target |")
    print("|---|--:|--:|--:|---|")
    for name in small:
        ratio = large[name] / small[name]
        verdict = f"{MOST_RATIO}x: {'met' if ratio <= MOST_RATIO else 'missed'}"
        print(f"| {name} | {small[name]:,.1f} | {large[name]:,.1f} | {ratio:.1f}x | {verdict} |")
    verdict = f"{MOST_MEGABYTES} MB: {'met' if large_memory < MOST_MEGABYTES else 'missed'}"
    print(f"| resident memory, MB | {small_memory:.0f} | {large_memory:.0f} | | {verdict} |")


if __name__ == "__main__":
    main()
