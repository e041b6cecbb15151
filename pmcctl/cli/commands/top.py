"""`pmcctl top`."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing

from pmcctl.cli.extras import require
from pmcctl.cli.options import Options, Parser, connect, interval, masks_of, scope_of
from pmcctl.cli.top.usual import busiest_process, may_count_machine, usual_events
from pmcctl.client import Client
from pmcctl.measurement import Measurement
from pmcd.errors import Error, UsageError

_SHORTEST_INTERVAL = 0.01
_ONLY_A_PROCESS = (
    "You may not count the whole machine here (see `pmcctl doctor`), so this is your busiest "
    "process. -p PID chooses another."
)


def parser() -> Parser:
    parser = Parser(
        "top",
        "Shows rates, metrics and a map of the CPUs, live: of a running measurement, of the\n"
        "events given, or of the usual ones for this machine.",
        "pmcctl top\npmcctl top web\npmcctl top -e @cache -p 1234 -I 250ms",
    )
    parser.add_name("a running measurement: one of yours, or OWNER/NAME")
    parser.add_events()
    parser.add_argument(
        "-I", "--interval", type=interval, default=1.0, help="like 1s; a bare number is in ms"
    )
    parser.add_scope()
    parser.add_masks()
    return parser


def run(options: Options) -> int:
    masked = any(masks_of(options))
    if options.name and (options.events or scope_of(options) or masked):
        raise UsageError("give a NAME, or -e and a scope: a running measurement has its own")
    if masked and not options.events:
        raise UsageError("a mask needs -e")
    if options.interval < _SHORTEST_INTERVAL:
        raise UsageError("top's shortest interval is 10ms; `pmcctl watch` goes down to 1ms")
    # Textual draws on standard error.
    if not all(map(os.isatty, (0, 1, 2))) or os.environ.get("TERM") == "dumb":
        raise Error("top needs a terminal; `pmcctl watch` prints the same counts as lines")
    require("textual", "top")
    from pmcctl.cli.top.app import Top
    from pmcctl.cli.top.follower import Follower

    with connect(options, announce=not options.name) as first:
        first.connect()  # only this one may print, as the screen is not yet taken
    with Client(options.socket, reconnect=0) as client:
        begin, remark = subject(client, options)
        with closing(Follower(client, begin, options.interval)) as follower:
            app = Top(follower, remark)
            app.run(mouse=False)  # which leaves selecting text to the terminal
    return app.return_code or 0


def subject(client: Client, options: Options) -> tuple[Callable[[], Measurement], str]:
    """What begins the measurement, and a remark if that is not the expected one."""
    if options.name:
        return lambda: client.measurement(options.name), ""
    events, scope, remark = options.events, scope_of(options), ""
    if not events:
        status = client.status()
        if not (scope or options.all_cpus or may_count_machine(status)):
            scope, remark = {"pid": busiest_process(status)}, _ONLY_A_PROCESS
        events = usual_events(status, of_cpus=scope.keys() <= {"cpus"})

    def start() -> Measurement:
        patient = not options.events
        return client.start(events, private=True, patient=patient, masks=masks_of(options), **scope)

    return start, remark
