"""Tracepoints. A spec is only ever compared with what tracefs lists, never made into a path."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from pmcd.events.files import list_names, read_text
from pmcd.events.globs import is_glob, matcher

_MOUNTS = ("kernel/tracing", "kernel/debug/tracing")


def matching(pattern: str, names: list[str]) -> list[str]:
    """The names that a glob matches, in any case."""
    if not is_glob(pattern):
        return [name for name in names if name.lower() == pattern.lower()]
    return list(filter(matcher(pattern), names))


class Tracefs:
    """Nothing is cached: modules and probes come and go, and their ids are reused."""

    def __init__(self, sysfs: Path | None) -> None:
        self._sysfs = sysfs

    def _root(self) -> Path | str:
        """The events folder, or why there is none to read."""
        if self._sysfs is None:
            return "tracepoints belong to a running kernel; leave out --cpu, or add --sysfs /sys"
        problem = f"tracefs is not mounted; run `mount -t tracefs nodev {self._sysfs / _MOUNTS[0]}`"
        for mount in _MOUNTS:
            root = self._sysfs / mount / "events"
            try:
                with os.scandir(root):
                    return root
            except PermissionError:
                # debugfs is closed to users whether or not it holds a tracefs.
                problem = _unreadable(root) if mount == _MOUNTS[0] else problem
            except OSError:
                continue
        return problem

    def problem(self) -> str:
        root = self._root()
        return root if isinstance(root, str) else ""

    def find(self, system: str, event: str) -> Iterator[tuple[str, Path]]:
        """The name and folder of each tracepoint that the two globs match."""
        root = self._root()
        if isinstance(root, str):
            return
        for found in matching(system, list_names(root)):
            folder = root / found
            for name in matching(event, list_names(folder)):
                if name not in ("enable", "filter"):
                    yield f"{found}:{name}", folder / name


def read_id(folder: Path) -> int | str | None:
    """A tracepoint's id, or why it cannot be read; None for the few that perf cannot open."""
    text = read_text(folder / "id")
    if text is not None:
        return int(text) if text.isdecimal() else None
    try:
        os.stat(folder / "id")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        pass
    return _unreadable(folder / "id")


def _unreadable(path: Path) -> str:
    return (
        f"{path} is not readable; run the daemon as root, or let its group read tracefs: "
        "`mount -o remount,gid=GROUP,mode=750 /sys/kernel/tracing`"
    )
