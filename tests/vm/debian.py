"""Fetch and unpack Debian packages of any architecture, from the host's own apt sources.

No maintainer script runs, so nothing is emulated and no privilege is needed.
"""

import os
import platform
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.vm.host import KEYRING, RigError, run


def release() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def _sources(kind: str) -> str:
    """The host's sources for Debian proper: third parties seldom carry other architectures."""
    suites = {release(), f"{release()}-updates", f"{release()}-security"}
    targets = run(
        *("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"),
        *("Identifier: Packages", "Component: main"),
    )
    found = [line for line in sorted(set(targets.splitlines())) if line.split()[-1] in suites]
    if platform.freedesktop_os_release()["ID"] != "debian" or not found:
        raise RigError("images are built from the host's apt sources, which must be Debian's")
    return "".join(f"{kind} [signed-by={KEYRING}] {line} main\n" for line in found)


class Archive:
    """Debian's archive for one architecture. It keeps apt's state in `folder`."""

    def __init__(self, arch: str, folder: Path, *, sources: bool = False) -> None:
        self._folder = folder
        for name in ("lists/partial", "archives/partial", "empty"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        (folder / "sources.list").write_text(_sources("deb-src" if sources else "deb"))
        settings = {
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Dir::Cache": folder,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": folder / "empty",
            "Dir::State": folder,
            "Dir::State::status": folder / "status",
        }
        self._options = [f"-o{key}={value}" for key, value in settings.items()]
        # The host's hooks would act on the host's own state: one empties its package cache.
        (folder / "apt.conf").write_text(
            "#clear APT::Update::Pre-Invoke;\n"
            "#clear APT::Update::Post-Invoke;\n"
            "#clear APT::Update::Post-Invoke-Success;\n"
        )
        self._options += ["-c", str(folder / "apt.conf")]
        self._apt("apt-get", "update", "--error-on=any")

    def unpack(self, packages: Iterable[str], root: Path, exclude: Iterable[str]) -> None:
        """Unpack packages and their dependencies, but for paths that match `exclude`."""
        self._apt("apt-get", "install", "--download-only", "--yes", *packages)
        options = ["--keep-directory-symlink", *(f"--exclude={pattern}" for pattern in exclude)]
        debs = self._folder.glob("archives/*.deb")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda deb: _untar(deb, root, *options), debs))

    def unpack_source(self, package: str, target: Path) -> None:
        """Unpack a source package, with Debian's patches. apt has checked its files' hashes."""
        self._apt("apt-get", "source", "--download-only", package)
        [description] = self._folder.glob("*.dsc")
        run("dpkg-source", "--no-check", "--no-copy", "--extract", description, target)

    def unpack_part(self, package: str, pattern: str) -> Path:
        """Unpack the one file of a package that matches, and return it."""
        self._apt("apt-get", "download", package)
        [deb] = self._folder.glob("*.deb")
        _untar(deb, self._folder, "--wildcards", "--occurrence", f"./{pattern}")
        deb.unlink()
        [file] = self._folder.glob(pattern)
        return file

    def fetch_kernel(self, metapackage: str, target: Path) -> None:
        """Fetch the kernel that a metapackage stands for, without its modules."""
        depends = self._apt("apt-cache", "depends", "--important", metapackage).split()
        self.unpack_part(depends[depends.index("Depends:") + 1], "boot/vmlinu*").rename(target)

    def _apt(self, command: str, *arguments: str) -> str:
        environment = {**os.environ, "LC_ALL": "C"}
        return run(command, *self._options, *arguments, cwd=self._folder, env=environment)


def _untar(deb: Path, target: Path, *options: str) -> None:
    # tar may stop reading early, so only its verdict counts. It notices a truncated stream.
    with subprocess.Popen(
        ["dpkg-deb", "--fsys-tarfile", deb], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as reader:
        run("tar", "-x", "--no-same-owner", "-C", target, *options, stdin=reader.stdout)
