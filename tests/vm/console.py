"""Follow a guest's console until its job ends."""

import os
import re
import select
import signal
import time
from typing import BinaryIO

from tests.vm.host import RigError

MARK = b"vm-job-ended: "  # written by overlay/etc/systemd/system/job.service
ENDED = re.compile(MARK + rb"(\w+) (\w+)\n")
TAIL_BYTES = 8192
TAIL_LINES = 40


def follow(console: int, output: BinaryIO, timeout: float) -> int:
    """Copy a descriptor to `output` as it arrives, and return the job's exit status."""
    deadline = time.monotonic() + timeout
    tail = held = b""
    while True:
        left = deadline - time.monotonic()
        if left <= 0 or not select.select([console], [], [], left)[0]:
            raise _failure(f"the guest did not finish in {timeout:g} s", tail)
        chunk = os.read(console, 65536)
        if not chunk:
            raise _failure("the guest stopped before its job ended", tail)
        chunk = chunk.replace(b"\r", b"")
        tail = (tail + chunk)[-TAIL_BYTES:]
        held += chunk
        ended = ENDED.search(held)
        shown = ended.start() if ended else _possible_mark(held)
        output.write(held[:shown])
        output.flush()
        held = held[shown:]
        if ended:
            how, status = ended[1], ended[2].decode()
            return int(status) if how == b"exited" else 128 + signal.Signals[f"SIG{status}"]


def _possible_mark(text: bytes) -> int:
    """Where an unfinished last line may be the start of the mark; otherwise the end."""
    for start in range(text.rfind(b"\n") + 1, len(text)):
        if MARK.startswith(text[start : start + len(MARK)]):
            return start
    return len(text)


def _failure(what: str, tail: bytes) -> RigError:
    lines = tail.decode(errors="replace").splitlines()[-TAIL_LINES:]
    return RigError("\n  | ".join([f"{what}. The console ended with:", *lines]))
