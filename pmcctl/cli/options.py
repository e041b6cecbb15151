"""The options that several commands share."""

from __future__ import annotations

import argparse
import sys

from pmcctl.client import Client
from pmcd.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, NoReturn, TypeVar

    T = TypeVar("T")

Options = argparse.Namespace
PLACES = ("cpu", "core", "socket", "node", "pmu")


class _Help(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=30, width=96)  # a given width spares an import


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, examples: str = "", **more: Any) -> None:
        lines = "".join(f"\n  {line}" for line in examples.splitlines())
        super().__init__(
            prog=f"pmcctl {command}",
            description=description,
            epilog=f"examples:{lines}" if lines else None,
            formatter_class=_Help,
            allow_abbrev=False,
            **more,
        )
        self.add_argument(
            "--socket", metavar="PATH", help="the daemon to use (default: $PMC_SOCKET)"
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def parse(self, words: Sequence[str]) -> Options:
        options, unknown = self.parse_known_args(words)
        # Specs may stand on both sides of an option.
        if isinstance(getattr(options, "specs", None), list):
            options.specs += [word for word in unknown if not word.startswith("-")]
            options.specs += options.events or []
            if not options.specs:
                self.error("the following arguments are required: SPEC")
            unknown = [word for word in unknown if word.startswith("-")]
        if unknown:
            self.error(f"unexpected {' '.join(map(repr, unknown))}")
        return options

    def add_name(self, help: str = "one of yours, or OWNER/NAME (default: default)") -> None:
        self.add_argument("name", nargs="?", metavar="NAME", help=help)

    def add_formats(self, *, per: bool = True) -> None:
        formats = self.add_mutually_exclusive_group()
        for name in ("json", "csv"):
            formats.add_argument(
                f"--{name}",
                dest="format",
                action="store_const",
                const=name,
                help=f"print {name.upper()}",
            )
        if per:
            self.add_argument(
                "--per",
                type=lambda text: text.strip().lower(),
                choices=PLACES,
                metavar="PLACE",
                help=f"show each {', '.join(PLACES[:-1])} or kind of core (pmu)",
            )

    def add_events(self) -> None:
        self.add_argument(
            "-e", "--event", dest="events", action="append", metavar="SPECS", help="events to count"
        )
        self.add_argument(
            "--metric",
            dest="events",
            action="append",
            metavar="NAME=FORMULA",
            help="derive a value",
        )
        self.add_argument(
            "-M",
            "--metrics",
            dest="events",
            action="extend",
            type=_vendor_metrics,
            metavar="NAMES",
            help="the vendor's metrics or metric groups; see `pmcctl list metric`",
        )

    def add_scope(self) -> None:
        add = self.add_mutually_exclusive_group().add_argument
        add("-C", "--cpu", dest="cpus", metavar="CPUS", help="count these CPUs, like 0-3,8")
        add(
            "-p", "--pid", type=_one_task, help="count a process, with its threads and new children"
        )
        add("-t", "--tid", type=_one_task, help="count one thread")
        add("-G", "--cgroup", help="count a cgroup v2 path or a systemd unit")
        # As in perf, it may stand beside -C or -G, which then narrow it.
        self.add_argument("-a", "--all-cpus", action="store_true", help="count the whole machine")

    def add_other_machine(self) -> None:
        self.add_argument("--cpu", metavar="MODEL", help="for another CPU, like amd-zen4")
        self.add_argument("--sysfs", metavar="DIR", help="for the machine that has DIR as its /sys")
        self.add_argument(
            "--event-json",
            metavar="DIR",
            help="the kernel's event JSON, for metrics and uncore names",
        )

    def add_masks(self) -> None:
        for name, values in (("counter", "2,1"), ("inv", "y,n"), ("edge", "0,1")):
            self.add_argument(
                f"--{name}-mask", metavar="LIST", help=f"each event's {name} mask, like {values}"
            )

    def add_holding(self) -> None:
        holding = self.add_mutually_exclusive_group()
        holding.add_argument(
            "--exact", action="store_true", help="reserve counters, or fail at once"
        )
        holding.add_argument("--exclusive", action="store_true", help="take the whole PMU")


def converting(convert: Callable[[str], T]) -> Callable[[str], T]:
    """Makes an argparse type of a function that raises UsageError."""

    def checked(text: str) -> T:
        try:
            return convert(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


@converting
def duration(text: str) -> float:
    from pmcd.units import parse_duration

    return parse_duration(text)


@converting
def interval(text: str) -> float:
    from pmcd.protocol.requests import check_interval
    from pmcd.units import parse_duration

    return check_interval(parse_duration(text, bare=0.001)) / 1e9


@converting
def positive(text: str) -> int:
    if not (text := text.strip()).isdecimal() or len(text) > 15 or not int(text):
        raise UsageError(f"{text!r} is not a whole number above 0")
    return int(text)


@converting
def _one_task(text: str) -> int:
    if len(text.replace(",", " ").split()) > 1:
        raise UsageError("it takes one task; start a measurement for each, or count their cgroup")
    return positive(text)


@converting
def _vendor_metrics(text: str) -> list[str]:
    from pmcd.metrics.program import VENDOR_SET

    if not (names := text.replace(",", " ").split()):
        raise UsageError("it names no metric")
    return [VENDOR_SET + name for name in names]


def masks_of(options: Options) -> list[str | None]:
    return [options.counter_mask, options.inv_mask, options.edge_mask]


def scope_of(options: Options) -> dict[str, Any]:
    """Arguments for Client.start; none for the machine."""
    given = {name: getattr(options, name) for name in ("cpus", "pid", "tid", "cgroup")}
    return {name: value for name, value in given.items() if value is not None}


def connect(options: Options, *, announce: bool = False) -> Client:
    """Commands that count `announce` a private daemon that they had to start."""

    def say(folder: str) -> None:
        note(f"no system daemon is installed, so a private one was started (in {folder})")

    return Client(options.socket, on_private_start=say if announce else None)


def note(message: str) -> None:
    from pmcctl.text import printable

    print(f"pmcctl: {printable(message)}", file=sys.stderr)
