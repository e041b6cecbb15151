"""What must be true before anything is changed."""

from __future__ import annotations

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import layout
from .files import content_of
from .system import Failure, attempt, systemctl

_LEAST_PYTHON = [3, 11]
_LEAST_SYSTEMD = 246  # for FDPOLL=0 and BARRIER=1
_HIDDEN_FROM_SERVICE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_NOBODY = 65534
_ABOUT_PYTHON = """
import importlib.util, json, os, sys, sysconfig
pip = importlib.util.find_spec("pip") and importlib.import_module("pip").__version__
print(json.dumps({
    "path": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "version": sys.version_info[:3],
    "has_pip": bool(pip) and int(pip.split(".")[0]) >= 23,
    "has_venv": bool(importlib.util.find_spec("ensurepip")),
    "has_headers": os.path.exists(sysconfig.get_path("include") + "/Python.h"),
    "compiler": (os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc").split()[0],
}))
"""


@dataclass(frozen=True)
class Python:
    path: str
    version: list[int]
    has_pip: bool  # one that can install into another environment
    has_venv: bool
    has_headers: bool
    compiler: str


def check(wanted_python: str | None) -> Python:
    """Returns the Python to install with, or raises with all that is wrong."""
    problems = [
        f"{path} is not this installer's; remove it, with `pip uninstall pmcd` if pip put it there"
        for path, target in layout.COMMANDS.items()
        if content_of(path) not in (None, target)
    ]
    version = re.search(r"\d+", systemctl("--version"))
    if version and int(version[0]) < _LEAST_SYSTEMD:
        problems.append(f"systemd is {version[0]}, and the service needs {_LEAST_SYSTEMD} or later")
    if not Path("/proc/sys/kernel/perf_event_paranoid").exists():
        problems.append("this kernel has no counter support (CONFIG_PERF_EVENTS)")
    try:
        python = find_python(wanted_python)
    except Failure as failure:
        problems.append(str(failure))
    if problems:
        raise Failure("\n  ".join(["nothing was changed, because:", *problems]))
    return python


def find_python(wanted: str | None) -> Python:
    """The system's default if it will do, or else its newest that will."""
    folders = [Path("/usr/bin"), Path("/usr/local/bin")]
    found = [
        str(path)
        for pattern in ("python3", "python3.[0-9][0-9]")
        for folder in folders
        for path in sorted(folder.glob(pattern), reverse=True)
    ]
    reasons = []
    for command in [shutil.which(wanted) or wanted] if wanted else found:
        try:
            return _examine(command)
        except Failure as failure:
            reasons.append(str(failure))
    raise Failure("\n  ".join([*dict.fromkeys(reasons), "--python PATH names another Python"]))


def _examine(command: str) -> Python:
    nobody = {"user": _NOBODY, "group": _NOBODY, "extra_groups": [], "cwd": "/"}
    result = attempt(command, "-I", "-c", _ABOUT_PYTHON, **nobody)
    if result.returncode or not result.stdout.startswith("{"):
        raise Failure(f"{command} is not a Python 3 that every user can run")
    python = Python(**json.loads(result.stdout))
    name = "python{}.{}".format(*python.version)
    if python.version < _LEAST_PYTHON:
        raise Failure("{} is older than Python {}.{}".format(python.path, *_LEAST_PYTHON))
    if any(Path(python.path).is_relative_to(folder) for folder in _HIDDEN_FROM_SERVICE):
        raise Failure(f"{python.path} is in a home or temporary folder, which services cannot see")
    needs = [
        ("the venv module", python.has_pip or python.has_venv, f"{name}-venv", name),
        ("its C headers", python.has_headers, f"{name}-dev", f"{name}-devel"),
        (f"its compiler, {python.compiler}", shutil.which(python.compiler), "gcc", "gcc"),
    ]
    if missing := [need for need in needs if not need[1]]:
        whats, _, debian, fedora = zip(*missing)  # noqa: B905
        manager, packages = ("dnf", fedora) if shutil.which("dnf") else ("apt", debian)
        raise Failure(
            f"{python.path} lacks {' and '.join(whats)}; "
            f"run `sudo {manager} install {' '.join(packages)}`"
        )
    return python
