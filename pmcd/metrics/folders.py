"""The folders of sets: the package's, the site's and a user's."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from pmcd.events.event import Kind
from pmcd.events.files import list_names
from pmcd.metrics.model import EventSet

_BUILT_IN = Path(__file__).with_name("data")
# Compiling every set takes longer than explaining an event. Only these have metrics of just one.
_OF_ONE_EVENT = {Kind.SOFTWARE: "os", Kind.ENERGY: "power", Kind.UNCORE: "memory"}


@cache
def built_in() -> dict[str, EventSet]:
    return {found.name: found for found in read_folder(_BUILT_IN)}


@cache
def built_in_for_one(kind: Kind) -> dict[str, EventSet]:
    """Those that could have a metric for a lone event of that kind."""
    name = _OF_ONE_EVENT.get(kind)
    return {name: _read(_BUILT_IN / f"{name}.toml")} if name else {}


def read_folder(folder: Path) -> list[EventSet]:
    """Each NAME.toml is the set @NAME. A folder that is not there has none."""
    names = [name for name in list_names(folder) if name.lower().endswith(".toml")]
    return [_read(folder / name) for name in names if not name.startswith(".")]


def _read(path: Path) -> EventSet:
    from pmcd.metrics.files import read_set

    return read_set(path)
