"""Scores pmcd's rotation and the kernel's on traces, with 12 events on 4 counters."""

import random
import statistics
from dataclasses import dataclass

from tests.estimator.library import load
from tests.estimator.traces import MS, SECOND

EVENTS, COUNTERS = 12, 4


@dataclass(frozen=True)
class Pmu:
    """Which references are always on, and how many groups the other counters need."""

    name: str
    groups: int
    references: tuple[str, ...]


FIXED = Pmu("fixed cycles and instructions", 3, ("cycles", "instructions"))
GENERAL = Pmu("cycles on a general counter", 4, ("cycles",))
BARE = Pmu("no references", 3, ())
PMUS = [FIXED, GENERAL, BARE]
KERNEL = Pmu("the kernel's round robin", EVENTS, ())


@dataclass(frozen=True)
class Score:
    """Errors and widths are relative to each window's truth, and leave out windows without any."""

    error: float  # the mean
    capped: float  # the mean with no window above 100%: a single quiet one can outweigh the rest
    held: float  # the share of intervals that hold the truth
    width: float  # the median half width


def replay(
    traces, pmu, *, runs=12, window_ns=SECOND, windows=None, slice_ns=10 * MS, tick_ns=0, seed=0
):
    """Yield (truth, value, half width) for the windows of `runs` measurements of each event.

    A measurement spans the trace unless `windows` is given. It starts at a random nanosecond,
    the same for every `pmu`, so that all methods cut rows alike and are scored on equal windows.
    """
    ffi, lib = load()
    for trace in traces:
        rng = random.Random(f"{trace.name} {seed}")
        count = windows or trace.ns // window_ns
        out = ffi.new("struct window[]", count)
        references = {
            name: ffi.from_buffer("double[]", getattr(trace, name)) for name in pmu.references
        }
        for event in trace.events:
            counts = ffi.from_buffer("double[]", event)
            source = ffi.new(
                "struct trace *",
                {"rows": len(event) - 1, "row_ns": trace.row_ns, "counts": counts, **references},
            )
            for place in range(runs):
                run = ffi.new("struct run *")
                run.seed, run.start_ns = rng.getrandbits(64), rng.randrange(trace.ns)
                run.slice_ns, run.window_ns, run.tick_ns = slice_ns, window_ns, tick_ns
                run.windows, run.groups, run.place = count, pmu.groups, place
                if pmu is KERNEL:
                    lib.replay_kernel(source, run, EVENTS, COUNTERS, out)
                else:
                    lib.replay_pmcd(source, run, out)
                yield from ((window.truth, window.value, window.half_width) for window in out)


def score(traces, pmu, **options) -> Score:
    """Summarise `replay`, which takes the same arguments."""
    windows = list(replay(traces, pmu, **options))
    errors = [abs(value - truth) / truth for truth, value, _ in windows if truth]
    return Score(
        statistics.fmean(errors),
        statistics.fmean(min(error, 1) for error in errors),
        statistics.fmean(abs(value - truth) <= half for truth, value, half in windows),
        statistics.median(half / truth for truth, _, half in windows if truth),
    )
