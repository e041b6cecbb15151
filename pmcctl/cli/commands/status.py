"""`pmcctl status`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from pmcctl import text
from pmcctl.cli.options import Options, Parser, connect
from pmcctl.cli.output.pmus import pmu_line
from pmcctl.cli.times import format_time
from pmcd.units import format_duration, format_size

_COLUMNS = {"root": "root's rights", "group": "the rights of group {}", "anyone": "ordinary rights"}


def parser() -> Parser:
    parser = Parser(
        "status",
        "Shows which daemon answers, what it counts and keeps, and your rights and quotas.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def run(options: Options) -> int:
    with connect(options) as client:
        status = client.status()
    if options.json:
        from pmcctl.cli.output.machine_readable import json_line

        print(json_line(status), end="")
    else:
        print(*_lines(status), sep="\n")
    return 0


def _lines(status: dict[str, Any]) -> Iterator[str]:
    daemon, caller = status["daemon"], status["caller"]
    kind = "private daemon" if daemon["private"] else "daemon"
    up = format_duration(round(max(0, time.time() - daemon["started"])))
    yield text.printable(
        f"{kind} {daemon['version']} at {daemon['socket']}, pid {daemon['pid']}, up {up}"
    )
    yield text.printable(
        f"you are {caller['name']}, with {_COLUMNS[caller['column']].format(caller['group'])}"
    )
    for problem in status["problems"]:
        yield from text.wrapped(f"problem: {problem}")
    if status["no_pmu"]:
        yield from text.wrapped(f"no hardware counters: {status['no_pmu']}")
    if status["holder"]:
        yield text.printable(status["holder"])
    yield from filter(None, map(pmu_line, status["pmus"]))
    yield ""
    if measurements := status["measurements"]:
        header = ["measurement", "state", "started", "scope", "events"]
        rows = list(map(_measurement_row, measurements))
        *_, heading = text.table(header, [[*row, "x"] for row in rows], "<")
        room = text.width() - len(heading) + 1
        rows = [[*row, _events(about, room)] for row, about in zip(rows, measurements, strict=True)]
        yield from text.table(header, rows, "<")
    else:
        yield "no measurements; `pmcctl start page-faults` starts one"
    if history := status["history"]:
        yield ""
        header = ["history", "from", "to", "kept", "size"]
        yield from text.table(header, list(map(_history_row, history)), "<<<<>")
        yield from text.wrapped(_retention(status["retention"]))
    yield ""
    quotas = [
        [name.replace("_", " "), f"{quota['used']:,}", f"{quota['limit']:,}"]
        for name, quota in status["quotas"].items()
    ]
    yield from text.table(["quota", "used", "limit"], quotas, "<>")


def _events(about: dict[str, Any], room: int) -> str:
    names = [event["event"] for event in about["events"]]
    for shown in range(max(1, min(len(names), room)), 0, -1):
        line = ", ".join(names[:shown]) + f" and {len(names) - shown} more" * (shown < len(names))
        if len(line) <= room:
            break
    return line


def _measurement_row(about: dict[str, Any]) -> list[str]:
    state = [about["ended"] or "stopped"]
    if about["running"]:
        state = [
            "running",
            *(option for option in ("exact", "exclusive", "private") if about[option]),
        ]
        state += [f"every {format_duration(about['record'] or 0)}"] * bool(about["record"])
    return [
        f"{about['owner']}/" * (not about["own"]) + about["name"],
        ", ".join(state),
        format_time(about["started"], 0),
        text.scope_text(about),
    ]


def _history_row(kept: dict[str, Any]) -> list[str]:
    steps = " then ".join(format_duration(step) for step in kept["resolutions"])
    span = [format_time(kept[end], 0) for end in ("from", "to")]
    return [kept["name"], *span, f"every {steps}", format_size(kept["bytes"])]


def _retention(retention: dict[str, Any]) -> str:
    ages = {
        name: format_duration(retention[name]) if retention[name] else "ever"
        for name in ("full", "minutes", "hours")
    }
    return (
        f"history is kept in full for {ages['full']}, by the minute for {ages['minutes']} and by "
        f"the hour for {ages['hours']}, within {format_size(retention['size'])} "
        f"({format_size(retention['size_per_user'])} for each user)"
    )
