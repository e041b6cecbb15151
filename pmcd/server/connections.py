"""Accepts connections and answers their requests. Whatever a client does stays its own problem."""

from __future__ import annotations

import errno
import logging
import resource
import socket
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace

import trio

from pmcd.errors import Error, OverLimit, ProtocolError
from pmcd.protocol.requests import check
from pmcd.server import history, inquiries, measurements, watching
from pmcd.server.peer import identify, peer_uid
from pmcd.server.session import Message, Service, Session
from pmcd.server.wire import Hangup, Wire, failure

log = logging.getLogger(__name__)

HANDLERS: dict[str, Callable[[Session, Message], Awaitable[Message]]] = {
    "start": measurements.start,
    "read": measurements.read,
    "stop": measurements.stop,
    "rm": measurements.rm,
    "reserve": measurements.reserve,
    "runs": measurements.runs,
    "watch": watching.watch,
    "feed": watching.feed,
    "history": history.history,
    "list": inquiries.list_events,
    "status": inquiries.status,
    "machine": inquiries.machine,
}
# A stream may be cut in mid-frame, so nothing follows it.
_LAST_REQUESTS = ("watch", "feed", "history", "reserve")
_OUT_OF_ROOM = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Connections:
    def __init__(self, service: Service, on_change: Callable[[], None]) -> None:
        self._service = service
        self._on_change = on_change
        # Half of what counters leave, so that root and the daemon's own files always find room.
        spare = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - service.ledger.orders.kernel.limit
        self._most = spare // 2

    async def serve(self, listener: socket.socket) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await trio.lowlevel.wait_readable(listener)
                try:
                    sock, _ = listener.accept()
                except OSError as error:
                    if error.errno in _OUT_OF_ROOM:
                        await trio.sleep(0.1)
                    continue
                sock.setblocking(False)
                uid = peer_uid(sock)
                self._service.connections[uid] += 1
                nursery.start_soon(self._attend, Wire(sock), uid)

    async def _attend(self, wire: Wire, uid: int) -> None:
        session = None
        try:
            self._on_change()
            session = await self._admit(wire, uid)
            while await self._answer(session):
                pass
        except Error as error:
            wire.send_last(failure(error))
        except Hangup:
            pass
        except Exception:
            log.exception("a connection failed")
        finally:
            if session:
                self._service.streams.discard(session)
            wire.socket.close()
            if session and session.attached:
                with trio.CancelScope(shield=True):
                    await session.ledger.release(session.attached)
            self._service.connections -= Counter([uid])
            self._on_change()

    async def _admit(self, wire: Wire, uid: int) -> Session:
        service, policy = self._service, self._service.config.policy
        if uid == 0:  # needs no look-up, and must get in even if those hang
            caller = identify(wire.socket, policy)
        elif service.connections.total() - service.connections[0] > self._most:
            raise OverLimit(f"the daemon has its most connections, {self._most:,}; try again later")
        else:
            caller = await trio.to_thread.run_sync(identify, wire.socket, policy)
        caller.admit()
        caller.check_quota("connections", service.connections[uid], "close some")
        return Session(service, wire, caller)

    async def _answer(self, session: Session) -> bool:
        request = await session.wire.receive()
        op = ""
        try:
            op = check(request)
            if session.caller.policy is not self._service.config.policy:  # it has been reloaded
                policy = self._service.config.policy
                session.caller = await trio.to_thread.run_sync(
                    identify, session.wire.socket, policy
                )
            session.caller.admit()
            if request.get("public"):  # for this request only
                session = replace(session, caller=session.caller.as_public())
            if op in _LAST_REQUESTS:
                self._service.streams.add(session)
            reply = await HANDLERS[op](session, request)
        except (ProtocolError, Hangup):
            raise
        except Error as error:
            reply = failure(error)
        except Exception as error:
            log.exception("%s failed", op)
            reply = failure(
                Error(f"the daemon failed to {op}: {type(error).__name__}; see its log")
            )
        await session.wire.send(reply, patient=op in _LAST_REQUESTS)
        return op not in _LAST_REQUESTS
