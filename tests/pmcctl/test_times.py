import re
import time
from contextlib import suppress
from datetime import datetime
from random import Random

import pytest

from pmcctl.cli.times import format_time, parse_time, zone_name
from pmcd.errors import UsageError


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2027-01-02T15:30+01:00")  # a Saturday


@pytest.fixture(autouse=True)
def zone():
    with pytest.MonkeyPatch.context() as patch:

        def choose(rule):
            patch.setenv("TZ", rule)
            time.tzset()

        choose("CET-1CEST,M3.5.0,M10.5.0/3")
        yield choose
    time.tzset()


MEANINGS = {
    "2027-01-02T15:30+01": ["now", " NOW ", "1798900200", "@1798900200", "15:30", "0s"],
    "2027-01-02T13:30+01": ["-2h", "2h", "2h ago", "2 Hours  Ago", "now-2h", "- 1h60m"],
    "2027-01-02T17:30+01": ["+2h", "now + 2h"],
    "2027-01-02T14:00+01": [
        *["14:00", "2pm", "2 P.M.", "2:00pm", "today 14:00", "saturday 14:00", "13:00 UTC"],
        *["2027-01-02 14:00", "2027-01-02T14:00:00", "2027-01-02t13:00z", "20270102T130000Z"],
        *["2027-01-02T08:00-05:00", "2027-01-02 18:30 +0530", "2027-01-02 14:00:00 CET"],
        *["Jan 2, 2027 at 2pm", "Sat Jan  2 13:00:00 UTC 2027", "Sat, 02 Jan 2027 14:00:00 +0100"],
        *["14:00 2027-01-02", "2027-01-02 15:00 GMT+02"],
    ],
    "2027-01-02T14:00:01.25+01": ["14:00:01.25", "2027-01-02T14:00:01,25+01:00"],
    "2027-01-02T00:00+01": [
        *["today", "2027/01/02", "2027-1-2", "2 Jan 2027", "2nd january", "20270102", "12am"],
        *["2-Jan-2027", "midnight", "yesterday 24:00", "sat"],
    ],
    "2027-01-01T00:00+01": ["yesterday", "01/01/2027"],
    "2027-01-01T14:00+01": ["yesterday 14:00", "2pm Yesterday"],
    "2027-01-01T23:00+01": ["23:00"],
    "2026-12-29T22:00+01": ["tuesday 22:00", "last tue 10pm", "29/12/2026 22:00", "Dec 29 22:00"],
    "2026-12-26T22:00+01": ["saturday 22:00", "last saturday 22:00"],
    "2026-07-01T12:00+02": ["2026-07-01 noon", "1 jul 12pm"],
    "2026-10-25T02:30+02": ["2026-10-25 02:30 CEST"],
}


@pytest.mark.parametrize(("text", "meant"), [(t, m) for m, ts in MEANINGS.items() for t in ts])
def test_spellings(text, meant):
    assert parse_time(text, NOW) == at(meant)


@pytest.mark.parametrize(
    ("text", "cause", "ways"),
    [
        ("01/02/2027", "day or the month", 2),
        ("2026-10-25 02:30", "came twice", 2),
        ("2027-03-28 02:30", "does not exist", 1),
        ("2027-02-30", "no such date", 1),
        ("25:00", "no such time of day", 0),
        ("13pm", "no such time of day", 0),
        ("14:00+25:00", "no such zone", 0),
        ("monday 2027-01-02", "Saturday", 0),
        ("14", "no unit", 1),
        ("1798900200000", "milliseconds", 0),
        ("99999999w", "too far", 1),
        *[
            (text, "not a time", 2)
            for text in ("", "soon", "utc", "14:00 15:00", "14:00 PST", "1/2")
        ],
    ],
)
def test_refusals_name_the_cause_and_dates_that_work(text, cause, ways):
    with pytest.raises(UsageError, match=cause) as caught:
        parse_time(text, NOW)
    spellings = re.findall(r"\d{4}-[-+:\dTZ]+", str(caught.value).partition("write")[2])
    assert len({parse_time(spelling, NOW) for spelling in spellings}) == ways


def test_a_day_that_has_no_midnight_still_begins(zone):
    zone("CST5CDT,M3.2.0/0,M11.1.0/1")
    assert parse_time("2027-03-14", NOW) == at("2027-03-14T01:00-04")


def test_what_is_printed_can_be_typed():
    assert format_time(NOW - 0.0004, 3) == "2027-01-02 15:30:00.000"
    for seconds in (NOW + 0.25, at("2026-10-25T02:30+02"), at("2026-10-25T02:30+01")):
        assert parse_time(f"{format_time(seconds, 2)} {zone_name(seconds)}", NOW) == seconds


def test_nonsense_is_a_usage_error():
    random = Random(1)
    parts = re.findall(r"\d+|[a-zA-Z]+|.", " ".join(sum(MEANINGS.values(), ["0000 9999 ² ٣ \0"])))
    for _ in range(5000):
        with suppress(UsageError):
            format_time(parse_time("".join(random.choices(parts, k=random.randint(1, 9))), NOW))
