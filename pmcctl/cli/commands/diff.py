"""`pmcctl diff`."""

from __future__ import annotations

import sys

from pmcctl.cli.diff import report
from pmcctl.cli.diff.compare import compare
from pmcctl.cli.diff.sides import load
from pmcctl.cli.options import Options, Parser, connect
from pmcctl.cli.output.machine_readable import csv_text, json_line


def parser() -> Parser:
    parser = Parser(
        "diff",
        "Compares two results, and judges each difference by how much the runs vary (Welch's\n"
        "test at 95%) and by the error of estimates. Single runs get no verdict.",
        "pmcctl stat -r 10 --name old ./old && pmcctl stat -r 10 --name new ./new\n"
        "pmcctl diff old new\npmcctl diff before.json after.json --json",
    )
    parser.add_argument("a", metavar="A", help="a measurement's name, or a file saved by --json")
    parser.add_argument("b", metavar="B", help="the same; changes are from A to B")
    parser.add_formats(per=False)
    return parser


def run(options: Options) -> int:
    with connect(options) as client:  # two files need no daemon, and start none
        a, b = (load(source, client.read) for source in (options.a, options.b))
    rows = compare(a, b)
    if options.format == "json":
        sys.stdout.write(json_line(report.as_dict(a, b, rows)))
    elif options.format == "csv":
        sys.stdout.write(csv_text(report.csv_rows(rows)))
    else:
        print(*report.lines(a, b, rows), sep="\n")
    return 0
