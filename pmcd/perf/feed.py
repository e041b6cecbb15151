"""A view's intervals and totals in sealed shared memory, which a C thread keeps filled."""

from __future__ import annotations

import fcntl
import mmap
import os
from collections.abc import Callable
from contextlib import ExitStack

from pmcd.native._loop import ffi, lib
from pmcd.perf.kernel import checked
from pmcd.perf.view import Ticker, View

_SEAL_FUTURE_WRITE = 0x10  # our own mapping stays writable, and no other can be
_SEALS = _SEAL_FUTURE_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


class Feed:
    """It ends when its last reader leaves. It closes its view then, unless that is `borrowed`."""

    def __init__(
        self,
        view: View,
        period: int,
        latency: float,
        *,
        borrowed: bool,
        on_end: Callable[[], object],
    ) -> None:
        self._borrowed = borrowed
        self._readers: set[object] = set()
        with ExitStack() as stack:
            if not borrowed:
                stack.callback(view.close)
            ticker = Ticker(view, period, from_start=False)
            stack.callback(ticker.close)
            self.rows = ticker.capacity + 1
            self.fd = os.memfd_create("pmc-feed", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            stack.callback(os.close, self.fd)
            os.ftruncate(self.fd, lib.pmc_feed_size(ticker.handle))
            memory = stack.enter_context(
                ffi.from_buffer(stack.enter_context(mmap.mmap(self.fd, 0)))
            )
            fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, _SEALS)
            self._handle = checked(lib.pmc_feed_create(ticker.handle, int(latency * 1e9), memory))
            stack.callback(lib.pmc_feed_destroy, self._handle)
            stack.callback(on_end)
            self._resources = stack.pop_all()

    def halt(self) -> None:
        """Before a borrowed view is closed, so that the last interval can be the rest of it."""
        if self._borrowed:
            lib.pmc_feed_halt(self._handle)

    def join(self, reader: object) -> None:
        self._readers.add(reader)

    def leave(self, reader: object) -> None:
        if self._readers == {reader}:
            self._resources.close()
        self._readers.discard(reader)
