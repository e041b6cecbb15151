"""What one scrape reads from the daemon."""

from __future__ import annotations

import os
import pwd
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pmcctl import locate
from pmcctl.cli.output.places import Places
from pmcctl.client import Client
from pmcctl.snapshot import About, Snapshot
from pmcd.errors import DaemonGone, Denied, NotFound

# With a scrape that waits for the one before, these stay within Prometheus's usual 10 s.
_REQUEST_SECONDS = 2.0
_SCRAPE_SECONDS = 2.5


@dataclass(frozen=True, slots=True)
class Selection:
    """With no field set, all that is public."""

    names: Sequence[str] = ()
    fresh: bool = False  # the same measurements and events, but not cut at public ticks
    per: str | None = None
    everything: bool = False  # whatever this user may read


@dataclass(slots=True)
class Scrape:
    status: dict[str, Any]
    readings: list[Snapshot] = field(default_factory=list)
    places: Places | None = None
    named: dict[str, bool] = field(default_factory=dict)  # whether each NAME is being served


def scrape(socket: str | None, selection: Selection) -> Scrape:
    """All of it, or an Error. Nothing is remembered, so nothing can be stale."""
    # Naming the private daemon's socket keeps the client from starting one.
    path = locate.named_socket(socket) or os.path.join(locate.private_folder(), "socket")
    until = time.monotonic() + _SCRAPE_SECONDS
    with Client(path, timeout=_REQUEST_SECONDS, reconnect=0) as client:
        result = Scrape(client.request("status", public=not selection.everything))
        running = [About(about) for about in result.status["measurements"] if about["running"]]
        caller = result.status["caller"]["name"]
        if selection.names:
            found = {name: _find(name, caller, running) for name in selection.names}
            result.named = {name: about is not None for name, about in found.items()}
            chosen = [about for about in running if about in found.values()]
        else:
            chosen = [about for about in running if _served_unasked(about, caller)]
        for about in chosen:
            if time.monotonic() > until:
                raise DaemonGone(
                    f"reading took over {_SCRAPE_SECONDS:g} s; name fewer measurements"
                )
            with suppress(NotFound):  # it has just been removed
                if (reading := _read(client, about, selection)).running:
                    result.readings.append(reading)
        if spread := [reading.about for reading in result.readings if reading.about.cpus]:
            result.places = Places.asked(selection.per, spread[0], client)
    return result


def _served_unasked(about: About, caller: str) -> bool:
    """Each name is a new series. Attached ones are random, and anyone can make up any number."""
    return not about.attached and (about.owner == caller or not about.fields.get("ordinary"))


def _read(client: Client, about: About, selection: Selection) -> Snapshot:
    public = not (selection.fresh or selection.everything)
    reading = Snapshot.of(client.request("read", id=about.id, describe=True, public=public))
    if selection.fresh and not reading.about.fresh:
        raise Denied("only root and group pmc may serve fresh values; leave out --fresh and --per")
    # A fresh reading has every event that this user may see, and `about` those to be served.
    # One that is counted twice would make two series with the same labels.
    names = reading.about.names
    wanted = [names.index(name) for name in dict.fromkeys(about.names) if name in names]
    return reading if len(wanted) == len(names) else reading.select(wanted)


def _find(text: str, caller: str, running: list[About]) -> About | None:
    """The daemon cannot do it, as in the public view no measurement is the caller's."""
    owner, _, name = text.rpartition("/")
    owners = [owner] if owner else [caller, "system"]
    if owner.isdecimal():
        with suppress(KeyError, OverflowError):
            owners.append(pwd.getpwuid(int(owner)).pw_name)
    matches = (a for who in owners for a in running if (a.owner, a.name) == (who, name))
    return next(matches, None)
