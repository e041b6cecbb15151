"""`pmcctl start`."""

from __future__ import annotations

from pmcctl import text
from pmcctl.cli.options import Options, Parser, connect, duration, interval, masks_of, scope_of


def parser() -> Parser:
    parser = Parser(
        "start",
        "Starts a measurement that runs until it is stopped: of the machine, or of a scope.",
        "pmcctl start l2cache-access:u\n"
        "pmcctl start cycles,instructions --name web -G nginx.service --record 1s",
    )
    add = parser.add_argument
    add("specs", nargs="*", metavar="SPEC", help="events, like page-faults:u; see `pmcctl list`")
    parser.add_events()
    add("--name", default="default", help="what to call it (default: default)")
    parser.add_scope()
    add("--record", type=interval, metavar="INTERVAL", help="keep history, like 10ms or 1min")
    add("--for", dest="duration", type=duration, metavar="D", help="end by itself, like 30s or 2h")
    add("--private", action="store_true", help="hide it from other users")
    parser.add_holding()
    parser.add_masks()
    add("--json", action="store_true", help="describe it in JSON")
    return parser


def run(options: Options) -> int:
    with connect(options, announce=True) as client:
        about = client.start(
            options.specs,
            name=options.name,
            record=options.record,
            duration=options.duration,
            private=options.private,
            exact=options.exact,
            exclusive=options.exclusive,
            masks=masks_of(options),
            **scope_of(options),
        ).about
    if options.json:
        from pmcctl.cli.output.machine_readable import json_line

        print(json_line(about.fields), end="")
        return 0
    names = [e["event"] + f" ({e['native']})" * bool(e["native"]) for e in about.events]
    events = ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
    name = f" {about.name}" * (about.name != "default")
    print(*text.wrapped(f"{about.name}: counting {events} on {text.scope_text(about)}"), sep="\n")
    print(f"`pmcctl read{name}` shows it so far, and `pmcctl stop{name}` ends it")
    return 0
