"""`pmcctl rm`."""

from __future__ import annotations

from pmcctl.cli.options import Options, Parser, connect


def parser() -> Parser:
    parser = Parser("rm", "Deletes stopped measurements and their history.", "pmcctl rm web")
    parser.add_argument("names", nargs="+", metavar="NAME", help="one of yours; root: OWNER/NAME")
    return parser


def run(options: Options) -> int:
    with connect(options) as client:
        for name in options.names:
            client.remove(name)
    return 0
