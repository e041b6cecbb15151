"""The cgroups that can be counted.

Each is held by a descriptor of its folder, which never comes to mean a successor of the same name.
"""

from __future__ import annotations

import errno
import os
from functools import cache
from pathlib import Path, PurePosixPath

from pmcd.errors import NotFound, Unavailable, UsageError

_UNIT_KINDS = (".service", ".scope", ".slice", ".socket", ".mount")


class Cgroup:
    """A cgroup v2 folder, by its path or by the name of a systemd unit."""

    def __init__(self, name: str) -> None:
        root = cgroup_root()
        name = name.strip()
        relative = PurePosixPath("/", name)
        if relative.is_relative_to(root):
            relative = "/" / relative.relative_to(root)
        if ".." in relative.parts or "\0" in name or not name:
            raise UsageError(f"{name!r} is not a cgroup; give a path such as /system.slice")
        folder = root.joinpath(*relative.parts[1:])
        try:
            if "/" not in name and not folder.is_dir():
                folder = _find_unit(root, name)
            self.fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                raise
            raise NotFound(
                f"there is no cgroup or running unit {name!r} under {root}; `systemd-cgls` "
                "lists them"
            ) from None
        self.path = str("/" / folder.relative_to(root))
        self.birth = os.fstat(self.fd).st_ino

    def close(self) -> None:
        os.close(self.fd)

    def ended(self) -> bool:
        return not os.access("cgroup.procs", os.F_OK, dir_fd=self.fd)


@cache
def cgroup_root() -> Path:
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, where, kind, *_ = line.split()
        if kind == "cgroup2":
            return Path(where)
    raise Unavailable("this machine has no cgroup v2 hierarchy mounted, so -G cannot work")


def _find_unit(root: Path, name: str) -> Path:
    unit = name if name.endswith(_UNIT_KINDS) else f"{name}.service"
    level = [root]
    while level:  # the shallowest, as containers and user managers have units of the same names
        level = [child for folder in level for child in _subfolders(folder)]
        found = [folder for folder in level if folder.name == unit]
        if len(found) > 1:
            paths = " or ".join(str("/" / folder.relative_to(root)) for folder in found[:4])
            raise UsageError(f"several cgroups are called {unit!r}; give {paths}")
        if found:
            return found[0]
    raise FileNotFoundError(errno.ENOENT, unit)


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return [Path(entry.path) for entry in entries if entry.is_dir()]
    except OSError:
        return []
