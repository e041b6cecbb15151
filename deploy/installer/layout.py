"""What goes where."""

from __future__ import annotations

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
HOME = Path("/opt/pmcd")
RELEASES = HOME / "releases"
CURRENT = HOME / "current"
LOCAL = Path("/usr/local")
UNITS = LOCAL / "lib/systemd/system"
CONFIG = Path("/etc/pmc/pmcd.toml")
STATE = Path("/var/lib/pmcd")
SOCKET_PATH = Path("/run/pmcd/pmcd.sock")

USER, GROUP = "pmc-daemon", "pmc"
SERVICE, SOCKET, EXPORTER = "pmc-daemon.service", "pmc-daemon.socket", "pmc-exporter.service"

PMCCTL = LOCAL / "bin/pmcctl"
# Nothing on PATH is called pmcd: Performance Co-Pilot has that name.
COMMANDS = {PMCCTL: CURRENT / "bin/pmcctl", LOCAL / "bin/pmc-daemon": CURRENT / "bin/pmcd"}

EXAMPLE = CHECKOUT / "deploy/pmcd.toml"
SYSUSERS = LOCAL / "lib/sysusers.d/pmc-daemon.conf"
DROP_IN = UNITS / f"{SERVICE}.d/cap-sys-admin.conf"
COPIES = {
    **{UNITS / unit: CHECKOUT / "systemd" / unit for unit in (SERVICE, SOCKET, EXPORTER)},
    SYSUSERS: CHECKOUT / "systemd/pmc-daemon.sysusers",
    DROP_IN: CHECKOUT / "systemd" / DROP_IN.name,
}

# Made with each release, and found at the same path under it as under LOCAL.
GENERATED = {
    "pmcctl(1)": "share/man/man1/pmcctl.1",
    "pmcd.toml(5)": "share/man/man5/pmcd.toml.5",
    "pmc-daemon(8)": "share/man/man8/pmc-daemon.8",
    "bash": "share/bash-completion/completions/pmcctl",
    "zsh": "share/zsh/site-functions/_pmcctl",
    "fish": "share/fish/vendor_completions.d/pmcctl.fish",
}
LINKS = {**COMMANDS, **{LOCAL / path: CURRENT / path for path in GENERATED.values()}}
