"""The site's own names, from its configuration: aliases, sets and the event JSON.

pmcctl reads these too, and needs nothing else of the file.
"""

from __future__ import annotations

from pathlib import Path

from pmcd.metrics.folders import read_folder
from pmcd.metrics.model import EventSet
from pmcd.tomlfile import Section

SYSTEM_CONFIG = Path("/etc/pmc/pmcd.toml")


def site_sets(path: Path | None = None) -> list[EventSet]:
    """Those in the folder `sets` beside a configuration file, or beside the system's."""
    return read_folder((path or SYSTEM_CONFIG).parent / "sets")


def event_json(top: Section, path: Path | None) -> Path | None:
    """`top` is the file at `path`."""
    with top.section("events") as events:
        name = events.take("json", str, "")
        folder = path.parent / name if path and name else None
        if folder and not folder.is_dir():
            raise events.error("json", f"{name!r} is not a folder")
    return folder


def aliases(top: Section) -> dict[str, str]:
    with top.section("aliases") as section:
        for name in section:
            if name.strip().startswith("@"):
                raise section.error(name, "a set is a file in the folder sets, beside this one")
        return {name: section.take(name, str, "") for name in section}
