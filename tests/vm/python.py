"""The guests' Python libraries and byte code, prepared by the host's interpreter."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.vm.guests import Guest
from tests.vm.host import RigError, pyproject, run, say

NAME = f"python{sys.version_info.major}.{sys.version_info.minor}"
SITE = f"usr/local/lib/{NAME}/dist-packages"
WORK_WITHOUT_C = {"msgpack"}  # libraries that need no wheel for the guest


def libraries() -> dict[str, str]:
    """The versions, as the host has them, of all that the project and its tests require."""
    project = pyproject()["project"]
    pending = [*project["dependencies"], *project["optional-dependencies"]["test"]]
    versions = {}
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name in versions or (requirement.marker and not requirement.marker.evaluate()):
            continue
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            raise RigError(f"{name} is not installed. Run: pip install -e '.[test]'") from None
        pending += metadata.requires(name) or []
    return dict(sorted(versions.items()))


def offline_requirements() -> list[str]:
    """What `pip install` of the project asks an index for."""
    settings = pyproject()
    return [*settings["build-system"]["requires"], *settings["project"]["dependencies"]]


def install_libraries(guest: Guest, root: Path) -> None:
    """Give the guest the host's libraries. Only native code has to be downloaded."""
    for name, version in libraries().items():
        files = [file for file in metadata.files(name) or [] if file.parts[0] != ".."]
        if any(file.suffix == ".so" for file in files):
            try:
                _pip(guest, "install", "--no-deps", "--target", root / SITE, f"{name}=={version}")
                continue
            except RigError:
                if name not in WORK_WITHOUT_C:
                    raise
                say(f"found no {guest.machine} wheel of {name} {version}: using its pure Python")
        for file in files:
            if file.suffix not in (".so", ".pyc"):
                (root / SITE / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.locate(), root / SITE / file)


def download_wheels(guest: Guest, folder: Path) -> None:
    _pip(guest, "download", "--dest", folder, *offline_requirements())


def precompile(root: Path, *folders: str) -> None:
    """Write byte code for folders of a guest's tree, where compiling would be slow."""
    # A file that does not compile is left for whatever imports it to report.
    script = "import compileall; compileall.main()"
    paths = [root / folder for folder in folders]
    run(sys.executable, "-E", "-c", script, "-qq", "-f", "-j0", "-s", root, "-p", "/", *paths)


def _pip(guest: Guest, *arguments: str | Path) -> None:
    # pip does not infer older manylinux tags from a newer one. Debian 12 has glibc 2.36.
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37))]
    platforms = [f"--platform={tag}_{guest.machine}" for tag in tags]
    run(sys.executable, "-m", "pip", *arguments, "--only-binary=:all:", *platforms)
