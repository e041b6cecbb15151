"""The result of `pmcctl stat`: one run, or several with their mean and spread."""

from __future__ import annotations

import math

from pmcctl import text
from pmcctl.cli.output import totals
from pmcctl.metrics import average
from pmcctl.snapshot import Snapshot
from pmcd.protocol.table import ABSENT, Sum, Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from pmcctl.cli.child import Outcome
    from pmcctl.cli.options import Options
    from pmcctl.cli.output.places import Places

_TIMES = ("elapsed", "user", "system")


class Run:
    def __init__(self, snapshot: Snapshot, outcome: Outcome) -> None:
        self.snapshot = snapshot
        self.outcome = outcome

    def times(self) -> dict[str, float | None]:
        times = {name: getattr(self.outcome, name) for name in _TIMES}
        return {name: seconds and round(seconds, 9) for name, seconds in times.items()}


def mean_of(snapshots: Sequence[Snapshot]) -> Snapshot:
    """Runs in which an event was not counted are left out of its mean."""
    if len(snapshots) == 1:
        return snapshots[0]
    tables, sums, per_cpu = [snapshot.table for snapshot in snapshots], [], []
    for event in range(len(tables[0].sums)):
        pairs = zip(tables, snapshots, strict=True)
        own = [table for table, run in pairs if run.counts[event].value is not None] or tables
        total = Sum(*map(sum, zip(*(table.sums[event] for table in own), strict=True)))
        value, raw = (_rounded(number, len(own)) for number in total[:2])
        sums.append(
            Sum._make(
                [value, raw, *(t / len(own) for t in total[2:6]), total.spread / len(own) ** 2]
            )
        )
        for values in zip(*(table.cpus_of(event) for table in own), strict=True):
            per_cpu.append(ABSENT if ABSENT in values else _rounded(sum(values), len(values)))
    elapsed, cycles = (
        sum(getattr(t, name) for t in tables) // len(tables) for name in ("elapsed", "cycles")
    )
    last = snapshots[-1]
    table = Table(tables[-1].end, elapsed, sums, per_cpu, cycles)
    mean = Snapshot(last.about, table.pack(), [gap for run in snapshots for gap in run.gaps])
    mean.running = False
    # A table holds whole numbers, and a mean need not be one.
    for index, count in enumerate(mean.counts):
        known = [v for run in snapshots if (v := run.counts[index].value) is not None]
        if known and sum(known) % len(known):
            count.value = sum(known) / len(known)
    mean.metrics[:] = map(average, zip(*(run.metrics for run in snapshots), strict=True))
    return mean


def deviation(values: Sequence[float | None]) -> float | None:
    """The sample standard deviation of those that there are."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return None
    mean = sum(known) / len(known)
    return math.sqrt(sum((value - mean) ** 2 for value in known) / (len(known) - 1))


def report(runs: Sequence[Run], options: Options, places: Places | None) -> str:
    mean = mean_of([run.snapshot for run in runs])
    deviations = list(map(deviation, zip(*(_values(run.snapshot) for run in runs), strict=True)))
    if options.separator is not None:
        from pmcctl.cli.output.perf_columns import rows, separator_of

        # perf gives the standard error of the mean, relative to the mean.
        spreads = [
            (spread or 0) / math.sqrt(len(runs)) / (count.value or 1)
            for spread, count in zip(deviations, mean.counts, strict=False)
        ]
        lines = map(separator_of(options).join, rows(mean, places, spreads * (len(runs) > 1)))
        return "".join(f"{line}\n" for line in lines)
    if not options.format:
        return "".join(f"{line}\n" for line in _lines(runs, mean, deviations, options, places))
    from pmcctl.cli.output import machine_readable as data

    if options.format == "csv":
        header = [*data.csv_header(places), "run", *_TIMES]
        body = [
            [*row, number, *run.times().values()]
            for number, run in enumerate(runs, 1)
            for row in data.csv_rows(run.snapshot, places)
        ]
        return data.csv_text([header, *body])
    fields = data.as_dict(mean, places) | {"command": options.command} | _mean_times(runs)
    fields["status"] = runs[-1].outcome.status
    fields.pop("ended", None)
    if len(runs) > 1:
        for item, spread in zip(fields["events"] + fields["metrics"], deviations, strict=True):
            item["stddev"] = spread
        fields["runs"] = [
            data.as_dict(run.snapshot, places) | run.times() | {"status": run.outcome.status}
            for run in runs
        ]
    return data.json_line(fields)


def _values(snapshot: Snapshot) -> list[float | None]:
    return [*(c.value for c in snapshot.counts), *(m.value for m in snapshot.metrics)]


def _rounded(total: int, parts: int) -> int:
    return (2 * total + parts) // (2 * parts)


def _mean_times(runs: Sequence[Run]) -> dict[str, Any]:
    columns = {name: [run.times()[name] for run in runs] for name in _TIMES}
    return {
        name: None if None in t else sum(filter(None, t)) / len(t) for name, t in columns.items()
    }


def _lines(
    runs: Sequence[Run],
    mean: Snapshot,
    deviations: list[float | None],
    options: Options,
    places: Places | None,
) -> Iterator[str]:
    import shlex

    command, scope = text.printable(shlex.join(options.command)), text.scope_text(mean.about)
    own = options.command and mean.about.scope["kind"] == "process" and not options.pid
    title = (
        command
        if own
        else f"{scope}, {text.span_text(mean)}" + f", while running {command}" * bool(command)
    )
    yield ""
    yield f"Counts for {title}" + f" (mean of {len(runs)} runs)" * (len(runs) > 1)
    yield ""
    if len(runs) > 1:
        rows = [
            [
                str(number),
                f"{run.outcome.elapsed:.6f}",
                *(text.marked(c, c.value) for c in run.snapshot.counts),
            ]
            for number, run in enumerate(runs, 1)
        ]
        yield from _in_blocks(["run", "elapsed", *mean.about.names], rows)
        yield ""
    spreads = list(map(_percent, deviations, _values(mean)))
    yield from totals.body(mean, places, spreads=spreads, totals_only=not places)
    yield ""
    for name, seconds in _mean_times(runs).items():
        if seconds is not None:
            spread = _percent(deviation([run.times()[name] for run in runs]), seconds)
            spread = spread and f"stddev {spread:>7}"
            yield f"{seconds:14.6f} seconds {name:<8}{spread}".rstrip()
    yield from _failures(runs)


def _in_blocks(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    """As many tables as it takes to fit the width, each with the first column."""
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    first = 1
    while first < len(header):
        last = first + 1
        while last < len(header) and widths[0] + sum(widths[first : last + 1]) <= text.width():
            last += 1
        yield from [""] * (first > 1)
        yield from text.columns([[row[0], *row[first:last]] for row in (header, *rows)], ">")
        first = last


def _failures(runs: Sequence[Run]) -> Iterator[str]:
    """So that a command that crashed does not pass for a quick one."""
    statuses = [run.outcome.status for run in runs if run.outcome.status]
    if statuses:
        which = f"{len(statuses)} of the {len(runs)} runs" if len(runs) > 1 else "the command"
        killed = f" (signal {statuses[0] - 128})" * (statuses[0] > 128)
        yield ""
        yield f"{which} ended with status {statuses[0]}{killed}"


def _percent(spread: float | None, mean: float | None) -> str:
    return "" if spread is None else f"{100 * spread / abs(mean or 1):.2f}%"
