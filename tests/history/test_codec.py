import struct
from contextlib import suppress
from random import Random

import pytest
import zstandard

from pmcd.history.database import Damaged
from pmcd.history.rows import Rows, Shape, summed
from pmcd.protocol.table import ABSENT, Sum, Table
from tests.history.support import EPOCH, SECOND, make_rows, make_series, packed


def rows_of(shape, tables):
    return Rows.join(list(Rows.recorded(shape, bytearray(tables))))


@pytest.mark.parametrize("seed", range(60))
def test_any_words_come_back(seed):
    random = Random(seed)
    shape, count = Shape(random.randint(1, 4), random.randint(0, 3)), random.randint(1, 70)
    edges = [0, 1, 2**63 - 1, 2**63, ABSENT - 1, ABSENT]
    kinds = [
        lambda: 7,
        lambda: random.choice(edges),
        lambda: random.getrandbits(64),
        lambda: random.getrandbits(random.randrange(65)),
        lambda: random.getrandbits(9) << 55 | 5,
    ]
    columns = random.choices(kinds, k=shape.size // 8)
    words = [column() for _ in range(count) for column in columns]
    rows = rows_of(shape, struct.pack(f"={len(words)}Q", *words))
    for thorough in (False, True):
        back = Rows.decode(shape, rows.encode(thorough=thorough))
        assert (bytes(back.tables), back.marks) == (bytes(rows.tables), rows.marks)


@pytest.mark.parametrize("seed", range(8))
def test_the_decoder_takes_any_bytes(seed):
    random = Random(seed)
    shape = Shape(3, 2)
    good = rows_of(shape, packed(make_rows(random, make_series(), 40))).encode()
    count, length = struct.unpack_from("<HI", good)
    tokens, bits = zstandard.decompress(good[6 : 6 + length]), good[6 + length :]

    def spoiled(data):
        data = bytearray(data)
        for _ in range(random.randrange(4)):
            data[random.randrange(len(data))] = random.getrandbits(8)
        return bytes(data[: random.choice([None, None, random.randrange(len(data))])])

    for _ in range(500):
        inner = zstandard.compress(random.choice([spoiled(tokens), random.randbytes(300)]))
        frame = struct.pack("<HI", random.choice([count, count, 0, 1, 65535]), len(inner))
        for data in (frame + inner + spoiled(bits), spoiled(good), random.randbytes(20)):
            with suppress(Damaged):
                summed(Rows.decode(shape, data).round(), SECOND).finish()


def test_clocks_and_the_noise_in_running_cost_little():
    random, tables, end = Random(1), [], EPOCH
    for _ in range(1000):
        elapsed = 10**7 + random.randrange(50_000)
        end += elapsed
        values = [elapsed, elapsed, elapsed * 13 // 5]
        sums = [Sum(v, v, float(elapsed + random.randrange(9999)), 0, 0, 0, 0) for v in values]
        tables.append(Table(end, elapsed, sums, values, random.getrandbits(30)))
    assert len(rows_of(Shape(3, 1), packed(tables)).round().encode()) < 2500  # elapsed takes 2000


def test_a_cpu_whose_sum_outgrows_64_bits_is_absent_and_the_total_is_right():
    one = Sum(2**63 + 1, 2**63 + 1, 1.0, 0, 0, 0, 0)
    tables = [Table(EPOCH + n * SECOND, SECOND, [one], [2**63, 1]) for n in range(3)]
    total = Table.unpack(
        bytes(summed(rows_of(Shape(1, 2), packed(tables)), None).finish().tables), 1
    )
    assert (total.sums[0].value, list(total.per_cpu)) == (3 * one.value, [ABSENT, 3])
