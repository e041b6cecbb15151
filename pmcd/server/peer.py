"""Who is at the other end of a socket, by the kernel's word."""

from __future__ import annotations

import grp
import os
import pwd
import socket
import struct
from contextlib import suppress
from functools import lru_cache

from pmcd.access import Caller, Policy, column_of
from pmcd.linux.processes import credentials, read_status
from pmcd.native._loop import ffi, lib
from pmcd.perf.kernel import checked

_CREDENTIALS = struct.Struct("iII")


def peer_uid(sock: socket.socket) -> int:
    return _ids(sock)[1]


def identify(sock: socket.socket, policy: Policy) -> Caller:
    """Blocks, as users and groups may come from a directory service."""
    pid, uid, gid = _ids(sock)
    caller = Caller(uid, gid, pid, _user_name(uid), column_of(uid, False, os.geteuid()), policy)
    if caller.column != "root":
        caller.column = column_of(uid, _group_id(policy.group) in {gid, *_groups(sock)}, 0)
        # The number may have been reused, and another user namespace's capabilities are not ours.
        with suppress(OSError):
            peer = credentials(read_status(f"/proc/{pid}"))
            if set(peer.uids) == {uid} and _user_map(pid) == _user_map("self"):
                caller.capabilities = peer.capabilities
    return caller


def _ids(sock: socket.socket) -> tuple[int, int, int]:
    data = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, gid = _CREDENTIALS.unpack(data)
    return pid, uid, gid


def _groups(sock: socket.socket) -> list[int]:
    count = checked(lib.pmc_peer_groups(sock.fileno(), ffi.NULL, 0))
    groups = ffi.new("uint32_t[]", count)
    checked(lib.pmc_peer_groups(sock.fileno(), groups, count))
    return list(groups)


def _user_map(pid: int | str) -> bytes:
    with open(f"/proc/{pid}/uid_map", "rb") as file:
        return file.read()


def _group_id(name: str) -> int | None:
    try:
        return int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        return None


@lru_cache(maxsize=4096)
def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
