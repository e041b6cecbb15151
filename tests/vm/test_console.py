"""A guest's failure must never look like success. These run on the host, with no guest."""

import io
import socket

import pytest

from tests.vm import console
from tests.vm.host import RigError


def follow(*chunks: bytes, close: bool = True) -> tuple[int, bytes]:
    # Packets keep the chunks apart, as a slow serial line would.
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        for chunk in chunks:
            theirs.send(chunk)
        if close:
            theirs.close()
        output = io.BytesIO()
        return console.follow(ours.fileno(), output, 10 if close else 0.2), output.getvalue()


def test_the_status_is_found_and_hidden_however_the_text_is_cut():
    text = b"vm-job\r\nno line end vm-job-ended: exited 12\r\n"
    for cut in range(1, len(text)):
        assert follow(text[:cut], text[cut:]) == (12, b"vm-job\nno line end ")


def test_a_killed_job_fails():
    assert follow(b"vm-job-ended: killed KILL\n") == (137, b"")


def test_a_guest_that_stops_early_fails_with_its_last_words():
    with pytest.raises(RigError, match=r"(?s)stopped before.*Kernel panic"):
        follow(b"Kernel panic\n")


def test_a_guest_that_hangs_fails_with_its_last_words():
    with pytest.raises(RigError, match=r"(?s)did not finish.*stuck here"):
        follow(b"stuck here", close=False)
