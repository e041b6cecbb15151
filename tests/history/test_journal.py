"""What waits for the store, when several tasks write."""

import pytest
import trio
import trio.testing

from pmcd.errors import Error
from pmcd.measurements.journal import Journal


class Disk:
    """Stands in for the store, and fails as many writes as it is told to."""

    def __init__(self, failures=0):
        self.failures, self.written = failures, []

    def write(self, batch):
        self.failures -= 1
        if self.failures >= 0:
            raise Error("the disk is full")
        self.written.append((batch.delete, batch.durable))


async def flush_regardless(journal):
    with pytest.raises(Error) if journal.store.failures else trio.CancelScope():
        await journal.flush()


@pytest.mark.trio
@pytest.mark.parametrize("failures", [0, 1])
async def test_a_durable_flush_is_durable_although_a_ticks_flush_takes_its_batch(
    tmp_path, failures
):
    journal = Journal(Disk(failures), tmp_path, anchoring=False)
    async with trio.open_nursery() as nursery, journal._turn:
        nursery.start_soon(flush_regardless, journal)
        await trio.testing.wait_all_tasks_blocked()
        journal.forget((0, "m"))
        nursery.start_soon(lambda: journal.flush(durable=True))
        await trio.testing.wait_all_tasks_blocked()
    assert journal.store.written == [([(0, "m")], True)]
