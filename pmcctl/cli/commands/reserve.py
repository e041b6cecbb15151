"""`pmcctl reserve`."""

from __future__ import annotations

import argparse
import threading
from contextlib import closing, suppress

from pmcctl.cli.child import Child
from pmcctl.cli.options import Options, Parser, connect, note
from pmcctl.connection import Connection
from pmcd.errors import Error, UsageError


def parser() -> Parser:
    parser = Parser(
        "reserve",
        "Hands the hardware counters to another tool while a command runs.\n"
        "Other people's measurements get a gap that says so.",
        "pmcctl reserve -- perf record -a sleep 10",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="[--] COMMAND...")
    return parser


def run(options: Options) -> int:
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        raise UsageError("name the command to run: pmcctl reserve -- perf stat -a sleep 1")
    with connect(options) as client, closing(client.reserve()) as hold, Child(command) as child:
        over = threading.Event()
        watcher = threading.Thread(target=_watch, args=(hold, over), daemon=True)
        watcher.start()
        status: int = child.run().status
        over.set()
        hold.finish()
        watcher.join()  # the counters are back before this command returns
    return status


def _watch(hold: Connection, over: threading.Event) -> None:
    why = "the daemon went away"
    with suppress(Error):
        why = "its time is up" if hold.receive()["expired"] else why
    if not over.is_set():
        note(f"the reservation has ended early, as {why}; the command runs on")
