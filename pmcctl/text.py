"""Aligned text. Nothing here follows the locale."""

from __future__ import annotations

import os

from pmcctl.snapshot import Count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from pmcctl.metrics import Metric
    from pmcctl.snapshot import About, Number, Snapshot

_UNWATCHED_WIDTH = 100


def printable(text: str) -> str:
    """Other people choose names, and a terminal must not obey them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def width() -> int:
    if (columns := os.environ.get("COLUMNS", "")).isdecimal():
        return max(40, int(columns))
    try:
        return max(40, os.get_terminal_size().columns or _UNWATCHED_WIDTH)
    except OSError:
        return _UNWATCHED_WIDTH


def number(value: Number | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.2f}" if abs(value) >= 1 or not value else f"{value:.3g}"


def rate(value: Number | None, seconds: float) -> str:
    if value is None or seconds <= 0:
        return ""
    return number(round(value / seconds) if value >= 100 * seconds else value / seconds)


def margin(count: Count | Metric) -> str:
    """An estimate's 95% interval: in percent, unless that would say little."""
    if not count.error or count.value is None:
        return ""
    if count.error >= abs(count.value):
        return f"±{number(count.error)}"
    percent = 100 * count.error / abs(count.value)
    return f"±{percent:.{0 if percent >= 10 else 1}f}%" if percent >= 0.1 else "±<0.1%"


def mark(state: str, *, metric: bool) -> str:
    """A count with a gap is too low, but a metric with one may be off either way."""
    return {"estimated": "~", "partial": "*" if metric else ">"}.get(state, "")


def marked(count: Count | Metric, value: Number | None) -> str:
    """A value that is not exact never looks like one that is."""
    sign = "" if value is None else mark(count.state, metric=not isinstance(count, Count))
    return sign + number(value)


def trust(count: Count | Metric) -> str:
    if not isinstance(count, Count):
        return "no value" if count.value is None else f"{count.state} {margin(count)}".rstrip()
    if count.state in ("exact", "not-counted"):
        return count.state
    coverage = min(100 * count.coverage, 99.9)
    return " ".join(
        filter(None, [count.state, margin(count), f"(counted {coverage:.3g}% of the time)"])
    )


def span_text(snapshot: Snapshot) -> str:
    return f"{snapshot.seconds:,.3f} s" + " between public ticks" * (not snapshot.about.fresh)


def scope_text(about: About | dict[str, Any]) -> str:
    from pmcd.linux.cpulist import format_cpus

    fields = about if isinstance(about, dict) else about.fields
    scope, cpus = fields["scope"], fields["cpus"]
    where = f"CPU{'s' * (len(cpus) > 1)} {format_cpus(cpus)}"
    if scope["kind"] == "machine":
        isolated = scope.get("isolated")
        return (
            f"the machine without isolated CPUs {format_cpus(isolated)}"
            if isolated
            else "the machine"
        )
    if scope["kind"] == "cgroup":
        return f"cgroup {printable(scope['path'])}"
    if scope["kind"] == "cpus":
        return where
    command = f" ({printable(scope['command'])})" * bool(scope["command"])
    return f"{scope['kind']} {scope['pid']}{command}"


def columns(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """`align` has `<` or `>` for each column; its last goes for any more. Empty columns go."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    align = align.ljust(len(widths), align[-1])
    for row in cells:
        parts = (f"{cell:{align[i]}{widths[i]}}" for i, cell in enumerate(row) if widths[i])
        yield "  ".join(parts).rstrip()


def table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """A column with nothing under its heading is left out."""
    used = [any(column) for column in zip(*rows, strict=True)] or [True] * len(header)
    return columns([[name * keep for name, keep in zip(header, used, strict=True)], *rows], align)


def wrapped(text: str, indent: str = "") -> Iterable[str]:
    import textwrap

    return textwrap.wrap(
        printable(text),
        min(width(), 120),
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
