"""A frame is a 4-byte big-endian length, then one msgpack map."""

from __future__ import annotations

import msgpack

from pmcd.errors import ProtocolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Message = dict[str, Any]

VERSION = 1
SYSTEM_SOCKET = "/run/pmcd/pmcd.sock"
MAX_REQUEST = 256 << 10
MAX_REPLY = 1 << 30


def frame(message: Message) -> bytes:
    body: bytes = msgpack.packb(message, unicode_errors="replace")
    return len(body).to_bytes(4, "big") + body


class Frames:
    """Collects received bytes, and hands out the messages in them."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()

    @property
    def pending(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> Message | None:
        """The next whole message. After a ProtocolError the stream cannot be followed."""
        buffer = self._buffer
        if len(buffer) < 4:
            return None
        size = int.from_bytes(buffer[:4], "big")
        if size > self._limit:
            raise ProtocolError(f"a frame of {size:,} bytes exceeds the limit of {self._limit:,}")
        if len(buffer) < 4 + size:
            return None
        body = buffer[4 : 4 + size]
        del buffer[: 4 + size]
        try:
            # Arrays and maps are allocated from their claimed lengths, at every level of nesting.
            message = msgpack.unpackb(
                body, max_array_len=min(size, self._limit // 32), max_map_len=min(size, 256)
            )
        except (ValueError, TypeError, RecursionError) as error:
            raise ProtocolError(f"a frame is not valid msgpack: {error!r:.80}") from None
        if not isinstance(message, dict):
            raise ProtocolError("a frame must hold one map")
        return message
