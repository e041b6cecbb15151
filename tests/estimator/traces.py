"""Workloads to replay: recorded ones from CSV files, and seeded synthetic ones."""

import csv
import functools
import itertools
import math
import random
from array import array
from dataclasses import dataclass
from pathlib import Path

MS = 1_000_000
SECOND = 1000 * MS
CYCLES_PER_MS = 3e6
SYNTHETIC_ROWS = 10_000


@dataclass(frozen=True)
class Trace:
    """Running totals at the edges of equally long rows."""

    name: str
    row_ns: int
    cycles: array
    instructions: array
    events: list[array]

    @classmethod
    def from_rows(cls, name, row_ns, rows):
        """Each row holds cycles, instructions and then the events."""
        cycles, instructions, *events = (
            array("d", itertools.accumulate(column, initial=0))
            for column in zip(*rows, strict=True)
        )
        return cls(name, row_ns, cycles, instructions, events)

    @property
    def ns(self):
        return (len(self.cycles) - 1) * self.row_ns


def recorded(path: Path) -> Trace:
    """Read 10 ms rows under a header of Intel's event names."""
    references = ["CPU_CLK_UNHALTED.THREAD", "INST_RETIRED.ANY"]
    with path.open(newline="") as file:
        reader = csv.DictReader(file)
        names = references + [name for name in reader.fieldnames if name not in references]
        rows = [[float(row[name]) for name in names] for row in reader]
    return Trace.from_rows(path.stem, 10 * MS, rows)


def _log_uniform(rng, low, high):
    return low * (high / low) ** rng.random()


def _behaviour(rng, busy):
    """Mean counts per ms. The references explain the first event wholly, the second in part,
    and the last two, of which one is rare, not at all."""
    cycles = CYCLES_PER_MS * busy
    instructions = cycles * rng.uniform(0.4, 3)
    return [
        cycles,
        instructions,
        instructions / 5,
        cycles * _log_uniform(rng, 0.001, 0.01),
        _log_uniform(rng, 300, 10_000),
        _log_uniform(rng, 0.03, 0.3),
    ]


def _steady(rng):
    return itertools.repeat(_behaviour(rng, 1))


def _phased(rng):
    """Phases of 50 ms to 2 s, half of them with the CPU partly idle."""
    while True:
        behaviour = _behaviour(rng, rng.choice([1, _log_uniform(rng, 0.02, 1)]))
        yield from itertools.repeat(behaviour, round(_log_uniform(rng, 50, 2000)))


def _bursty(rng):
    """Bursts of 2 to 30 ms at 20 times the rate. Half the traces hide them from the references."""
    calm = _behaviour(rng, 0.05)
    hidden = rng.choice([0, 2])
    burst = calm[:hidden] + [20 * mean for mean in calm[hidden:]]
    while True:
        yield from itertools.repeat(calm, round(rng.expovariate(1 / 100)))
        yield from itertools.repeat(burst, round(_log_uniform(rng, 2, 30)))


def _square_wave(rng, period):
    high = period * rng.uniform(0.2, 0.6)
    first, second = _behaviour(rng, 1), _behaviour(rng, rng.choice([1, 0.05]))
    return (first if ms % period < high else second for ms in itertools.count())


def _periodic(rng):
    """Any period from 5 to 250 ms."""
    return _square_wave(rng, _log_uniform(rng, 5, 250))


def _resonant(rng):
    """The periods of the rotations themselves, which fixed slices would lock on to."""
    return _square_wave(rng, rng.choice([10, 20, 30, 40, 60, 120]))


CLASSES = {
    "steady": _steady,
    "phased": _phased,
    "bursty": _bursty,
    "periodic": _periodic,
    "resonant": _resonant,
}


def _poisson(rng, mean):
    if mean > 30:
        return max(0, round(rng.gauss(mean, math.sqrt(mean))))
    count, product, limit = 0, rng.random(), math.exp(-mean)
    while product > limit:
        count, product = count + 1, product * rng.random()
    return count


@functools.cache
def synthetic(kind: str, seed: int) -> Trace:
    """Ten seconds in rows of 1 ms, so that a slice sees little that lies outside it."""
    rng = random.Random(f"{kind} {seed}")
    rows = []
    for cycles, instructions, *means in itertools.islice(CLASSES[kind](rng), SYNTHETIC_ROWS):
        pace = rng.uniform(0.9, 1.1)
        counts = [_poisson(rng, mean * pace * rng.uniform(0.8, 1.2)) for mean in means]
        rows.append([round(cycles), round(instructions * pace), *counts])
    return Trace.from_rows(f"{kind} {seed}", MS, rows)
