"""The `history` request: recorded intervals, as far as the caller may see them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing

from pmcd.access import Caller, Lens
from pmcd.errors import NotFound, UsageError
from pmcd.history.model import SECOND, SYSTEM, Gap, Piece, StoredSeries
from pmcd.measurements.ledger import DEFAULT_NAME
from pmcd.measurements.measurement import described
from pmcd.measurements.orders import period_for
from pmcd.protocol.table import HEADER, Table, split, table_size
from pmcd.server.session import Message, Session

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_ROUND_STEPS = [
    *(step / 1000 for step in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(step * unit for unit in (1, _MINUTE) for step in (1, 2, 5, 10, 15, 30)),
    *(step * _HOUR for step in (1, 2, 3, 6, 12)),
    *(step * _DAY for step in (1, 2, 7, 14, 28, 91, 364)),
]
_MOST_BOUNDARIES = 40_000  # hours in four years
_LEAST_HOLE = 0.001  # seconds; less between two rows is rounding

Visible = dict[int, tuple[StoredSeries, Lens]]


def _visible(caller: Caller, stored: list[StoredSeries]) -> Visible:
    found = {}
    for item in stored:
        series = item.series
        about, classes = series.description["about"], series.description["classes"]
        lens = caller.lens(series.owner, about["scope"]["kind"], about["private"], classes)
        if lens and series.audience in ("all", "fresh" if lens.fresh else "ticks"):
            found[item.id] = (item, lens)
    return found


def kept_history(session: Session) -> list[Message]:
    """For `status`. Blocks."""
    by_name: dict[str, list[StoredSeries]] = {}
    for item, _ in _visible(session.caller, session.ledger.journal.store.series()).values():
        if item.first is not None:
            about = item.series.description["about"]
            owner = f"{about['owner']}/" * (item.series.owner != session.caller.uid)
            by_name.setdefault(owner + about["name"], []).append(item)
    return [
        {
            "name": name,
            "from": min(item.first or 0 for item in items) / SECOND,
            "to": max(item.last or 0 for item in items) / SECOND,
            "resolutions": sorted({k.resolution_ns / SECOND for i in items for k in i.kept})[::-1],
            "bytes": sum(item.bytes for item in items),
        }
        for name, items in by_name.items()
    ]


async def history(session: Session, request: Message) -> Message:
    await session.service.keeper.record_now()
    visible = await session.in_thread(_find, session, request.get("name"))
    since, until = (_nanoseconds(request.get(bound)) for bound in ("since", "until"))
    if since is not None and until is not None and since >= until:
        raise UsageError("--since must be before --until")
    step = None if request.get("total") else _step(session.caller, request, visible, since, until)
    newest, lens = visible[max(visible)]
    await session.wire.send(
        {
            "about": _about(newest, lens, request),
            "step": step and step / SECOND,
            "interval": newest.series.interval_ns / SECOND,
            "kept": _span(visible),
        }
    )
    pieces = await session.in_thread(
        lambda: session.ledger.journal.store.query(
            list(visible),
            since,
            until,
            step,
            total=request.get("total", False),
            per_cpu=request.get("per_cpu", True) and lens.fresh,
            boundaries=_boundaries(request.get("offsets", []), step),
        )
    )
    messages = _messages(pieces, visible, request, since, until)

    async def pour() -> None:
        while message := await session.in_thread(next, messages, None):
            await session.wire.send(message, patient=True)

    with closing(pieces):
        await session.wire.until_interrupted(pour)
    return {"done": True}


def _find(session: Session, name: str | None) -> Visible:
    ledger, caller = session.ledger, session.caller
    keys = [(caller.uid, DEFAULT_NAME), (SYSTEM, "baseline")]
    if name is not None:
        owner, short = ledger.key_of(caller, name)
        keys = [] if owner is None else [(owner, short)]
    for key in keys:
        if found := _visible(caller, ledger.journal.store.series(*key)):
            return found
    names = [kept["name"] for kept in kept_history(session)]
    hint = (
        f"there is of {', '.join(names[:8])}" if names else "`pmcctl start --record 1s` keeps one"
    )
    raise NotFound(f"there is no history of {name or DEFAULT_NAME!r} that you can read; {hint}")


def _nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(min(max(seconds, 0), 9e9) * 1e6) * 1000


def _span(visible: Visible) -> list[float] | None:
    items = [item for item, _ in visible.values() if item.first is not None]
    firsts, lasts = [item.first or 0 for item in items], [item.last or 0 for item in items]
    return [min(firsts) / SECOND, max(lasts) / SECOND] if items else None


def _step(
    caller: Caller, request: Message, visible: Visible, since: int | None, until: int | None
) -> int | None:
    item, lens = visible[max(visible)]
    if "step" in request:
        if request["step"] > _DAY:
            return round(min(request["step"], 9e9)) * SECOND
        return period_for(caller, request["step"], fresh=lens.fresh)
    if "fit" not in request or not (span := _span(visible)):
        return None
    length = min(span[1], (until or math.inf) / SECOND) - max(span[0], (since or 0) / SECOND)
    least = length / max(request["fit"] - 1, 1)
    interval = item.series.interval_ns
    if least * SECOND <= interval:
        return None
    steps = [round(step * SECOND) for step in _ROUND_STEPS if step >= least] or [
        364 * _DAY * SECOND
    ]
    # A step that is no multiple of the interval would hold now more rows and now fewer.
    even = [step for step in steps[:3] if step % interval == 0]
    return even[0] if even else math.ceil(least * SECOND / interval) * interval


def _boundaries(offsets: list[int], step: int | None) -> list[int]:
    """Aligns steps to the client's clock. `offsets` pairs times with seconds east of UTC."""
    if not step or not offsets:
        return []
    zones = list(zip(offsets[::2], offsets[1::2], strict=False))
    if step < _HOUR * SECOND or len(zones) == 1:
        return [-zones[-1][1] * SECOND % step]
    boundaries: list[int] = []
    ends = [start for start, _ in zones[1:]] + [zones[-1][0] + 2 * step // SECOND]
    for (start, east), end in zip(zones, ends, strict=True):
        if (
            not 0 <= start <= end < 9e9
            or len(boundaries) + (end - start) * SECOND // step > _MOST_BOUNDARIES
        ):
            raise UsageError("offsets must be pairs of rising Unix seconds and their UTC offsets")
        first = start * SECOND + (-(start + east) * SECOND) % step
        boundaries += range(first, end * SECOND, step)
    return boundaries


def _about(item: StoredSeries, lens: Lens, request: Message) -> Message:
    about = described(item.series.description["about"], lens)
    return about if request.get("per_cpu", True) else about | {"cpus": []}


def _messages(
    pieces: Iterator[Piece],
    visible: Visible,
    request: Message,
    since: int | None,
    until: int | None,
) -> Iterator[Message]:
    """Blocks."""
    told = (since or 0) / SECOND  # everything before this has been accounted for
    last = math.inf if until is None else until / SECOND
    for piece in pieces:
        item, lens = visible[piece.series_id]
        about = _about(item, lens, request)
        events, cpus, rows = item.series.events, len(about["cpus"]), piece.tables
        size = table_size(events, cpus)
        if piece.gaps:
            rows = b"".join(_with_gaps(piece, size, events, cpus, told, last, request))
        if rows:
            told = HEADER.unpack_from(rows, -size)[0] / SECOND
            if not lens.whole:
                tables = (Table.unpack(row, events) for row in split(rows, size))
                rows = b"".join(t.select(lens.events, per_cpu=True).pack() for t in tables)
            yield {"about": about, "rows": rows, "gaps": piece.gaps}


def _with_gaps(
    piece: Piece, size: int, events: int, cpus: int, told: float, last: float, request: Message
) -> Iterator[bytes]:
    """A gap between rows becomes a row with no values. One inside a step makes that partial."""

    def lost(start: float, end: float) -> Iterator[Table]:
        for gap in piece.gaps:
            first, final = max(gap["from"], start), min(gap["to"], end)
            if final - first > _LEAST_HOLE:
                start = final
                yield Table.lost(
                    round(final * SECOND), round((final - first) * SECOND), events, cpus
                )

    rows = list(zip(piece.starts, split(piece.tables, size), strict=True))
    for start, row in rows:
        end, elapsed = HEADER.unpack_from(row)[:2]
        edges = []
        if request.get("total"):
            edges = [*lost(told, start / SECOND), *lost(end / SECOND, last)]
        else:
            yield from (table.pack() for table in lost(told, start / SECOND))
        hole = end - start - elapsed
        if edges or (hole > _LEAST_HOLE * SECOND and any(lost(start / SECOND, end / SECOND))):
            table = Table.unpack(row, events).then(Table.lost(end, max(hole, 0), events, cpus))
            for edge in edges:
                table = table.then(edge)
                table.end = max(end, edge.end)
            row = table.pack()
        told = end / SECOND
        yield row
    if not (rows and request.get("total")):
        yield from (table.pack() for table in lost(told, last) if _ends_the_record(piece, told))


def _ends_the_record(piece: Piece, told: float) -> bool:
    """A gap that began before the last row's end may go on in the rows of the next piece."""
    return not piece.tables or all(gap["from"] >= told - _LEAST_HOLE for gap in _after(piece, told))


def _after(piece: Piece, told: float) -> list[Gap]:
    return [gap for gap in piece.gaps if gap["to"] > told + _LEAST_HOLE]
