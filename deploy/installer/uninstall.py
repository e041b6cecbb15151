"""Stops and removes pmcd. Its data, configuration, user and group stay."""

from __future__ import annotations

import argparse
import shutil
from contextlib import suppress

from . import layout
from .files import Files, content_of
from .system import as_root, say, systemctl


def main() -> int:
    parser = argparse.ArgumentParser(prog="deploy/uninstall", description=__doc__)
    parser.parse_args()
    return as_root(parser.prog, uninstall)


def uninstall() -> None:
    # The socket goes before the service, or a client could start that again.
    units = [layout.EXPORTER, layout.SOCKET, layout.SERVICE]
    if units := [unit for unit in units if (layout.UNITS / unit).exists()]:
        systemctl("disable", "--now", *units)
        say(f"stopped and disabled {', '.join(units)}")
        # While it exists, pmcctl starts no private daemon.
        layout.SOCKET_PATH.unlink(missing_ok=True)
    files = Files()
    links = [path for path, target in layout.LINKS.items() if content_of(path) == target]
    for path in [*layout.COPIES, *links]:
        files.put(path, None)
    for folder in (layout.DROP_IN.parent, layout.SOCKET_PATH.parent):
        with suppress(OSError):
            folder.rmdir()
    if units:
        systemctl("daemon-reload")
    if layout.RELEASES.exists():
        shutil.rmtree(layout.HOME)
        say(f"removed {layout.HOME}")
    elif not files.before:
        say("pmcd is not installed")
    if kept := [str(path) for path in (layout.STATE, layout.CONFIG) if path.exists()]:
        say(
            f"kept {' and '.join(kept)}, user {layout.USER} and group {layout.GROUP}: "
            "a later install carries on with them"
        )
