"""The processes and threads that can be counted.

Each is held by a descriptor of its folder, which never comes to mean a successor of the same name.
"""

from __future__ import annotations

import errno
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pmcd.errors import NotFound, UsageError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC
_GONE = (FileNotFoundError, ProcessLookupError)
_PARENT, _BIRTH = 1, 19  # among the fields of `stat` that follow the name
_PTRACE = 1 << 19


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
        self._follows: tuple[int, Callable[[Credentials], bool]] | None = None
        missing = NotFound(f"there is no {'process' if whole else 'thread'} {asked}")
        try:
            self.pid = _translate(asked, caller_pid)
            self._folder = os.open(f"/proc/{self.pid}", _FOLDER)
        except _GONE:
            raise missing from None
        try:
            status = read_status(self._folder)
            if self.ended():
                raise ProcessLookupError
            if whole and int(status["Tgid"]) != self.pid:
                raise UsageError(f"{asked} is a thread, not a process; count it with -t {asked}")
            self.command = status["Name"]
            self.credentials = credentials(status)
            # With the boot's id, this tells it from any other task that had its number.
            self.birth = int(_stat_fields(f"/proc/self/fd/{self._folder}")[_BIRTH])
        except BaseException as error:
            self.close()
            raise missing if isinstance(error, _GONE) else error from None

    def close(self) -> None:
        os.close(self._folder)
        self._folder = -1

    def threads(self) -> set[int]:
        if not self.whole:
            return set() if self.ended() else {self.pid}
        try:
            threads = set(map(int, os.listdir(f"/proc/self/fd/{self._folder}/task")))
        except _GONE:
            return set()
        return threads | self._descendants(*self._follows) if self._follows else threads

    def credentials_now(self) -> Credentials | None:
        try:
            return credentials(read_status(self._folder))
        except OSError:
            return None

    def command_now(self) -> str:
        try:
            return read_status(self._folder)["Name"]
        except OSError:
            return self.command

    def ended(self) -> bool:
        try:
            status = read_status(self._folder)
        except OSError as error:  # running out of descriptors says nothing about it
            return isinstance(error, _GONE) or error.errno == errno.EBADF
        # A process whose first thread has ended looks like a zombie while the others run on.
        return status["State"][0] in "ZX" and (not self.whole or status["Threads"] == "1")

    def follow_children(self, since: int, allowed: Callable[[Credentials], bool]) -> None:
        """Has `threads` include the descendants born since that time of `birth`'s clock."""
        self._follows = (since, allowed)

    def _descendants(self, since: int, allowed: Callable[[Credentials], bool]) -> set[int]:
        children: defaultdict[int, list[int]] = defaultdict(list)
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with suppress(*_GONE):
                fields = _stat_fields(f"/proc/{pid}")
                if int(fields[_BIRTH]) >= since:
                    children[int(fields[_PARENT])].append(pid)
        threads: set[int] = set()
        waiting = children[self.pid]
        while waiting:
            with suppress(*_GONE):
                if allowed(credentials(read_status(f"/proc/{(pid := waiting.pop())}"))):
                    threads.update(map(int, os.listdir(f"/proc/{pid}/task")))
                    waiting += children[pid]
        return threads


def birth_clock() -> int:
    """Now, as `Task.birth` would give it."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def _stat_fields(folder: str) -> list[bytes]:
    return Path(folder, "stat").read_bytes().rpartition(b")")[2].split()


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


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
