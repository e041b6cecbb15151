"""Messages over one connection. A trio stream would add two scheduler passes to each request."""

from __future__ import annotations

import math
import socket
from array import array
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from pmcd.errors import Error, ProtocolError
from pmcd.protocol.frames import MAX_REQUEST, Frames, frame

FRAME_SECONDS = 10.0  # for the rest of a request, once it has begun
REPLY_SECONDS = 30.0  # for a client to take a reply


class Hangup(Exception):
    """The client has gone, or is too slow to keep."""


def failure(error: Error) -> dict[str, Any]:
    return {"error": error.code, "message": str(error)}


class Wire:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._frames = Frames(MAX_REQUEST)

    async def receive(self) -> dict[str, Any]:
        """Always lets other tasks run, so that a flood of requests gets only its turn."""
        if self._frames.pending:
            await trio.lowlevel.checkpoint()
        else:
            await self._fill()
        if (message := self._frames.next()) is not None:
            return message
        with trio.move_on_after(FRAME_SECONDS):
            while (message := self._frames.next()) is None:
                await self._fill()
            return message
        raise ProtocolError(f"a request must arrive whole within {FRAME_SECONDS:g} s")

    async def send(self, message: dict[str, Any], *, patient: bool = False, fd: int = -1) -> None:
        """A `patient` send waits as long as the client likes. `fd` goes with the first byte."""
        data = frame(message)
        sent = self._write(data, fd)
        if sent == len(data):
            return
        with trio.move_on_after(math.inf if patient else REPLY_SECONDS):
            while sent < len(data):
                await trio.lowlevel.wait_writable(self.socket)
                sent += self._write(memoryview(data)[sent:], -1 if sent else fd)
            return
        raise Hangup

    def send_last(self, message: dict[str, Any]) -> None:
        """If it can be done without waiting."""
        try:
            self._write(frame(message), -1)
        except Hangup:
            return

    async def until_interrupted(self, work: Callable[[], Awaitable[object]]) -> bool:
        """Cancels `work` if the client closes the connection or sends anything, and says if so."""

        async def listen() -> None:
            await trio.lowlevel.wait_readable(self.socket)
            scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                with trio.CancelScope() as scope:
                    nursery.start_soon(listen)
                    await work()
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:  # with a Cancelled in it, if the daemon is stopping
            raise group.exceptions[0] from None
        return scope.cancelled_caught

    async def _fill(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self.socket)
            try:
                data = self.socket.recv(65536)
            except BlockingIOError:
                continue
            except OSError:
                raise Hangup from None
            if not data:
                raise Hangup
            self._frames.feed(data)
            return

    def _write(self, data: bytes | memoryview, fd: int) -> int:
        try:
            if fd < 0:
                return self.socket.send(data)
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [fd]))
            return self.socket.sendmsg([data], [rights])
        except BlockingIOError:
            return 0
        except OSError:
            raise Hangup from None
