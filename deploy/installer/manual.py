"""The manual pages, in roff: two from the parsers, and one from the example configuration."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import pmcd
from pmcd.main import parser as daemon_parser

from . import layout
from .interface import Argument, Command


def pmcctl(commands: list[Command]) -> str:
    common = [a for a in commands[0].options if all(a in c.options for c in commands)]
    body = [
        *(".SH SYNOPSIS", _text("pmcctl [--socket PATH] COMMAND ...")),
        *(".SH DESCRIPTION", *_entries({c.name: c.summary for c in commands})),
        *(".SH OPTIONS", "Every command takes these.", *_arguments(common)),
        ".SH COMMANDS",
    ]
    for command in commands:
        body += [f".SS {command.name}", *_synopsis(command, command.parser.prog), ".PP"]
        body.append(_text(command.parser.description or ""))
        body += _arguments(argument for argument in command.arguments if argument not in common)
        body += _verbatim(command.parser.epilog or "")
    statuses = {
        "0, 1, 2": "success, failure, wrong usage",
        "125": "stat or reserve failed; otherwise they return their command's status",
    }
    body += [".SH EXIT STATUS", *_entries(statuses)]
    return _page("pmcctl(1)", "count with the machine's performance counters", body)


def daemon() -> str:
    command = Command("pmc-daemon", "share the machine's performance counters", daemon_parser())
    files = {
        str(layout.CONFIG): f"the settings; `systemctl reload {layout.SERVICE}` applies them",
        str(layout.STATE): "measurements and history",
        str(layout.SOCKET_PATH): f"where clients connect, held by {layout.SOCKET}",
    }
    body = [
        *(".SH SYNOPSIS", *_synopsis(command, command.name)),
        *(".SH DESCRIPTION", _text(command.parser.description or ""), ".PP"),
        _text("This is pmcd, installed under a name that Performance Co-Pilot does not use."),
        *(".SH OPTIONS", *_arguments(command.arguments)),
        *(".SH FILES", *_entries(files)),
    ]
    return _page("pmc-daemon(8)", command.summary, body)


def configuration(example: str) -> str:
    body = [".SH SYNOPSIS", str(layout.CONFIG), ".SH DESCRIPTION", "As installed, the file reads:"]
    return _page("pmcd.toml(5)", "the settings of pmc-daemon", [*body, *_verbatim(example)])


def _page(title: str, summary: str, body: list[str]) -> str:
    name, _, section = title.rstrip(")").partition("(")
    others = [page for page in layout.GENERATED if "(" in page and page != title]
    lines = [
        f'.TH {name.upper()} {section} "" "pmcd {pmcd.__version__}"',
        *(".nh", ".ad l", ".SH NAME", _text(f"{name} - {summary}")),
        *body,
        *(".SH SEE ALSO", _text(", ".join([*others, "perf-stat(1)"]))),
    ]
    return "\n".join(lines) + "\n"


def _synopsis(command: Command, name: str) -> list[str]:
    usage = command.parser.format_usage().partition(command.parser.prog)[2]
    if command.runs_a_command:  # argparse shows only the dots
        usage = usage.rstrip().removesuffix("...") + command.arguments[-1].value
    return [f"\\fB{_text(name)}\\fR {_text(' '.join(usage.split()))}"]


def _arguments(arguments: Iterable[Argument]) -> Iterator[str]:
    return _entries({f"{', '.join(a.flags)} {a.value}".strip(): a.help for a in arguments})


def _entries(entries: dict[str, str]) -> Iterator[str]:
    for term, meaning in entries.items():
        if meaning:
            yield from (".TP", f"\\fB{_text(term)}\\fR", _text(meaning))


def _verbatim(text: str) -> list[str]:
    return [".PP", ".nf", _text(text.rstrip()), ".fi"] if text else []


def _text(text: str) -> str:
    """Escaped, so that what is copied from the page works in a shell."""
    escapes = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"}
    text = "".join(escapes.get(c, c) if c.isascii() else f"\\[u{ord(c):04X}]" for c in text)
    return re.sub(r"(?m)^\.", r"\\&.", text)
