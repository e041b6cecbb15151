"""`pmcctl plot`."""

from __future__ import annotations

import os
import shutil
import sys

from pmcctl import text
from pmcctl.cli.commands.history import WindowParser, add_window
from pmcctl.cli.extras import require
from pmcctl.cli.options import PLACES, Options, Parser, connect, duration
from pmcctl.cli.plot import terminal
from pmcctl.cli.plot.gather import Wish, gather
from pmcd.errors import UsageError
from pmcd.events.spec import parse_specs

_FORMATS = ("png", "svg")
_PICTURE_STEPS = 600
_ASCII = str.maketrans("▁▂▃▄▅▆▇█░▒▓·×│┤└─╵", "__--==##:+%.x|++-'")  # noqa: RUF001


def parser() -> Parser:
    parser = WindowParser(
        "plot",
        "Draws what was recorded: rates and metrics with their errors and gaps, or a heat map.",
        "pmcctl plot\npmcctl plot web --since -2h -e instructions -m ipc -o web.png\n"
        "pmcctl plot web -e context-switches --per cpu",
    )
    parser.add_name("one of yours, or OWNER/NAME (default: default, or else system/baseline)")
    add_window(parser)
    add = parser.add_argument
    add("--step", type=duration, metavar="D", help="add up by the clock (default: what fits)")
    add("-e", "--event", dest="events", action="append", metavar="SPECS", help="events to draw")
    add("-m", "--metric", dest="metrics", action="append", metavar="NAMES", help="metrics to draw")
    add("--counts", action="store_true", help="draw each step's count, rather than its rate")
    add(
        "--per",
        type=str.lower,
        choices=PLACES,
        metavar="PLACE",
        help=f"draw a heat map of each {', '.join(PLACES[:-1])} or kind of core (pmu) by time",
    )
    add("-o", "--output", metavar="FILE", help="write a picture: FILE.png or FILE.svg")
    return parser


def run(options: Options) -> int:
    if options.per and options.metrics:
        raise UsageError("a heat map is of events; leave out -m or --per")
    wish = Wish(
        options.name,
        options.since,
        options.until,
        options.step,
        events=[spec.text for _, group in parse_specs(options.events or []) for spec in group],
        metrics=" ".join(options.metrics or []).replace(",", " ").split(),
        rate=not options.counts,
        per=options.per,
    )
    if options.output is None:
        _print(options, wish)
    else:
        _save(options, wish)
    return 0


def _print(options: Options, wish: Wish) -> None:
    width = min(text.width(), 1000)
    with connect(options) as client:
        chart = gather(client, wish, width - terminal.MARGIN)
    drawing = "\n".join(terminal.lines(chart, width, shutil.get_terminal_size().lines))
    if not (encoding := sys.stdout.encoding.lower()).startswith("utf"):
        drawing = drawing.translate(_ASCII).encode(encoding, "replace").decode(encoding)
    print(drawing)


def _save(options: Options, wish: Wish) -> None:
    format = os.path.splitext(options.output)[1][1:].lower()
    if format not in _FORMATS:
        raise UsageError("-o takes a name that ends in .png or .svg; leave it out for text")
    require("matplotlib", "plot")
    from pmcctl.cli.plot.picture import render

    with connect(options) as client:
        picture = render(gather(client, wish, _PICTURE_STEPS), format)
    with open(options.output, "wb") as file:  # only now, so that a failure spares the old one
        file.write(picture)
