"""`pmcctl stat`."""

from __future__ import annotations

import argparse
import sys
import time
from contextlib import ExitStack, suppress

from pmcctl.cli.child import Child, Outcome
from pmcctl.cli.options import Options, Parser, connect, interval, masks_of, positive, scope_of
from pmcctl.cli.output.places import Places
from pmcctl.cli.output.runs import Run, report
from pmcctl.client import Client
from pmcctl.measurement import Measurement
from pmcctl.snapshot import Snapshot
from pmcd.errors import DaemonGone, NotFound, UsageError
from pmcd.protocol.frames import MAX_REQUEST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import TextIO

DEFAULT_EVENTS = [
    *("task-clock", "context-switches", "cpu-migrations", "page-faults"),
    *("cycles", "instructions", "branches", "branch-misses"),
]
DETAILS = [
    ["L1-dcache-loads", "L1-dcache-load-misses", "LLC-loads", "LLC-load-misses"],
    ["L1-icache-loads", "L1-icache-load-misses", "dTLB-loads", "dTLB-load-misses"],
    ["iTLB-loads", "iTLB-load-misses", "L1-dcache-prefetches", "L1-dcache-prefetch-misses"],
]


class _StatParser(Parser):
    def parse(self, words: Sequence[str]) -> Options:
        options, unknown = self.parse_known_args(words)
        if unknown:
            from pmcctl.cli.perf_flags import refusal

            raise refusal(unknown[0])
        options.command = options.command[options.command[:1] == ["--"] :]
        return options


def parser() -> Parser:
    parser = _StatParser(
        "stat",
        "Counts a command from its exec to its exit, with its threads and children, or counts a\n"
        "scope while the command runs. The result goes to standard error.",
        "pmcctl stat make\npmcctl stat -e cycles:u,instructions:u -r 5 -- ./bench --fast\n"
        "pmcctl stat -a -I 1000 sleep 10\npmcctl stat -p 1234",
    )
    add = parser.add_argument
    parser.add_events()
    add("-d", "--detailed", action="count", default=0, help="add cache events; up to three times")
    parser.add_scope()
    add("-I", "--interval-print", dest="interval", type=interval, help="also print each interval")
    add("-r", "--repeat", type=positive, default=1, metavar="N", help="run it N times")
    add("-o", "--output", metavar="FILE", help="write the result there")
    add("--append", action="store_true", help="add to that file")
    add("--name", help="keep the result, for `pmcctl read` and `pmcctl diff`")
    parser.add_holding()
    parser.add_masks()
    parser.add_formats()
    add("-j", dest="format", action="store_const", const="json", help="the same as --json")
    add("-x", "--field-separator", dest="separator", metavar="SEP", help="print perf's columns")
    add("-A", "--no-aggr", dest="per", action="store_const", const="cpu", help="--per cpu")
    for place in ("core", "socket", "node"):
        add(f"--per-{place}", dest="per", action="store_const", const=place, help=f"--per {place}")
    add("command", nargs=argparse.REMAINDER, metavar="[--] COMMAND...")
    return parser


def run(options: Options) -> int:
    scoped = bool(options.all_cpus or scope_of(options))
    if not options.command and (not scoped or options.repeat > 1):
        raise UsageError("name a command to count, as in `pmcctl stat ls`, or a scope such as -a")
    if options.per and not (options.all_cpus or options.cpus or options.cgroup):
        raise UsageError("values per CPU need -a, -C or -G: a process's are not kept apart")
    if options.separator is not None and options.format:
        raise UsageError(f"give -x or --{options.format}, not both")
    for_a_program = not options.output and (options.format or options.separator is not None)
    with ExitStack() as stack:
        client = stack.enter_context(connect(options, announce=not for_a_program))
        out = sys.stderr
        if options.output:  # opened first, so that a long run is not lost; emptied only later
            out = stack.enter_context(open(options.output, "a", encoding="utf-8"))
        counting = _Counting(client, options, out, scoped)
        runs: list[Run] = []
        while len(runs) < options.repeat:
            runs.append(counting.once())
            if not runs[-1].outcome.ran or runs[-1].outcome.interrupted:
                break
        status = next((run.outcome.status for run in runs if run.outcome.status), 0)
        if len(runs) > 1 and runs[-1].outcome.interrupted:  # it would drag the mean down
            runs.pop()
        if runs[-1].outcome.ran:
            if options.name and len(runs) > 1:
                counting.keep_runs(len(runs))
            if not (options.interval and (options.format or options.separator is not None)):
                out.write(report(runs, options, counting.places))
        out.flush()
    return int(status)


class _Counting:
    def __init__(self, client: Client, options: Options, out: TextIO, scoped: bool) -> None:
        self._client = client
        self._options = options
        self._out = out
        self._scoped = scoped
        self._shown: list[int] | None = None
        self._finals: list[Snapshot] = []
        self.places: Places | None = None

    def once(self) -> Run:
        if not self._options.command:
            return self._until_interrupted()
        if self._options.interval:
            import pmcctl.cli.output.perf_columns  # now, and not while it counts
            import pmcctl.watch  # noqa: F401
        self._client.connect()  # a private daemon must not inherit the child's blocked signals
        with Child(self._options.command) as child:
            measurement = self._start(child.pid)
            finish = self._print_intervals(measurement)
            outcome = child.run(lambda: self._finals.append(measurement.stop()))
            finish()
        if not self._scoped:  # the measurement was open a little longer than it counted
            table = self._finals[-1].table
            table.elapsed = min(table.elapsed, round(outcome.elapsed * 1e9))
            self._finals[-1].data = table.pack()
        return Run(self._select(self._finals[-1]), outcome)

    def keep_runs(self, count: int) -> None:
        """The daemon has the last run. The totals of the latest that fit a request go with it."""
        tables = [final.table for final in self._finals[:count]]
        totals = [table.select(range(len(table.sums)), per_cpu=False).pack() for table in tables]
        most = (MAX_REQUEST - 1024) // (len(totals[0]) + 5)
        self._client.request("runs", name=self._options.name, tables=totals[-most:] * bool(most))

    def _until_interrupted(self) -> Run:
        import signal

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        measurement = self._start(0)
        started, finish = time.monotonic(), self._print_intervals(measurement)
        with suppress(KeyboardInterrupt):
            for _ in measurement.watch(86400):  # it ends with the target
                pass
        elapsed, final = time.monotonic() - started, measurement.stop()
        finish()
        return Run(self._select(final), Outcome(0, elapsed, None, None, True, False))

    def _start(self, child: int) -> Measurement:
        options = self._options
        asked = options.events or DEFAULT_EVENTS
        measurement = self._client.start(
            [*asked, *(spec for level in DETAILS[: options.detailed] for spec in level)],
            name=options.name,
            attached=True,
            patient=True,
            exact=options.exact,
            exclusive=options.exclusive,
            masks=masks_of(options),
            **(scope_of(options) if self._scoped else {"pid": child, "at_exec": True}),
        )
        if self._shown is None:
            self.places = Places.asked(options.per, measurement.about, self._client)
            events = measurement.about.events
            unasked = 0 if options.events else len(DEFAULT_EVENTS)
            self._shown = [i for i, e in enumerate(events) if i >= unasked or not e["reason"]]
            if options.output and not options.append:
                with suppress(OSError):  # a pipe or a terminal
                    self._out.truncate(0)
        return measurement

    def _select(self, snapshot: Snapshot) -> Snapshot:
        """Of the default events, those that this machine lacks are left out."""
        assert self._shown is not None
        return (
            snapshot
            if len(self._shown) == len(snapshot.about.events)
            else snapshot.select(self._shown)
        )

    def _print_intervals(self, measurement: Measurement) -> Callable[[], None]:
        """Returns a function that waits for the last."""
        options = self._options
        if not options.interval:
            return lambda: None
        import threading

        from pmcctl.cli.output.perf_columns import interval_writer

        watch = measurement.watch(options.interval, from_start=True)
        writer = interval_writer(options, self.places, self._out.isatty())

        def pour() -> None:
            assert self._shown is not None
            with suppress(OSError, DaemonGone, NotFound):  # the final result will meet it too
                for batch in watch.batches():
                    self._out.write(writer.text(batch.select(self._shown)))
                    self._out.flush()

        thread = threading.Thread(target=pour, daemon=True)
        thread.start()
        return thread.join
