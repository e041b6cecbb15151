"""Writes the manual pages and completions under a folder. It runs where pmcd is installed."""

from __future__ import annotations

import sys
from pathlib import Path

from . import completion, layout, manual
from .interface import pmcctl_commands


def generate(folder: Path) -> None:
    commands = pmcctl_commands()
    texts = {
        "pmcctl(1)": manual.pmcctl(commands),
        "pmcd.toml(5)": manual.configuration(layout.EXAMPLE.read_text()),
        "pmc-daemon(8)": manual.daemon(),
        "bash": completion.bash(commands),
        "zsh": completion.zsh(commands),
        "fish": completion.fish(commands),
    }
    for name, path in layout.GENERATED.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(texts[name])


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
