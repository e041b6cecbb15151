"""The processes, threads and cgroups that can be counted.

Each is held by a descriptor of its folder, which never comes to mean a successor of the same name.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from pmcd.errors import NotFound, Unavailable, UsageError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC
_SETS_IDS = 1 << 6 | 1 << 7  # CAP_SETGID and CAP_SETUID
_PTRACE = 1 << 19
_UNIT_KINDS = (".service", ".scope", ".slice", ".socket", ".mount")


@dataclass(frozen=True, slots=True)
class Credentials:
    uids: tuple[int, ...]  # real, effective and saved
    gids: tuple[int, ...]
    capabilities: int  # permitted
    dumpable: bool


def read_status(folder: int | str) -> dict[str, str]:
    path, base = ("status", folder) if isinstance(folder, int) else (f"{folder}/status", None)
    with open(os.open(path, os.O_RDONLY, dir_fd=base), errors="replace", newline="\n") as file:
        fields = dict(line.rstrip("\n").partition(":\t")[::2] for line in file)
        # The kernel gives root the files of a process that must not be inspected.
        fields["Owner"] = str(os.fstat(file.fileno()).st_uid)
    return fields


def credentials(status: dict[str, str]) -> Credentials:
    uids, gids = (tuple(map(int, status[name].split()[:3])) for name in ("Uid", "Gid"))
    return Credentials(uids, gids, int(status["CapPrm"], 16), int(status["Owner"]) == uids[1])


class Task:
    """A process or a thread. `asked` is its number as the caller knows it, and `pid` as we do."""

    def __init__(self, asked: int, caller_pid: int, *, whole: bool) -> None:
        self.asked = asked
        self.whole = whole
        missing = NotFound(f"there is no {'process' if whole else 'thread'} {asked}")
        try:
            self.pid = _translate(asked, caller_pid)
            self._folder = os.open(f"/proc/{self.pid}", _FOLDER)
        except (FileNotFoundError, ProcessLookupError):
            raise missing from None
        try:
            status = read_status(self._folder)
            if self.ended():
                raise ProcessLookupError
            if whole and int(status["Tgid"]) != self.pid:
                raise UsageError(f"{asked} is a thread, not a process; count it with -t {asked}")
            self.command = status["Name"]
            self.credentials = credentials(status)
            self.birth = self._birth()
        except BaseException as error:
            self.close()
            raise missing if isinstance(error, OSError) else error from None

    def close(self) -> None:
        os.close(self._folder)
        self._folder = -1

    def threads(self) -> set[int]:
        if not self.whole:
            return set() if self.ended() else {self.pid}
        try:
            return set(map(int, os.listdir(f"/proc/self/fd/{self._folder}/task")))
        except OSError:
            return set()

    def credentials_now(self) -> Credentials | None:
        try:
            return credentials(read_status(self._folder))
        except OSError:
            return None

    def ended(self) -> bool:
        try:
            status = read_status(self._folder)
        except OSError:
            return True
        # A process whose first thread has ended looks like a zombie while the others run on.
        return status["State"][0] in "ZX" and (not self.whole or status["Threads"] == "1")

    def looks_unchanged(self) -> bool:
        """In one system call: whether it is still there, dumpable and the same user's."""
        try:
            return os.stat("status", dir_fd=self._folder).st_uid == self.credentials.uids[1]
        except OSError:
            return False

    def escaped(self) -> bool:
        """Whether it has run a setuid program, at which the kernel detached its counters."""
        before, now = self.credentials, self.credentials_now()
        if now is None or (now.uids, now.gids) == (before.uids, before.gids):
            return bool(now and now.capabilities & ~before.capabilities)
        if before.capabilities & _SETS_IDS:  # changing them by itself detaches nothing
            return self.ended() and now.uids[0] != now.uids[1]
        return True

    def _birth(self) -> int:
        """With the boot's id, this tells it from any other task that had its number."""
        stat = Path(f"/proc/self/fd/{self._folder}/stat").read_bytes()
        return int(stat.rpartition(b")")[2].split()[19])


def _translate(pid: int, caller_pid: int) -> int:
    """Our number for the task that a caller in another pid namespace knows as `pid`."""
    if not caller_pid:
        raise NotFound("the daemon runs in a pid namespace that cannot see your processes")
    depth = len(read_status(f"/proc/{caller_pid}")["NSpid"].split())
    if depth == 1:
        return pid
    home = _namespace(f"/proc/{caller_pid}", depth)
    for folder, numbers in _all_tasks():
        with suppress(OSError):
            if (
                len(numbers) == depth
                and int(numbers[-1]) == pid
                and _namespace(folder, depth) == home
            ):
                return int(numbers[0])
    raise NotFound(
        f"there is no task {pid} in your pid namespace. Without CAP_SYS_PTRACE, the daemon finds "
        "only those that have a common ancestor with you in it"
    )


def _all_tasks() -> Iterator[tuple[str, list[str]]]:
    for process in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if "\t" in read_status(f"/proc/{process}")["NSpid"]:
                for thread in os.listdir(f"/proc/{process}/task"):
                    with suppress(OSError):
                        folder = f"/proc/{process}/task/{thread}"
                        yield folder, read_status(folder)["NSpid"].split()


def _namespace(folder: str, depth: int) -> str:
    """Without the capability to read its name, the oldest ancestor in it stands for it."""
    if credentials(read_status("/proc/self")).capabilities & _PTRACE:
        return os.readlink(f"{folder}/ns/pid")
    status = read_status(folder)
    while len((parent := read_status(f"/proc/{status['PPid']}"))["NSpid"].split()) == depth:
        status = parent
    return status["Tgid"]


class Cgroup:
    """A cgroup v2 folder, by its path or by the name of a systemd unit."""

    def __init__(self, name: str) -> None:
        root = _cgroup_root()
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
            self.fd = os.open(folder, _FOLDER)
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
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@cache
def _cgroup_root() -> Path:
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
