from random import Random

from pmcd.measurements.mend import furthest
from pmcd.protocol.table import NOTHING, Table


def total(elapsed, counts, cycles=0):
    sums = [NOTHING._replace(value=sum(cpus), raw=sum(cpus), running=1.0) for cpus in counts]
    return Table(elapsed, elapsed, sums, [n for cpus in counts for n in cpus], cycles)


def test_the_mended_total_is_behind_on_no_cpu_and_takes_the_later_level():
    chance = Random(1)
    for _ in range(300):
        counts = [[[chance.randrange(4) for _ in range(3)] for _ in range(2)] for _ in range(2)]
        saved, recorded = total(5, counts[0], 77), total(chance.randrange(4, 7), counts[1])
        mended = Table.unpack(furthest(saved, recorded, [1]).pack(), 2)
        most = list(map(max, counts[0][0], counts[1][0]))
        assert list(mended.per_cpu) == most + counts[recorded.elapsed > 5][1]
        assert mended.sums[0][:2] == (sum(most), sum(most))
        assert mended.cycles == 77
        assert most == counts[1][0] or mended.elapsed > recorded.elapsed
