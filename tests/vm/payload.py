"""What each boot lays over the image: the checkout, its commands and the job."""

import shutil
from pathlib import Path

from tests.vm import cross, event_json, python
from tests.vm.guests import Guest
from tests.vm.host import CHECKOUT, pyproject
from tests.vm.image import Image

SOURCE = "src"
WORKLOADS = "usr/local/libexec/workloads"
EVENT_JSON = "usr/local/share/pmu-events"

COMMAND = """\
#!/usr/bin/python3
import sys
from {module} import {function}
sys.exit({function}())
"""


def build(guest: Guest, image: Image, script: str, scratch: Path) -> Path:
    """Return the tree, made under `scratch`, of a boot that runs a bash script."""
    root = scratch / "payload"
    source = root / SOURCE
    shutil.copytree(CHECKOUT, source, symlinks=True, ignore=_not_source, copy_function=_copy)
    for folder in (source, *source.rglob("*")):
        if folder.is_dir() and not folder.is_symlink():
            folder.chmod(0o755)
    cross.extension(guest, image.headers, source, scratch)
    cross.workloads(guest, source, root / WORKLOADS)
    python.precompile(root, SOURCE)
    _install(root)
    if guest.name == "x86_64":
        shutil.copytree(event_json.folder() / "x86", root / EVENT_JSON / "x86")
    _write(root / "job/script", script)
    _write(
        root / "job/environment",
        f"PMC_TEST_GUEST={guest.name}\nPMC_TEST_WORKLOADS=/{WORKLOADS}\n"
        f"PMC_TEST_EVENT_JSON=/{EVENT_JSON}\n",
    )
    return root


def _not_source(folder: str, names: list[str]) -> set[str]:
    patterns = ["__pycache__", "*.so", "*.egg-info"]
    if Path(folder) == CHECKOUT:
        patterns += [".*", "build", "dist", "venv"]
    return shutil.ignore_patterns(*patterns)(folder, names)


def _copy(source: str, target: str) -> None:
    """Copy a file so that every user of the guest can read it, whatever the host's umask."""
    shutil.copyfile(source, target)
    if Path(source).stat().st_mode & 0o100:
        Path(target).chmod(0o755)


def _install(root: Path) -> None:
    """Do what an editable install does. /usr/local/bin stays free for the real installer."""
    project = pyproject()["project"]
    name, version = project["name"], project["version"]
    _write(root / python.SITE / f"{name}.pth", f"/{SOURCE}\n")
    _write(
        root / python.SITE / f"{name}-{version}.dist-info/METADATA",
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
    )
    for command, entry_point in project["scripts"].items():
        module, function = entry_point.split(":")
        _write(root / "usr/bin" / command, COMMAND.format(module=module, function=function))
        (root / "usr/bin" / command).chmod(0o755)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
