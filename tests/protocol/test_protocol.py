import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pmcd.errors import ProtocolError, UsageError
from pmcd.linux.cpulist import format_cpus, parse_cpus
from pmcd.protocol.frames import MAX_REQUEST, Frames, frame
from pmcd.protocol.table import ABSENT, Sum, Table
from pmcd.units import parse_duration, parse_size

seeded = settings(derandomize=True, deadline=None, max_examples=int(os.getenv("PMC_FUZZ", "200")))
counts = st.integers(0, 2**62)
times = st.integers(0, 2**40).map(float)
sums = st.builds(Sum, st.integers(0, 2**70), counts, times, times, times, st.just(0.0), times)
tables = st.builds(
    Table,
    counts,
    counts,
    st.lists(sums, min_size=2, max_size=2),
    st.lists(counts, min_size=6, max_size=6),
)


def parts(table):
    return table.end, table.elapsed, list(table.sums), list(table.per_cpu)


@seeded
@given(
    st.lists(st.dictionaries(st.text(), st.binary() | st.integers(0, 2**64 - 1))),
    st.integers(1, 99),
)
def test_messages_survive_any_cutting_of_the_stream(messages, size):
    data, frames, received = b"".join(map(frame, messages)), Frames(MAX_REQUEST), []
    for start in range(0, len(data), size):
        frames.feed(data[start : start + size])
        received += iter(frames.next, None)
    assert received == messages


@seeded
@given(st.binary())
def test_any_frame_is_a_map_or_a_protocol_error(body):
    frames = Frames(MAX_REQUEST)
    frames.feed(len(body).to_bytes(4, "big") + body)
    with suppress(ProtocolError):
        assert isinstance(frames.next(), dict)
    assert not frames.pending


@seeded
@given(tables, tables)
def test_tables_pack_add_and_subtract_exactly_past_64_bits(first, second):
    total = Table.unpack(first.then(second).pack(), 2)
    assert total.sums[0].value == first.sums[0].value + second.sums[0].value
    assert parts(total.since(first)) == parts(second)


def test_an_absent_cpu_is_never_zero_and_a_level_is_never_added():
    def table(value, per_cpu):
        return Table(1, 1, [Sum(value, value, 1, 0, 0, 0, 0)], per_cpu)

    assert table(1, [1, ABSENT, ABSENT]).then(table(2, [ABSENT, 2, ABSENT])).per_cpu == [
        1,
        2,
        ABSENT,
    ]
    assert table(5, [5]).then(table(3, [3]), levels=[0]).sums[0].value == 3
    assert table(3, [3]).since(table(5, [5]), levels=[0]).sums[0].value == 3


@seeded
@given(st.sets(st.integers(0, 300)))
def test_cpu_lists_round_trip(cpus):
    assert set(parse_cpus(format_cpus(cpus))) == cpus


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_cpus, " 0 - 2, 5 7\r\n", (0, 1, 2, 5, 7)),
        (parse_duration, "10ms", 0.01),
        (parse_duration, " 1.5 Seconds ", 1.5),
        (parse_duration, "1h30m", 5400),
        (parse_duration, "1 hr 30 mins", 5400),
        (parse_duration, "500us", 0.0005),
        (parse_duration, "5", 5),
        (parse_size, "2 GiB", 2 << 30),
        (parse_size, "2g", 2 << 30),
        (parse_size, "500MB", 500_000_000),
    ],
)
def test_values_as_people_type_them(parse, text, value):
    assert parse(text) == value


@seeded
@given(
    st.sampled_from([parse_cpus, parse_duration, parse_size]),
    st.text("0123456789-,. msh٣²e", max_size=12),
)
def test_other_text_is_refused_by_name(parse, text):
    try:
        assert parse(text) is not None
    except UsageError as error:
        assert "'" in str(error)
