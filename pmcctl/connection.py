"""One connection to a daemon."""

from __future__ import annotations

import _socket as socket  # `socket` itself would add a tenth to a command's whole time
import os
import struct

from pmcd.errors import BY_CODE, DaemonGone, Error, OverLimit, UsageError
from pmcd.protocol.frames import MAX_REPLY, MAX_REQUEST, VERSION, Frames, frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmcd.protocol.frames import Message

_MAX_ADDRESS = 107


class Dropped(DaemonGone):
    """The connection ended. If the request was not `sent`, it has had no effect."""

    def __init__(self, sent: bool) -> None:
        super().__init__("the daemon closed the connection; `pmcctl status` shows if it is back")
        self.sent = sent


class Connection:
    def __init__(self, path: str, timeout: float | None) -> None:
        """Raises OSError if nothing accepts it."""
        self.path = path
        self._frames = Frames(MAX_REPLY)
        self._owed = 0  # replies, including those to requests that an exception interrupted
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            self.set_timeout(timeout)
            if len(os.fsencode(path)) <= _MAX_ADDRESS:
                self.socket.connect(path)
            else:
                handle = os.open(path, os.O_PATH)
                try:
                    self.socket.connect(f"/proc/self/fd/{handle}")
                finally:
                    os.close(handle)
        except BaseException:
            self.socket.close()
            raise

    def close(self) -> None:
        self.socket.close()

    def finish(self) -> None:
        """Tells the daemon to end a stream. Its last message can still be received."""
        try:
            self.socket.shutdown(socket.SHUT_WR)
        except OSError:
            return

    def set_timeout(self, seconds: float | None) -> None:
        """In the kernel, as Python's own would add a system call to every request."""
        self._timeout = seconds
        whole, part = divmod(seconds or 0, 1)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            limit = struct.pack("ll", int(whole), int(part * 1e6))
            self.socket.setsockopt(socket.SOL_SOCKET, option, limit)

    def ask(self, request: Message, fds: list[int] | None = None) -> Message:
        """Descriptors that come with the reply are put in `fds`."""
        try:
            data = frame({"v": VERSION, **request})
        except (OverflowError, TypeError) as error:
            raise UsageError(f"the request holds a value that cannot be sent: {error}") from None
        if len(data) > MAX_REQUEST:
            raise OverLimit(f"the request is over {MAX_REQUEST:,} bytes; ask for fewer events")
        self._owed += 1
        sent = True
        try:
            self.socket.sendall(data, socket.MSG_NOSIGNAL)
        except OSError:
            sent = False  # a daemon that refused the connection has left its reason
        while True:
            reply = self._next(sent, fds)
            self._owed -= 1
            if not self._owed:
                return _unless_failure(reply)

    def has_news(self) -> bool:
        """Whether `receive` would return or raise at once."""
        import select

        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return self._frames.pending or bool(poll.poll(0))

    def receive(self) -> Message:
        """The next message of a stream."""
        return _unless_failure(self._next(True, None))

    def _next(self, sent: bool, fds: list[int] | None) -> Message:
        while (message := self._frames.next()) is None:
            try:
                if fds is None:
                    data = self.socket.recv(65536)
                else:
                    room, flags = socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC
                    data, rights, _, _ = self.socket.recvmsg(65536, room, flags)
                    fds += (struct.unpack("i", packed)[0] for _, _, packed in rights)
            except BlockingIOError:
                raise DaemonGone(
                    f"the daemon at {self.path} did not answer within {self._timeout:g} s"
                ) from None
            except OSError:  # reset: it closed without reading the request
                raise Dropped(sent=False) from None
            if not data:
                raise Dropped(sent)
            self._frames.feed(data)
        return message


def _unless_failure(message: Message) -> Message:
    if "error" in message:
        raise BY_CODE.get(message["error"], Error)(message["message"])
    return message
