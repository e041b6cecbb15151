"""The service's accounts, and the least capability with which this kernel lets it count."""

from __future__ import annotations

from pathlib import Path

from . import layout
from .system import Failure, attempt, run, say

_PROBE = """
from pmcd.perf.kernel import Kernel
kernel = Kernel()
kernel.learn_powers()
print(kernel.counts_cpus)
"""


def add_accounts() -> None:
    accounts = [("passwd", "user", layout.USER), ("group", "group", layout.GROUP)]
    missing = [f"{kind} {name}" for db, kind, name in accounts if not _exists(db, name)]
    if missing:
        run("adding accounts failed", "systemd-sysusers", layout.COPIES[layout.SYSUSERS])
        say(f"added {' and '.join(missing)}")


def needs_sys_admin(release: Path) -> bool:
    """The kernel is asked, since distributions give the same sysctl different meanings."""
    if _counts(release, "CAP_PERFMON"):
        return False
    if not _counts(release, "CAP_SYS_ADMIN"):
        raise Failure(
            "the kernel lets no service count whole CPUs, even with CAP_SYS_ADMIN: a container "
            "or a security module blocks perf_event_open. Install pmcd on the host"
        )
    level = Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip()
    say(
        f"note: at perf_event_paranoid={level}, this kernel refuses CAP_PERFMON, so a drop-in "
        "gives the service CAP_SYS_ADMIN. The sysctl is left as it is"
    )
    return True


def _exists(database: str, name: str) -> bool:
    return not attempt("getent", database, name).returncode


def _counts(release: Path, capability: str) -> bool:
    words = [
        *("systemd-run", "--quiet", "--wait", "--pipe", "--collect", f"--uid={layout.USER}"),
        f"--property=AmbientCapabilities={capability}",
        *(str(release / "bin/python"), "-I", "-c", _PROBE),
    ]
    return run(f"user {layout.USER} cannot run {release}", *words).strip() == "True"
