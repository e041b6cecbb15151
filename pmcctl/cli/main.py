"""The `pmcctl` command. It imports only the one command that it runs."""

from __future__ import annotations

import os
import sys

import pmcd
from pmcd.errors import Error, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

COMMANDS = {
    "stat": "count a command",
    "start": "start a measurement that runs until it is stopped",
    "read": "show a measurement's values so far",
    "stop": "end a measurement and show its final values",
    "watch": "show one row for each interval",
    "history": "show what was recorded",
    "top": "show rates, a map of the CPUs and metrics, live",
    "plot": "draw what was recorded",
    "diff": "compare two results",
    "export": "serve measurements to Prometheus",
    "list": "show the events that you can count here",
    "explain": "show what specs mean, and how they would share the counters",
    "status": "show the daemon, the measurements and your quotas",
    "rm": "delete a stopped measurement and its history",
    "reserve": "hand the counters to another tool while a command runs",
    "doctor": "find out why something cannot be counted",
}
_RUN_A_COMMAND = ("stat", "reserve")  # their exit status is the command's, so their own is 125
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def usage() -> str:
    lines = "".join(f"  {name:<9}{summary}\n" for name, summary in COMMANDS.items())
    return (
        f"usage: pmcctl [--socket PATH] COMMAND ...\n\n{lines}\n"
        "`pmcctl COMMAND --help` says more. To begin with, try: pmcctl stat ls"
    )


def load(name: str) -> ModuleType:
    return __import__(f"pmcctl.cli.commands.{name}", fromlist=["run"])


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    leading = 0
    if words and words[0].partition("=")[0] == "--socket":
        leading = 1 if "=" in words[0] else 2
    name = words.pop(leading) if len(words) > leading else ""
    if name == "help" and len(words) > leading:
        name, words = words[leading], ["--help"]
    if name in ("help", "-h", "--help", "--version"):
        print(f"pmcctl {pmcd.__version__}" if name == "--version" else usage())
        return 0
    try:
        if name not in COMMANDS:
            raise UsageError(_unknown(name))
        command = load(name)
        status: int = command.run(command.parser().parse(words))
        sys.stdout.flush()
    except Error as error:
        _complain(str(error))
        return 125 if name in _RUN_A_COMMAND else 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit would fail again
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        _complain(f"{error.filename or 'the output'}: {error.strerror or error}")
        return 125 if name in _RUN_A_COMMAND else 1
    return status


def _unknown(name: str) -> str:
    import difflib

    if not name:
        return f"name a command\n{usage()}"
    near = difflib.get_close_matches(name.lower(), COMMANDS, 1)
    hint = f"did you mean `pmcctl {near[0]}`?" if near else "`pmcctl --help` lists them"
    return f"there is no command {name!r}; {hint}"


def _complain(message: str) -> None:
    from pmcctl.text import printable

    print("pmcctl:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
