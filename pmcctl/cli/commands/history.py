"""`pmcctl history`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from pmcctl.cli.options import Options, Parser, connect, converting, duration, note
from pmcctl.cli.output.intervals import writer
from pmcctl.cli.output.places import Places
from pmcctl.cli.times import format_time, parse_time, zone_name
from pmcctl.history import History
from pmcctl.snapshot import Intervals
from pmcd.errors import UsageError
from pmcd.units import format_duration

FORMATS = ("table", "csv", "json", "parquet")
_SUFFIXES = {"csv": "csv", "json": "json", "jsonl": "json", "parquet": "parquet"}
_USUAL_LINES = 48
_SPARE_LINES = 6


class WindowParser(Parser):
    def parse(self, words: Sequence[str]) -> Options:
        """`--since -2h` would look like an option without its value."""
        joined: list[str] = []
        for word in words:
            if joined and joined[-1] in ("--since", "--until") and not word.startswith("--"):
                joined[-1] += f"={word}"
            else:
                joined.append(word)
        return super().parse(joined)


def parser() -> Parser:
    parser = WindowParser(
        "history",
        "Shows what was recorded. An interval belongs to the window that holds its middle.",
        "pmcctl history\npmcctl history web --since 'tuesday 22:00' --until 'tuesday 23:00'\n"
        "pmcctl history web --since -2h --step 1min --format parquet -o web.parquet",
    )
    parser.add_name("one of yours, or OWNER/NAME (default: default, or else system/baseline)")
    add_window(parser)
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--step", type=duration, metavar="D", help="add up by the clock, like 5min")
    steps.add_argument("--total", action="store_true", help="add up the whole window")
    parser.add_formats()
    parser.add_argument(
        "--format", type=str.lower, choices=FORMATS, help="default: by FILE, or table"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write there")
    return parser


def add_window(parser: Parser) -> None:
    now = time.time()
    moment = converting(lambda text: parse_time(text, now))
    parser.add_argument("--since", type=moment, metavar="T", help="like -2h, 14:03 or yesterday")
    parser.add_argument("--until", type=moment, metavar="T", help="the first moment left out")


def run(options: Options) -> int:
    suffix = os.path.splitext(options.output or "")[1].lower().removeprefix(".")
    options.format = options.format or _SUFFIXES.get(suffix)
    table = options.format in (None, "table")
    if options.format == "parquet" and not options.output and sys.stdout.isatty():
        raise UsageError("Parquet is not for a terminal; add -o FILE")
    with ExitStack() as stack:
        client = stack.enter_context(connect(options))
        history = client.history(
            options.name,
            since=options.since,
            until=options.until,
            step=options.step,
            fit=_rows_that_fit() if table else None,
            total=options.total,
            per_cpu=bool(options.per) or options.format == "json",
        )
        stack.enter_context(history)
        places = Places.asked(options.per, history.about, client)
        batches = _with_progress(history, options)
        if options.format == "parquet":
            from pmcctl.cli.output.parquet import write_parquet

            write_parquet(batches, places, options.output)
            return 0
        out = sys.stdout
        if options.output:
            out = stack.enter_context(open(options.output, "w", encoding="utf-8"))
        step = history.step or history.interval
        lines = writer(options.format, places, step, dated=True, paged=False)
        for index, batch in enumerate(batches):
            if table and not index:
                what = "the total" if options.total else f"steps of {format_duration(step)}"
                out.write(f"# {what}; times are each row's end, in {zone_name(time.time())}\n")
            out.write(lines.text(batch))
    return 0


def _rows_that_fit() -> int:
    try:
        lines = int(os.environ.get("LINES") or os.get_terminal_size().lines) or _USUAL_LINES
    except (OSError, ValueError):
        lines = _USUAL_LINES
    return max(10, lines - _SPARE_LINES)


def _with_progress(history: History, options: Options) -> Iterator[Intervals]:
    """Progress goes to a terminal that the rows themselves do not go to."""
    shows = sys.stderr.isatty() and (options.output or not sys.stdout.isatty())
    first, last = history.kept or (0, 0)
    start, end = max(first, options.since or first), min(last, options.until or last)
    rows, shown_at, line = 0, time.monotonic(), ""
    for batch in history.batches():
        yield batch
        rows += len(batch)
        if shows and time.monotonic() > shown_at + 0.25:
            shown_at = time.monotonic()
            reached = batch.snapshot(batch.rows[-batch.about.table_size :]).time
            line = f"{min(1, (reached - start) / max(end - start, 1e-9)):4.0%}  {rows:,} intervals"
            print(line, end="\r", file=sys.stderr, flush=True)
    if line:
        print(" " * len(line), end="\r", file=sys.stderr)
    if not rows and history.kept:
        kept = f"{format_time(first, 0)} to {format_time(last, 0)} {zone_name(last)}"
        note(f"nothing was recorded in that window; there is history from {kept}")
    elif not rows:
        note("it has no whole interval that you can see")
