"""Recorded intervals, streamed from the daemon."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pmcctl.snapshot import About, Intervals, Snapshot

if TYPE_CHECKING:
    from pmcctl.client import Client

_WEEK = 7 * 86400
_YEARS_BACK = 3


class History:
    """`about` describes the newest recording of the name; older ones may have other events.

    `step` is the one in force, `interval` the recording's, and `kept` the span of all there is.
    """

    def __init__(self, client: Client, request: dict[str, Any]) -> None:
        if request["step"] or request["fit"]:
            now = time.time()
            since = max(request["since"] or 0, now - _YEARS_BACK * 366 * 86400)
            request |= {"offsets": _utc_offsets(int(since), int(min(request["until"] or now, now)))}
        self._connection, reply = client.open_stream({"op": "history", **request})
        self.about = About(reply["about"])
        self.step: float | None = reply["step"]
        self.interval: float = reply["interval"]
        self.kept: list[float] | None = reply["kept"]

    def __enter__(self) -> History:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def __iter__(self) -> Iterator[Snapshot]:
        for batch in self.batches():
            yield from batch

    def batches(self) -> Iterator[Intervals]:
        with self:
            while "rows" in (message := self._connection.receive()):
                yield Intervals(About(message["about"]), message["rows"], message["gaps"])


def _utc_offsets(since: int, until: int) -> list[int]:
    """The local zone's changes, as pairs of a time and the seconds east of UTC from then on."""

    def offset(moment: int) -> int:
        return time.localtime(moment).tm_gmtoff

    start = max(0, min(since, until) - _WEEK)
    pairs = [start, offset(start)]
    for low in range(start, until, _WEEK):
        high = low + _WEEK
        if offset(high) != pairs[-1]:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == pairs[-1] else (low, middle)
            pairs += [high, offset(high)]
    return pairs
