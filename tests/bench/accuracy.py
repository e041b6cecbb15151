"""Accuracy of the multiplexing estimator beside its targets, as Markdown.

    python -m tests.bench.accuracy [TRACE_DIR]

TRACE_DIR holds CSV files of 10 ms rows; without it, only synthetic traces are replayed.

Counts are spread evenly within a row, so a slice that cuts one learns something about the rest of
it. Both methods therefore start at the same random offsets from the rows. That still favours short
runs on the PMU over the kernel's long ones, so one line repeats the comparison with slices four
rows long, where little is left to be learnt that way.
"""

import argparse
import statistics
from dataclasses import astuple
from pathlib import Path

from tests.estimator.replay import BARE, FIXED, GENERAL, KERNEL, PMUS, Score, score
from tests.estimator.traces import CLASSES, MS, SECOND, recorded, synthetic

GAIN_TARGETS = {FIXED: "2x", GENERAL: "1.5x", BARE: "none"}
SEEDS = 16
RECORDED_RUNS = 48


def table(title, header, rows):
    print(f"\n### {title}\n")
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(cells), "|")


def mean(scores) -> Score:
    """Each trace counts the same, however long it is."""
    return Score(*map(statistics.fmean, zip(*map(astuple, scores), strict=True)))


def comparison(name, pmu, kernel, ours, gain_target, held_target):
    return [
        name,
        pmu.name,
        f"{kernel.error:.2%}",
        f"{ours.error:.2%}",
        f"{kernel.error / ours.error:.2f}x",
        f"{kernel.capped / ours.capped:.2f}x",
        gain_target,
        f"{ours.held:.1%}",
        held_target,
        f"±{ours.width:.1%}",
    ]


COMPARISON = [
    *("Traces", "PMU", "Kernel's error", "pmcd's error", "Gain", "Gain, errors capped at 100%"),
    *("Target", "Interval holds", "Target", "Median half width"),
]


def report_recorded(traces):
    def scores(pmu, **options):
        return [score([trace], pmu, runs=RECORDED_RUNS, **options) for trace in traces]

    each = {pmu: scores(pmu) for pmu in [KERNEL, *PMUS]}
    kernel = mean(each[KERNEL])
    rows = [
        comparison("all", pmu, kernel, mean(each[pmu]), GAIN_TARGETS[pmu], "93%") for pmu in PMUS
    ]
    ticked = mean(scores(FIXED, tick_ns=MS))
    rows.append(comparison("all, read every 1 ms", FIXED, kernel, ticked, "none", "93%"))
    slow = {"slice_ns": 40 * MS, "window_ns": 4 * SECOND}
    slow_kernel = mean(scores(KERNEL, **slow))
    for pmu in PMUS:
        ours = mean(scores(pmu, **slow))
        rows.append(comparison("all, 40 ms slices, 4 s", pmu, slow_kernel, ours, "none", "93%"))
    table("Recorded traces, 1 s windows, 12 events on 4 counters", COMPARISON, rows)

    def gain_without(index):
        theirs, ours = (each[pmu][:index] + each[pmu][index + 1 :] for pmu in (KERNEL, FIXED))
        return f"{mean(theirs).error / mean(ours).error:.2f}x" if ours else ""

    table(
        "Each recorded trace: mean error (and how often the interval holds)",
        ["Trace", KERNEL.name, *(pmu.name for pmu in PMUS), "Gain of the others, fixed counters"],
        [
            [
                trace.name,
                f"{each[KERNEL][index].error:.2%}",
                *(f"{each[pmu][index].error:.2%} ({each[pmu][index].held:.1%})" for pmu in PMUS),
                gain_without(index),
            ]
            for index, trace in enumerate(traces)
        ],
    )


def report_synthetic(classes):
    rows = []
    for kind, traces in classes.items():
        kernel = score(traces, KERNEL)
        for pmu in PMUS:
            rows.append(comparison(kind, pmu, kernel, score(traces, pmu), "about 1x", "90%"))
    table("Synthetic traces, 1 s windows, 12 events on 4 counters", COMPARISON, rows)


def report_totals(classes):
    lengths = {0.1: 24, 0.3: 24, 1: 24, 5: 12, 300: 1}  # seconds: runs

    def cell(traces, pmu, seconds, runs):
        total = score(traces, pmu, runs=runs, window_ns=round(seconds * SECOND), windows=1)
        return f"{total.held:.0%} (±{total.width:.1%})"

    table(
        "Totals from a cold start: how often the interval holds (and its median half width)",
        ["Traces", "PMU", *(f"{seconds} s" for seconds in lengths)],
        [
            [kind, pmu.name, *(cell(traces, pmu, *length) for length in lengths.items())]
            for kind, traces in classes.items()
            for pmu in (FIXED, BARE)
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace_dir", nargs="?", type=Path, metavar="TRACE_DIR")
    directory = parser.parse_args().trace_dir
    real = {}
    if directory:
        real["recorded"] = [recorded(path) for path in sorted(directory.glob("*.csv"))]
        if not real["recorded"]:
            parser.error(f"{directory} holds no CSV files")
        report_recorded(real["recorded"])
    classes = {kind: [synthetic(kind, seed) for seed in range(SEEDS)] for kind in CLASSES}
    report_synthetic(classes)
    report_totals(real | classes)


if __name__ == "__main__":
    main()
