"""Encodings as the C seam takes them, and asking the kernel whether it knows one."""

from __future__ import annotations

import errno
from typing import Any

from pmcd.events.event import Encoding
from pmcd.native._loop import ffi, lib


def attr_of(encoding: Encoding, **flags: bool) -> Any:
    return ffi.new(
        "struct pmc_attr *",
        {
            "type": encoding.type,
            "bp_type": encoding.bp_type,
            "config": encoding.config,
            "config1": encoding.config1,
            "config2": encoding.config2,
            "config3": encoding.config3,
            "exclude_user": encoding.exclude_user,
            "exclude_kernel": encoding.exclude_kernel,
            "exclude_hv": encoding.exclude_hv,
            "exclude_guest": encoding.exclude_guest,
            **flags,
        },
    )


def probe(encoding: Encoding, quiet: frozenset[int]) -> int:
    """0, or the errno of opening it alone: on a whole CPU if that is allowed, else on this thread.

    `quiet` are the CPUs that may be disturbed.
    """
    own = quiet if encoding.cpus is None else encoding.cpus
    error = _open_and_close(encoding, -1, min(own & quiet or own)) if own else errno.EACCES
    # A CPU that has gone offline since says nothing of the event either.
    if error in (errno.EACCES, errno.EPERM, errno.ENODEV):
        error = _open_and_close(encoding, 0, -1)
    return error


def _open_and_close(encoding: Encoding, pid: int, cpu: int) -> int:
    fd: int = lib.pmc_open(attr_of(encoding, leads=True), pid, cpu, -1, False)
    if fd < 0:
        return -fd
    lib.pmc_close([fd], 1)
    return 0
