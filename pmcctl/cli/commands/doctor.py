"""`pmcctl doctor`."""

from __future__ import annotations

import sys
from dataclasses import asdict

from pmcctl import text
from pmcctl.cli.diagnosis import examine
from pmcctl.cli.options import Options, Parser, connect
from pmcctl.cli.output.machine_readable import json_line


def parser() -> Parser:
    parser = Parser(
        "doctor",
        "Checks what this machine and user can count, says how to mend what they cannot, and\n"
        "tests a known count. It exits with 1 if nothing can be counted, or a count is wrong.",
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="instead, run small workloads and report whether each alias counts what it says",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def run(options: Options) -> int:
    with connect(options) as client:
        if options.verify:
            from pmcctl.cli.verify.report import verify

            return verify(client, as_json=options.json)
        findings = list(examine(client))
    if options.json:
        sys.stdout.write(json_line({"findings": [asdict(finding) for finding in findings]}))
    else:
        for finding in findings:
            first, *rest = text.wrapped(f"{finding.topic}: {finding.text}", " " * 6)
            print(f"{finding.verdict:<6}{first.lstrip()}", *rest, sep="\n")
            if finding.remedy:
                print(*text.wrapped(f"remedy: {finding.remedy}", " " * 8), sep="\n")
    return int(any(finding.verdict == "FAIL" for finding in findings))
