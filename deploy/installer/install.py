"""Installs pmcd from this checkout as a systemd service, or upgrades it."""

from __future__ import annotations

import argparse
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from . import layout, prerequisites, privilege, release
from .files import Files, content_of
from .layout import EXPORTER, SERVICE, SOCKET, UNITS
from .system import Failure, as_root, attempt, run, say, show, systemctl

_EXTRAS = ("all", "parquet", "plot", "prometheus", "top")
_EXTRAS_FILE = layout.HOME / "extras"


def parse_extras(text: str) -> str:
    names = set(re.findall(r"[^\s,]+", text.lower())) - {"none"}
    if unknown := names.difference(_EXTRAS):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not none, {', '.join(_EXTRAS)}")
    return ",".join(sorted(names))


def main() -> int:
    parser = argparse.ArgumentParser(prog="deploy/install", description=__doc__)
    parser.add_argument(
        "--extras",
        type=parse_extras,
        metavar="LIST",
        help=f"none, or some of {', '.join(_EXTRAS)} (default: as last time, or else all)",
    )
    parser.add_argument("--python", metavar="PATH", help="3.11 or later (default: the system's)")
    options = parser.parse_args()
    return as_root(parser.prog, lambda: install(options.python, options.extras))


def install(wanted_python: str | None, extras: str | None) -> None:
    python = prerequisites.check(wanted_python)
    if extras is None:
        extras = _EXTRAS_FILE.read_text() if _EXTRAS_FILE.exists() else "all"
    new, old = release.get(python, extras), content_of(layout.CURRENT)
    run("the configuration must be mended first", new / "bin/pmcd", "--baseline", "--check")
    privilege.add_accounts()
    sys_admin = privilege.needs_sys_admin(new)
    files = Files()
    try:
        _place(files, new, extras, sys_admin)
        started = _start(files, new)
        answer = _ask()
    except (Failure, OSError, KeyboardInterrupt) as error:
        why = f"{str(error) or 'interrupted'}\n{_log()}"
        raise Failure(why + _take_back(files, upgrade=old is not None)) from None
    if isinstance(old, Path) and old != new:  # a running `pmcctl watch` may still need the old one
        release.prune(keep=[new, old])
    if not (files.before or started):
        say("nothing to change")
    say(answer)
    if old is None:
        say("Try `pmcctl stat ls`. To let USER count more: sudo usermod -aG pmc USER")


def _place(files: Files, new: Path, extras: str, sys_admin: bool) -> None:
    files.put(layout.CURRENT, new)
    files.put(_EXTRAS_FILE, extras.encode())
    for path, target in layout.LINKS.items():
        files.put(path, target)
    for path, source in layout.COPIES.items():
        wanted = source.exists() and (sys_admin or path != layout.DROP_IN)
        files.put(path, source.read_bytes() if wanted else None)
    if not os.path.lexists(layout.CONFIG):
        files.put(layout.CONFIG, layout.EXAMPLE.read_bytes())


def _start(files: Files, new: Path) -> bool:
    """Whether there was anything to do."""
    units = {path for path in files.before if path.is_relative_to(UNITS)}
    if units:
        systemctl("daemon-reload")
    disabled = any(show(unit, "UnitFileState") != "enabled" for unit in (SERVICE, SOCKET))
    if disabled:
        systemctl("enable", SERVICE, SOCKET)
        say(f"enabled {SERVICE} and {SOCKET}")
    stale = bool(units - {UNITS / EXPORTER}) or not _runs(new)
    if stale:
        verb = "restarted" if show(SERVICE, "ActiveState") == "active" else "started"
        _restart(files)
        say(f"{verb} {SERVICE}")
    if (stale or units) and show(EXPORTER, "ActiveState") == "active":
        systemctl("restart", EXPORTER)
        say(f"restarted {EXPORTER}")
    return disabled or stale


def _runs(folder: Path) -> bool:
    try:
        command = Path(f"/proc/{show(SERVICE, 'MainPID')}/cmdline").read_bytes()
    except OSError:
        return False
    return command.startswith(bytes(folder))


def _restart(files: Files) -> None:
    """In one step: a stop and a start would empty the descriptor store."""
    if show(SERVICE, "Result") == "start-limit-hit" or show(SOCKET, "ActiveState") == "failed":
        systemctl("reset-failed", SERVICE, SOCKET)
    if UNITS / SOCKET in files.before:
        systemctl("restart", SOCKET)  # which restarts the service, if that is running
        systemctl("start", SERVICE)
    else:
        systemctl("restart", SERVICE)


def _ask() -> str:
    words = (layout.PMCCTL, "--socket", layout.SOCKET_PATH, "status", "--json")
    status = json.loads(run("the daemon does not answer", *words))
    if not status["daemon"]["counts_cpus"]:
        raise Failure(f"the daemon may not count; look for overrides: systemctl cat {SERVICE}")
    running = sum(about["running"] for about in status["measurements"])
    lines = [f"note: {problem}" for problem in status["problems"]]
    lines.append(
        f"pmcd {status['daemon']['version']} answers at {layout.SOCKET_PATH}, "
        f"with {running} measurement{'s' * (running != 1)} running"
    )
    return "\n".join(lines)


def _log() -> str:
    return attempt("journalctl", "--quiet", "--output=cat", "--lines=15", "--unit", SERVICE).stdout


def _take_back(files: Files, *, upgrade: bool) -> str:
    if not upgrade:
        with suppress(Failure):
            systemctl("disable", "--now", SERVICE, SOCKET)
        layout.SOCKET_PATH.unlink(missing_ok=True)
    files.undo()
    systemctl("daemon-reload")
    if not upgrade:
        return "The changes were taken back"
    try:
        _restart(files)
    except Failure as failure:
        return f"The previous installation is back, but {failure}"
    return "The previous installation is back, and running"
