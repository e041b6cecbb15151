"""A release: a virtual environment that is built once, named by what it was built from."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from . import layout
from .prerequisites import Python
from .system import run, say

_SOURCES = [
    *("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"),
    *("pmcd/**/*", "pmcctl/**/*", "deploy/installer/*.py", "deploy/pmcd.toml"),
]
_COMPLETE = ".complete"


def sources(checkout: Path) -> dict[Path, bytes]:
    paths = sorted(path for pattern in _SOURCES for path in checkout.glob(pattern))
    return {
        path.relative_to(checkout): path.read_bytes()
        for path in paths
        if path.is_file() and path.suffix not in (".pyc", ".so")
    }


def folder_for(files: dict[Path, bytes], python: Python, extras: str) -> Path:
    recipe = [python.path, python.version[:2], extras, *((str(p), c) for p, c in files.items())]
    return layout.RELEASES / hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]


def get(python: Python, extras: str) -> Path:
    """The release of the checkout as it is now. It is built unless it is there."""
    files = sources(layout.CHECKOUT)
    release = folder_for(files, python, extras)
    if not (release / _COMPLETE).exists():
        say(f"building {release} with {python.path}; this can take a few minutes")
        shutil.rmtree(release, ignore_errors=True)
        try:
            # From a copy, as pip would leave root's files in the checkout.
            with tempfile.TemporaryDirectory(prefix="pmcd-build-") as scratch:
                for path, content in files.items():
                    Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, path).write_bytes(content)
                _build(Path(scratch), release, python, extras)
        except BaseException:
            shutil.rmtree(release, ignore_errors=True)
            raise
        os.sync()
        (release / _COMPLETE).touch()
    return release


def _build(source: Path, release: Path, python: Python, extras: str) -> None:
    own = release / "bin/python"
    venv: list[str | Path] = [python.path, "-I", "-m", "venv", release]
    pip: list[str | Path] = [own, "-I", "-m", "pip"]
    if python.has_pip:  # then the release needs none, which takes a third of the time to install
        venv.append("--without-pip")
        pip = [python.path, "-I", "-m", "pip", "--python", own]
    run("making a virtual environment failed", *venv)
    wanted = f"{source}[{extras}]" if extras else source
    hint = " (`--extras none` leaves out the large libraries)" * bool(extras)
    run(f"pip failed{hint}", *pip, "install", "--quiet", wanted)
    generate = (own, "-E", "-m", "installer.generate", release)
    run("making the manual pages failed", *generate, cwd=source / "deploy")


def prune(keep: Collection[Path]) -> None:
    for release in sorted(set(layout.RELEASES.iterdir()) - set(keep)):
        shutil.rmtree(release)
        say(f"removed {release}")
