"""`pmcctl stop`."""

from __future__ import annotations

from pmcctl.cli.options import Options, Parser, connect, note
from pmcctl.cli.output.places import Places
from pmcctl.cli.output.reading import show
from pmcctl.client import Client
from pmcctl.snapshot import Snapshot
from pmcd.errors import UsageError


def parser() -> Parser:
    parser = Parser(
        "stop",
        "Ends a measurement, and shows its final values per CPU and in total.",
        "pmcctl stop\npmcctl stop --all",
    )
    parser.add_name()
    parser.add_argument("--all", action="store_true", help="end all of your own")
    parser.add_formats()
    return parser


def run(options: Options) -> int:
    if options.all and options.name:
        raise UsageError("give a NAME or --all, not both")
    name = options.name or "default"
    with connect(options) as client:
        if options.per and not options.all:  # refuse it while the measurement still runs
            Places.asked(options.per, client.read(name).about, client)
        finals = _stop_all(client) if options.all else [client.stop(name)]
        if not finals:
            note("you have no measurement running")
        show(finals, options, client, every_cpu=True)
    for final in finals:
        if final.warning:
            note(final.warning)
    return 0


def _stop_all(client: Client) -> list[Snapshot]:
    return [Snapshot.of(reply) for reply in client.request("stop", all=True)["stopped"]]
