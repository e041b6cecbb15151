"""The catalogue, for the commands that need no daemon."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from pmcctl.cli.options import Options, note
from pmcd import site
from pmcd.errors import Error
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Encoding
from pmcd.events.machine import Machine
from pmcd.metrics.model import EventSet
from pmcd.tomlfile import read_toml


def catalogue_for(options: Options, machine: Machine | None = None) -> Catalogue:
    """With the system's aliases, sets and event JSON, where this user may read them."""
    machine = machine or Machine.described(options.cpu, options.sysfs and Path(options.sysfs))
    folder, aliases = _configured()
    sets: Mapping[str, str | EventSet] = {f"@{found.name}": found for found in site.site_sets()}
    catalogue = Catalogue(
        machine,
        json_dir=Path(options.event_json) if options.event_json else folder,
        aliases={**sets, **aliases},
        probe=_probe if machine.native and _may_count(machine) else None,
        describing=True,
    )
    if options.event_json and catalogue.json and (omission := catalogue.json.omission()):
        note(omission)
    return catalogue


def _configured() -> tuple[Path | None, dict[str, str]]:
    if not os.access(site.SYSTEM_CONFIG, os.R_OK):
        return None, {}
    try:
        top = read_toml(site.SYSTEM_CONFIG)
        return site.event_json(top, site.SYSTEM_CONFIG), site.aliases(top)
    except Error as error:
        raise Error(f"{site.SYSTEM_CONFIG}: {error}") from None


def _may_count(machine: Machine) -> bool:
    """Whether the kernel will say which events it has. If not, the tables must do."""
    cycles = Encoding("cpu", 0, exclude_kernel=True, exclude_hv=True, exclude_guest=True)
    return bool(machine.core_pmus) and not _probe(cycles)


def _probe(encoding: Encoding) -> int:
    from pmcd.perf.attributes import probe

    return probe(encoding, frozenset(os.sched_getaffinity(0)))
