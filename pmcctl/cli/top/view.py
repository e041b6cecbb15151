"""The screen, as lines of Text, which no name can put markup in."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from pmcctl import text
from pmcctl.cli.chart.glyphs import GAP, PARTIAL, bar, short
from pmcctl.cli.chart.points import Point, place_values
from pmcctl.cli.output.places import BY_CPU
from pmcctl.cli.output.pmus import pmu_line
from pmcctl.cli.output.totals import gap_lines
from pmcctl.cli.times import format_time
from pmcctl.cli.top.board import DOWN, SILENT, Board, Row
from pmcctl.cli.top.heat import heat_map
from pmcd.units import format_duration

Status = dict[str, Any]

_COLOURS = {
    "exact": "cyan",
    "estimated": "green",
    "partial": "yellow",
    "not-counted": "red",
}
_WARNING = "bold yellow"
_LEAST_ROWS, _LEAST_MAP = 5, 6
_KEYS = (
    f"↑↓ choose  q quit    ~ estimate, ± its 95% interval  >{PARTIAL} partly a gap  {GAP} no value"
)


def screen(
    board: Board, status: Status, chosen: int, remark: str, width: int, height: int
) -> list[Text]:
    row = board.rows[chosen] if board.rows else None
    head = [_title(board, width), *_plain(remark, width), *_holders(board, status), Text()]
    foot = [*_notes(board, row, width), Text(_KEYS, "dim")]
    room = height - len(head) - len(foot) - 2
    # The map takes what the table leaves, but never crowds it out.
    most = min(max(room - len(board.rows), _LEAST_MAP), room - min(len(board.rows), _LEAST_ROWS))
    cpus = _map(board, status, row, width, most)[: max(most, 0)]
    lines = [*head, *_table(board, chosen, width, max(1, room - len(cpus))), Text(), *cpus]
    lines += [*[Text()] * (height - len(lines) - len(foot)), *foot]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines[:height]


def _plain(words: str, width: int, style: str = "") -> list[Text]:
    lines = textwrap.wrap(text.printable(words), max(width, 10), max_lines=2, placeholder=" …")
    return [Text(line, style) for line in lines]


def _title(board: Board, width: int) -> Text:
    about = board.about
    name = "" if about.attached else f"{about.owner}/{about.name}: "
    when = f"  every {format_duration(board.interval)}"
    when += f", {format_time(board.last.time)[11:]}" if board.last else ""
    title = Text(text.printable(f"pmcctl top  {name}{text.scope_text(about)}"), "bold")
    title.truncate(max(1, width - len(when)), overflow="ellipsis", pad=True)
    return title.append(when, "not bold")


def _holders(board: Board, status: Status) -> Iterator[Text]:
    if board.trouble in (DOWN, SILENT):  # the status is as old as the values
        yield Text()
        return
    if status["holder"]:
        yield Text(text.printable(status["holder"]), _WARNING)
    elif status["no_pmu"]:
        yield Text(text.printable(f"no hardware counters: {status['no_pmu']}"), "dim")
    else:
        for line in [*filter(None, map(pmu_line, status["pmus"]))][:2] or ["the PMU is free"]:
            yield Text(text.printable(line), "dim")
    others = [m for m in status["measurements"] if m["running"] and m["id"] != board.about.id]
    names = [
        f"{m['owner']}/{m['name']}"
        + "".join(f" ({how})" for how in ("exclusive", "exact") if m[how])
        for m in sorted(others, key=lambda m: not (m["exclusive"] or m["exact"]))
    ]
    if names:
        yield Text(text.printable(f"also counting: {', '.join(names[:40])}"), "dim")


def _table(board: Board, chosen: int, width: int, height: int) -> list[Text]:
    if not board.rows:
        return [Text("" if board.trouble else "waiting for the first interval", "dim")]
    first = max(0, min(chosen - height // 2, len(board.rows) - height))
    rows = board.rows[first : first + height]
    longest = max(len(_label(row, False)) for row in board.rows)
    names = min(max(longest, 20), max(12, width * 2 // 5))
    length = max(0, width - names - 26)
    part = f"rows {first + 1}-{first + len(rows)} of {len(board.rows)}" * (rows != board.rows)
    past = f"last {format_duration(length * board.interval)}"
    heading = f"  {part:{names - 2}} {'now':>8} {'error':>7} {'peak':>7} {past:>{length}}"
    lines = [Text(heading, "bold underline")]
    for index, row in enumerate(rows, first):
        line = _label(row, index == chosen)
        line.truncate(names, overflow="ellipsis", pad=True)
        # While no interval comes, the last one is not the present.
        points = (*row.points, Point()) if board.trouble else row.points
        now, shown = points[-1], points[max(0, len(points) - length) :]
        known = [point for point in shown if point.value is not None]
        peak = max(known, key=lambda point: point.value or 0, default=Point())
        line.append(f" {_number(row, now):>8}", "bold").append(f" {now.margin:>7}")
        line.append(f" {_number(row, peak):>7} ", "dim").append(" " * (length - len(shown)))
        for point in shown:
            glyph = PARTIAL if point.state == "partial" else bar(point.value, peak.value or 0)
            line.append(glyph, _COLOURS[point.state])
        lines.append(line)
    return lines


def _label(row: Row, chosen: bool) -> Text:
    style = "bold" if chosen else "italic" if row.event is None else ""
    name, unit = text.printable(row.name), text.printable(row.points[-1].unit)
    return Text.assemble("▶ " if chosen else "  ", (name, style), (f" {unit}", "dim"))


def _number(row: Row, point: Point) -> str:
    return "-" if point.value is None else _mark(row, point) + short(point.value)


def _mark(row: Row, point: Point) -> str:
    return text.mark(point.state, metric=row.event is None)


def _map(board: Board, status: Status, row: Row | None, width: int, height: int) -> list[Text]:
    about = board.about
    if not about.fresh:
        why = f"only root and group {status['caller']['group']} may see each CPU"
        return _plain(f"No CPU map: {why}. Others get totals once a second.", width, "dim")
    if not about.cpus:
        return _plain(f"No CPU map: a {about.scope['kind']} has no values per CPU.", width, "dim")
    if not (board.last and row) or board.trouble:
        return []
    if row.event is None:
        return _plain("The CPU map is of events; choose one.", width, "dim")
    point = row.points[-1]
    values = {int(cpu): v for cpu, v in place_values(board.last, row.event, BY_CPU).items()}
    cpus = heat_map(about.cpus, values, _mark(row, point), width, height - 1)
    return [Text.assemble(_label(row, True)[2:], (", by CPU", "bold")), *cpus]


def _notes(board: Board, row: Row | None, width: int) -> list[Text]:
    if board.trouble and board.resumed and not board.ended:
        return [Text("counting again; waiting for an interval", "dim")]
    if board.trouble:
        since = f" since {format_time(board.last.time)[11:]}" if board.last else ""
        state = "ended" if board.ended else f"no values{since}"
        return _plain(f"{state}: {board.trouble}", width, _WARNING)
    if row and row.points[-1].reason:
        reason = row.points[-1].reason.removeprefix(f"{row.name}: ")
        return _plain(f"{row.name}: {reason}", width, _WARNING)
    return _plain(next(gap_lines([board.gap])), width, "dim") if board.gap else []
