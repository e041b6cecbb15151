"""Times as people type them, and as they read them."""

from __future__ import annotations

import re
import time

from pmcd.errors import UsageError
from pmcd.units import parse_duration

Date = tuple[int, int, int]

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_DAYS_BACK = {"today": 0, "yesterday": 1, "tomorrow": -1}
_DAY = 86400
_LATEST = 2**63 // 10**9  # the store counts nanoseconds in 64 bits
_CLOCK = (
    r"(?<![\d:./-])(?P<hour>\d\d?)(?=:| ?[ap]\.?m\b)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d+)?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
    r"(?: ?(?P<offset>[+-]\d\d(?::?\d\d)?)(?![\d/-]))?"
)
_EXAMPLES = "write it like -2h, 14:03, yesterday 14:00, 2027-01-02 14:00 or 2027-01-02T14:00Z"


class _Refused(Exception):
    """Its message, if any, says why better than the examples would."""


def parse_time(text: str, now: float) -> float:
    """Unix seconds. What is left unsaid is local, and the latest such time that has come."""
    try:
        seconds = _parse(" ".join(text.lower().split()), now)
        if abs(seconds) >= _LATEST:
            raise _Refused("is too far from today; write a nearer one, like 2027-01-02 or -30d")
    except (_Refused, OverflowError) as refusal:
        cause = str(refusal) if isinstance(refusal, _Refused) else ""
        raise UsageError(f"{text!r:.60} {cause or f'is not a time; {_EXAMPLES}'}") from None
    return seconds


def format_time(seconds: float, digits: int = 0) -> str:
    """Local time, rounded to this many digits after the second."""
    whole, fraction = divmod(round(seconds * 10**digits), 10**digits)
    text = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(whole))
    return f"{text}.{fraction:0{digits}}" if digits else text


def zone_name(seconds: float) -> str:
    """The local zone at that time, like CET."""
    return time.localtime(seconds).tm_zone


def _parse(text: str, now: float) -> float:
    if not text or len(text) > 100:
        raise _Refused
    if text == "now":
        return now
    if re.fullmatch(r"(@\d+|\d{9,}|0)(\.\d+)?", text):
        seconds = float(text.lstrip("@"))
        if 10**12 <= seconds < 10**13:
            raise _Refused(
                f"looks like milliseconds; write Unix seconds, like {seconds / 1000:.3f}"
            )
        return seconds
    if (back := _duration_back(text)) is not None:
        return now - back
    if re.fullmatch(r"-?\d{1,7}", text):
        raise _Refused(f"has no unit; write it like -{text.lstrip('-')}min, 14:00 or 2027-01-02")
    return _calendar_time(text, now)


def _duration_back(text: str) -> float | None:
    match = re.fullmatch(r"(?:(?:now ?)?([+-]) ?)?(.*?[^\W\d])( ?ago)?", text)
    try:
        seconds = parse_duration(match[2]) if match else None
    except UsageError:
        return None
    if match and seconds and match[1] == "+":
        return None if match[3] else -seconds
    return seconds


def _calendar_time(text: str, now: float) -> float:
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)(?![\d.])", r"\1-\2-\3", text)  # ISO 8601's basic form
    text = re.sub(
        r"(?<=\d)t(\d\d)(\d\d)(\d\d)?", lambda m: " " + ":".join(filter(None, m.groups())), text
    )
    text = re.sub(r"(?<=\d)t(?=\d)|,(?!\d)|\bat\b", " ", re.sub(r"(:\d\d:\d\d),", r"\1.", text))
    text = re.sub(r"\bnoon\b", "12:00", re.sub(r"\bmidnight\b", "0:00", text))
    text, offset = _take_zone(text, now)
    clock = None
    if match := re.search(_CLOCK, text):
        clock = _seconds_of_day(match)
        text = f"{text[: match.start()]} {text[match.end() :]}"
        if written := match["offset"]:
            hours, minutes = int(written[1:3]), int(written[3:].lstrip(":") or 0)
            if hours > 23 or minutes > 59 or offset:
                raise _Refused("has no such zone; write one like Z, +01:00 or -0500")
            offset = (hours * 3600 + minutes * 60) * (1 if written[0] == "+" else -1)
    elif not text.strip():
        raise _Refused
    local = time.localtime(now) if offset is None else time.gmtime(now + offset)
    wall_now = now + local.tm_gmtoff + (offset or 0)
    wall = _midnight(text.split(), wall_now, clock or 0) + (clock or 0)
    return _from_local(wall, whole_day=clock is None) if offset is None else wall - offset


def _take_zone(text: str, now: float) -> tuple[str, int | None]:
    """Takes out UTC, or a name of the local zone as `zone_name` prints it."""
    zones = {"z": 0, "utc": 0, "gmt": 0}
    for season in range(4):
        local = time.localtime(now - season * 91 * _DAY)
        zones.setdefault(local.tm_zone.lower(), local.tm_gmtoff)
    for word in re.finditer("[a-z]+", text):
        if word[0] in zones:
            return text[: word.start()] + text[word.end() :], zones[word[0]]
    return text, None


def _seconds_of_day(match: re.Match[str]) -> float:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    valid = minute < 60 and second < 60 and (hour < 24 or (hour, minute, second) == (24, 0, 0))
    if match["half"]:
        valid = valid and 1 <= hour <= 12
        hour = hour % 12 + 12 * (match["half"] == "p")
    if not valid:
        raise _Refused("has no such time of day; write one like 14:03, 14:03:30 or 2pm")
    return hour * 3600 + minute * 60 + second + float(match["fraction"] or 0)


def _position(word: str, names: str) -> int | None:
    word = word.rstrip(".")
    found = (n for n, name in enumerate(names.split()) if word[2:] and name.startswith(word))
    return next(found, None)


def _midnight(words: list[str], now: float, clock: float) -> int:
    """The day's start. This and `now` are what the wall clock shows, counted as if in UTC."""
    today = int(now // _DAY * _DAY)
    if not words:
        return today - _DAY * (today + clock > now)
    if len(words) == 1 and words[0] in _DAYS_BACK:
        return today - _DAY * _DAYS_BACK[words[0]]
    last = words[0] == "last" and len(words) == 2
    if (weekday := _position(words[last], _WEEKDAYS)) is not None and len(words) == 1 + last:
        back = (time.gmtime(today).tm_wday - weekday) % 7
        return today - _DAY * (back or 7 * (last or today + clock > now))
    day = _day_start(_date(words[weekday is not None :], time.gmtime(today)[:3]))
    if weekday not in (None, actual := time.gmtime(day).tm_wday):
        raise _Refused(
            f"is on a {_WEEKDAYS.split()[actual].title()}; write the date without the weekday"
        )
    return day


def _date(words: list[str], today: Date) -> Date:
    text = " ".join(words)
    if match := re.fullmatch(r"(\d{4}) ?[-/.] ?(\d\d?) ?[-/.] ?(\d\d?)", text):
        return int(match[1]), int(match[2]), int(match[3])
    if match := re.fullmatch(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})", text):
        one, other, year = map(int, match.groups())
        if one != other and max(one, other) <= 12:
            raise _Refused(
                "is ambiguous, as the day or the month may come first; "
                f"write {year}-{other:02}-{one:02} or {year}-{one:02}-{other:02}"
            )
        return year, min(one, other), max(one, other)
    parts = re.findall(r"[a-z]+|\d+|[^ ,./-]", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    months = [n + 1 for part in parts if (n := _position(part, _MONTHS)) is not None]
    days = [int(part) for part in parts if re.fullmatch(r"\d\d?", part)]
    years = [int(part) for part in parts if re.fullmatch(r"\d{4}", part)]
    if len(months) != 1 or len(days) != 1 or len(parts) != 2 + len(years) or years[1:]:
        raise _Refused
    return years[0] if years else today[0] - ((months[0], days[0]) > today[1:]), months[0], days[0]


def _day_start(date: Date) -> int:
    from datetime import UTC, datetime

    try:
        return int(datetime(*date, tzinfo=UTC).timestamp())
    except ValueError as error:
        raise _Refused(
            f"has no such date: {error}; write year-month-day, like 2027-01-02"
        ) from None


def _from_local(wall: float, *, whole_day: bool) -> float:
    before, after = (time.localtime(wall + shift).tm_gmtoff for shift in (-_DAY, _DAY))
    offsets = [o for o in dict.fromkeys((before, after)) if time.localtime(wall - o).tm_gmtoff == o]
    if len(offsets) == 1 or whole_day:  # a day has one start, even if the clocks change then
        return wall - [*offsets, before][0]
    if offsets:
        choices = " or ".join(_iso(wall - offset) for offset in offsets)
        raise _Refused(f"is ambiguous, as the clocks went back and it came twice; write {choices}")
    raise _Refused(
        f"does not exist, as the clocks went forward over it; write {_iso(wall - before)}"
    )


def _iso(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(seconds))
