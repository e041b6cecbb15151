"""The commands' options, as their parsers declare them."""

from __future__ import annotations

import argparse
from dataclasses import dataclass

from pmcctl.cli.main import COMMANDS, load

_FILES = {"FILE", "PATH", "DIR"}


@dataclass(frozen=True)
class Argument:
    flags: tuple[str, ...]  # none for a positional one
    value: str  # its placeholder, if it takes one
    help: str
    choices: tuple[str, ...]

    @property
    def is_file(self) -> bool:
        return self.value in _FILES


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    parser: argparse.ArgumentParser

    @property
    def arguments(self) -> list[Argument]:
        # argparse has no public way to list them.
        return [_argument(a) for a in self.parser._actions if a.help != argparse.SUPPRESS]

    @property
    def options(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.flags]

    @property
    def words(self) -> list[str]:
        """The fixed words that may follow its name."""
        return [word for a in self.arguments if not a.flags for word in a.choices]

    @property
    def runs_a_command(self) -> bool:
        return any(action.nargs == argparse.REMAINDER for action in self.parser._actions)


def pmcctl_commands() -> list[Command]:
    return [Command(name, summary, load(name).parser()) for name, summary in COMMANDS.items()]


def _argument(action: argparse.Action) -> Argument:
    choices = tuple(map(str, action.choices or ()))
    value = "" if action.nargs == 0 else action.metavar or "|".join(choices) or action.dest.upper()
    text = (action.help or "") % vars(action)
    return Argument(tuple(action.option_strings), str(value), text, choices)
