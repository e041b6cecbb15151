"""One connection, without a daemon around it."""

import socket
from contextlib import suppress

import pytest
import trio

from pmcd.server.wire import Hangup, Wire


@pytest.mark.trio
async def test_a_hangup_during_the_daemons_stop_is_only_a_hangup(cleanup):
    ours, _ = map(cleanup.enter_context, socket.socketpair())

    async def work():
        stopping.cancel()
        raise Hangup

    with trio.CancelScope() as stopping:
        with suppress(Hangup):
            await Wire(ours).until_interrupted(work)
        await trio.lowlevel.checkpoint()
    assert stopping.cancelled_caught
