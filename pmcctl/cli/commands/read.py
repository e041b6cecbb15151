"""`pmcctl read`."""

from __future__ import annotations

from pmcctl.cli.options import Options, Parser, connect
from pmcctl.cli.output.reading import show


def parser() -> Parser:
    parser = Parser(
        "read",
        "Shows a measurement's values so far, or a stopped one's final values.",
        "pmcctl read\npmcctl read alice/web --per socket --json",
    )
    parser.add_name()
    parser.add_formats()
    return parser


def run(options: Options) -> int:
    with connect(options) as client:
        show([client.read(options.name or "default")], options, client)
    return 0
