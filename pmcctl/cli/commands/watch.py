"""`pmcctl watch`."""

from __future__ import annotations

import sys
from contextlib import suppress

from pmcctl.cli.options import Options, Parser, connect, interval, masks_of, positive, scope_of
from pmcctl.cli.output.intervals import writer
from pmcctl.cli.output.places import Places
from pmcctl.measurement import Measurement
from pmcd.errors import UsageError

# Each batch wakes the daemon and this process, which costs as much as dozens of ticks.
TERMINAL_LATENCY, PIPE_LATENCY = 0.1, 0.5


def parser() -> Parser:
    parser = Parser(
        "watch",
        "Shows one row for each interval, of a running measurement or of the events given.",
        "pmcctl watch -e page-faults,context-switches\npmcctl watch web -I 10ms --count 100 --json",
    )
    parser.add_name()
    parser.add_events()
    add = parser.add_argument
    add("-I", "--interval", type=interval, default=1.0, help="like 1s; a bare number is in ms")
    add("--count", type=positive, metavar="N", help="end after N rows")
    parser.add_scope()
    parser.add_masks()
    parser.add_formats()
    return parser


def run(options: Options) -> int:
    if options.name and options.events:
        raise UsageError("give a NAME or -e, not both; separate events with commas: -e a,b")
    if not options.events and (scope_of(options) or any(masks_of(options))):
        raise UsageError("a scope or a mask needs -e: a running measurement has its own")
    terminal = sys.stdout.isatty()
    with connect(options, announce=bool(options.events)) as client, suppress(KeyboardInterrupt):

        def start() -> Measurement:
            scope = scope_of(options)
            return client.start(options.events, private=True, masks=masks_of(options), **scope)

        measurement = start() if options.events else client.measurement(options.name or "default")
        places = Places.asked(options.per, measurement.about, client)
        latency = TERMINAL_LATENCY if terminal else PIPE_LATENCY
        watch = measurement.watch(options.interval, count=options.count, latency=latency)
        watch.restart = start if options.events else None
        output = writer(options.format, places, options.interval, paged=terminal)
        for batch in watch.batches():
            sys.stdout.write(output.text(batch))
            sys.stdout.flush()
    return 0
