"""`pmcctl list`."""

from __future__ import annotations

import sys

from pmcctl import text
from pmcctl.cli.options import Options, Parser, connect, note
from pmcctl.metrics.own import own_sets
from pmcd.errors import NotFound

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_KINDS = {
    "core": "Hardware events",
    "software": "Software events",
    "uncore": "Uncore events",
    "energy": "Energy",
    "tsc": "Time-stamp counter",
    "other": "Other PMUs",
    "breakpoint": "Breakpoints",
    "tracepoint": "Tracepoints",
    "metric": "Metrics, for -M",
    "metricgroup": "Metric groups, for -M",
}
_KIND_WORDS = {  # as `perf list` takes them
    **dict.fromkeys(("hw", "hardware"), "core"),
    **dict.fromkeys(("sw", "software"), "software"),
    **dict.fromkeys(("tracepoint", "tracepoints"), "tracepoint"),
    **dict.fromkeys(("metric", "metrics"), "metric"),
    **dict.fromkeys(("metricgroup", "metricgroups"), "metricgroup"),
}
_NAME_WIDTH = 40


def parser() -> Parser:
    parser = Parser(
        "list",
        "Shows the events that you can count on this machine, or with @ the sets of events.",
        "pmcctl list cache\npmcctl list @\npmcctl list 'sched:*'\npmcctl list --cpu amd-zen4",
    )
    add = parser.add_argument
    kinds = "hw, sw, tracepoint, metric or metricgroup"
    add("pattern", nargs="*", metavar="PATTERN", help=f"text or a glob; or {kinds}")
    add("--all", action="store_true", help="also what you cannot count, and why")
    parser.add_other_machine()
    parser.add_formats(per=False)
    return parser


def run(options: Options) -> int:
    pattern = " ".join(options.pattern)
    kind = _KIND_WORDS.get(pattern.strip().lower())
    pattern *= not kind
    sets = pattern.strip().startswith("@")
    if options.cpu or options.sysfs or options.event_json:
        from pmcctl.cli.local import catalogue_for
        from pmcd.listing import listing

        catalogue = catalogue_for(options)
        own = own_sets() if sets else []
        reply = listing(catalogue, pattern, everything=options.all, own_sets=own)
    else:
        with connect(options) as client:
            reply = client.request("list", pattern=pattern, all=options.all)
        if sets and (own := own_sets()):
            from pmcd.metrics.listing import with_unresolved

            reply["events"] = with_unresolved(reply["events"], own, pattern.strip())
    rows = [row for row in reply["events"] if kind in (None, row[1])]
    pattern = " ".join(options.pattern)
    if options.format:
        from pmcctl.cli.output.machine_readable import csv_text, json_line

        if options.format == "csv":
            sys.stdout.write(csv_text([reply["fields"], *rows]))
        else:
            events = [dict(zip(reply["fields"], row, strict=True)) for row in rows]
            sys.stdout.write(json_line({"events": events}))
        return 0
    sys.stdout.write("".join(f"{line}\n" for line in (_set_lines if sets else _lines)(rows)))
    sys.stdout.flush()
    no_pmu = reply["no_pmu"] and f"this machine exposes no hardware counters: {reply['no_pmu']}"
    if sets and not rows:
        raise NotFound(f"no set matches {pattern!r}; `pmcctl list @` shows all")
    if not rows:
        hint = "`pmcctl list` shows all" if options.all else "--all adds those that you cannot"
        if kind in ("metric", "metricgroup"):
            hint += "; metrics need --event-json, or `json` under [events] in the configuration"
        raise NotFound(
            "; ".join(
                filter(None, [f"no event that you can count matches {pattern!r}", hint, no_pmu])
            )
        )
    if no_pmu and not pattern:
        note(no_pmu)
    return 0


def _set_lines(rows: list[list[Any]]) -> Iterator[str]:
    for index, (name, _, description, origin, _, unavailable, events, metrics) in enumerate(rows):
        yours = " [from your own file]" * (origin == "user")
        yield "\n" * bool(index) + text.printable(f"{name}  {description}{yours}".rstrip())
        for label, words in (("events", events), ("metrics", metrics), ("not here", unavailable)):
            if words:
                yield from text.wrapped(f"{label}: {words}", "  ")


def _lines(rows: list[list[Any]]) -> Iterator[str]:
    room = text.width() if sys.stdout.isatty() else None
    first = True
    for kind, heading in _KINDS.items():
        if own := [row for row in rows if row[1] == kind]:
            yield "\n" * (not first) + heading
            first = False
            width = min(_NAME_WIDTH, max(len(row[0]) for row in own))
            for name, _, description, _, user_only, unavailable in own:
                remark = " [user mode only]" if user_only else ""
                line = text.printable(f"  {name:<{width}}  {description}{remark}")
                yield line if not room or len(line) <= room else line[: room - 3] + "..."
                if unavailable:
                    yield from text.wrapped(f"not here: {unavailable}", "      ")
