"""The catalogue, for the commands that need no daemon."""

from __future__ import annotations

import os
from pathlib import Path

from pmcctl.options import Options
from pmcd import config
from pmcd.events.catalogue import Catalogue
from pmcd.events.machine import Machine


def catalogue_for(options: Options, machine: Machine | None = None) -> Catalogue:
    """With the system's aliases and event JSON, where this user may read its configuration."""
    machine = machine or Machine.described(options.cpu, options.sysfs and Path(options.sysfs))
    settings = config.Config()
    if os.access(config.SYSTEM_CONFIG, os.R_OK):
        settings = config.load(config.SYSTEM_CONFIG, machine, baseline=False, strict=False)
    folder = Path(options.event_json) if options.event_json else settings.event_json
    return Catalogue(machine, json_dir=folder, aliases=settings.aliases)
