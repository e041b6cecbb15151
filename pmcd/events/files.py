"""Reading sysfs, where any file may be absent, and the tables that ship with the package."""

from __future__ import annotations

import os
from pathlib import Path

DATA = Path(__file__).with_name("data")


def read_text(path: Path) -> str | None:
    try:
        with open(path, "rb") as file:
            return file.read(65536).decode(errors="replace").strip()
    except OSError:
        return None


def list_names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def read_table(name: str) -> list[list[str]]:
    """The rows of a packaged TSV file, without its comments."""
    lines = (DATA / f"{name}.tsv").read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]
