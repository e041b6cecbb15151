"""The `pmcd` command."""

from __future__ import annotations

import argparse
import logging
import os
import socket
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pmcd
from pmcd import config, site
from pmcd.errors import Error
from pmcd.events.machine import Machine
from pmcd.linux import systemd
from pmcd.protocol.frames import SYSTEM_SOCKET
from pmcd.server.listener import listening, locked

SYSTEM_STATE = Path("/var/lib/pmcd")
_HANDOVER_SECONDS = 15.0  # that a private daemon waits for one that is just ending


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pmcd",
        description="Owns this machine's performance counters and shares them through pmcctl. "
        "It stays in the foreground. SIGTERM ends it cleanly; SIGHUP reloads its settings.",
    )
    add = parser.add_argument
    add("--socket", type=Path, metavar="PATH", help=f"where to listen (default {SYSTEM_SOCKET})")
    add("--state-dir", type=Path, metavar="DIR", help=f"where results go (default {SYSTEM_STATE})")
    add("--config", type=Path, metavar="FILE", help=f"default {site.SYSTEM_CONFIG}, if it exists")
    add("--check", action="store_true", help="validate the configuration, and exit")
    add("--baseline", action="store_true", help="record system/baseline, as the service does")
    add(
        "--private", action="store_true", help="serve only this user, in the background, until idle"
    )
    add("--version", action="version", version=f"pmcd {pmcd.__version__}")
    return parser


def main(
    argv: Sequence[str] | None = None, machine: Machine | None = None, procfs: Path = Path("/proc")
) -> int:
    """`machine` and `procfs` stand in for the real ones."""
    options = parser().parse_args(argv)
    try:
        if options.check:
            return _check(options, machine or Machine.here())
        ready = _detach() if options.private else lambda: systemd.notify("READY=1")
        _serve(options, machine or Machine.here(), procfs, ready)
    except Error as error:
        print(f"pmcd: {error}", file=sys.stderr)
        return 1
    return 0


def _load(options: argparse.Namespace, machine: Machine, *, strict: bool = True) -> config.Config:
    path = options.config
    if path is None and not options.private and site.SYSTEM_CONFIG.exists():
        path = site.SYSTEM_CONFIG
    return config.load(path, machine, baseline=options.baseline, strict=strict)


def _check(options: argparse.Namespace, machine: Machine) -> int:
    settings = _load(options, machine)
    for warning in settings.warnings:
        print(f"pmcd: warning: {warning}", file=sys.stderr)
    absent = f"there is no {site.SYSTEM_CONFIG}, so the defaults hold"
    print(f"{settings.path} is valid" if settings.path else absent)
    return 0


def _serve(
    options: argparse.Namespace, machine: Machine, procfs: Path, ready: Callable[[], None]
) -> None:
    from pmcd import daemon
    from pmcd.history.store import Store

    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s pmcd: "
    logging.basicConfig(level=logging.INFO, format=f"{stamp}%(message)s")
    # Performance Co-Pilot's scripts kill processes called pmcd.
    with suppress(OSError):
        Path("/proc/self/comm").write_text("pmc-daemon")
    settings = _load(options, machine, strict=False)
    state_dir = (options.state_dir or SYSTEM_STATE).absolute()
    socket_path = (options.socket or Path(SYSTEM_SOCKET)).absolute()
    patience = _HANDOVER_SECONDS * options.private
    with ExitStack() as stack:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(locked(state_dir / "lock", f"the folder {state_dir}", patience))
            store = stack.enter_context(closing(Store(state_dir, settings.retention)))
            if listener := _activated_listener():
                socket_path = Path(listener.getsockname())
            else:
                mode = 0o600 if options.private else 0o666
                listener = stack.enter_context(listening(socket_path, mode, patience))
        except OSError as error:
            raise Error(
                f"cannot use {error.filename or socket_path}: {error.strerror or error}. Run it as "
                "root, or give --socket and --state-dir in a folder of your own"
            ) from None
        setting = daemon.Setting(
            machine,
            listener,
            socket_path,
            state_dir,
            options.private,
            lambda: _load(options, machine),
            ready,
            procfs,
        )
        daemon.run(setting, settings, store)


def _activated_listener() -> socket.socket | None:
    for _, fd in systemd.passed_descriptors():
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            listener = socket.socket(fileno=fd)
            listens = listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if (listener.family, listener.type, listens) != (socket.AF_UNIX, socket.SOCK_STREAM, 1):
                raise Error("the socket unit must have ListenStream= with a path, and Accept=no")
            listener.setblocking(False)
            return listener
    return None


def _detach() -> Callable[[], None]:
    """Goes on in a child. The parent exits with 0 once that calls the result, else with 1."""
    waiting, signalling = os.pipe()
    if os.fork():
        os.close(signalling)
        os._exit(0 if os.read(waiting, 1) else 1)
    os.close(waiting)
    os.setsid()

    def ready() -> None:
        os.write(signalling, b"!")
        os.close(signalling)

    return ready
