"""The real daemon on a simulated machine, and its numbers beside the truth."""

import os
import threading
from contextlib import contextmanager

from pmcctl import Client
from tests.sim.events import specs
from tests.support.daemon import Daemon, eventually

# A switch of turns is accounted for at the next one, and on a loaded machine it can be slow.
SWITCH_MICROSECONDS = 100_000

_identity = threading.Lock()


@contextmanager
def _acting_as(user):
    groups, gid = os.getgroups(), os.getegid()
    with _identity:
        os.setgroups(user.groups)
        os.setegid(user.uid)
        os.seteuid(user.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)


def without_capabilities(user):
    """The start of a command whose process the clients of `Rig.client_of` may count."""
    return ["setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups"]


class _UsersClient(Client):
    """The kernel notes who a peer is when it connects."""

    user = None

    def _connect(self, patient):
        with _acting_as(self.user):
            return super()._connect(patient)


class Rig(Daemon):
    def __init__(self, machine, config="", *, prefix=()):
        self.machine = machine
        super().__init__(config, program=[*prefix, *machine.program])
        self.root = self.client()

    def close(self):
        self.machine.mend()
        running = self.process.poll() is None
        super().close()
        assert self.machine.world.misuses == 0
        assert not running or self.machine.held() == 0

    def client_of(self, user):
        self._clients.append(client := _UsersClient(self.socket))
        client.user = user
        return client

    def counters(self):
        return self.descriptors("memfd:counter") - 1  # the one that the others are copies of

    def pmu(self, name="cpu"):
        return next(pmu for pmu in self.root.status()["pmus"] if pmu["pmu"] == name)

    def count(self, events, *, client=None, words=None, contexts=None, **options):
        """Starts a measurement at a moment when the truth is known."""
        if "pid" in options:
            contexts = [self.machine.task(options["pid"])]
        with self.machine.still():
            measurement = (client or self.root).start(words or specs(events), **options)
            work = self.machine.work(contexts or options.get("cpus"))
        return Tally(self.machine, measurement, events, work)


class Tally:
    """A measurement, and the truth since it began."""

    def __init__(self, machine, measurement, events, work):
        self.machine, self.measurement, self.events, self._work = machine, measurement, events, work
        self.last = self.truths = None

    def read(self):
        """Checks what must hold of every reading, and keeps the `truths` that go with it."""
        with self.machine.still():
            snapshot = self.measurement.snapshot()
            return self.check(snapshot)

    def check(self, snapshot):
        """Of a snapshot since which no event has occurred."""
        now = self.machine.work(self._work)
        self.truths = [self.machine.truth(event, self._work, now) for event in self.events]
        earlier = self.last.counts if self.last else snapshot.counts
        for index, count in enumerate(snapshot.counts):
            shown, truth, before = count.as_dict(), self.truths[index], earlier[index]
            assert (count.value or 0) >= self._least(snapshot, index), (shown, truth)
            assert (count.value or 0) >= (before.value or 0), (shown, before)
            assert (count.raw or 0) <= sum(truth.values()), (shown, truth)
            if count.state == "exact":
                assert count.raw == sum(truth.values()), (shown, truth)
                if count.per_cpu and count.value == count.raw and max(truth) in self.machine.cpus:
                    assert dict.fromkeys(truth, 0) | count.per_cpu == truth, (shown, truth)
            elif count.state == "estimated":
                assert count.error > 0 or not count.value, shown
            else:
                assert count.reason, shown
                assert (count.value is None) == (count.state == "not-counted"), shown
        self.last = snapshot
        return snapshot

    def _least(self, snapshot, index):
        """All but what can have occurred in the time that the daemon admits it did not count."""
        total = snapshot.table.sums[index]
        rate = max(self.machine.rate(self.events[index], context) for context in self._work)
        unwatched = (total.off + total.lost) / 1000 + SWITCH_MICROSECONDS * len(self._work)
        return sum(self.truths[index].values()) - rate * self.machine.top_speed * unwatched

    def states(self):
        return [count.state for count in self.read().counts]

    def assert_exact(self):
        assert set(self.states()) == {"exact"}, self.last.as_dict()

    def wait(self, seconds):
        """Until the machine has worked so much longer."""
        context = next(iter(self._work))
        until = self.machine.work([context])[context] + seconds * 1e6
        eventually(lambda: self.machine.work([context])[context] >= until)


def steady_span(measurement, seconds=0.0):
    """An interval of steady work, in which every event has had time on every CPU's PMU."""

    def seen():
        snapshot = measurement.snapshot()
        return all(s.running and not s.unseen for s in snapshot.table.sums) and snapshot

    first = eventually(seen)

    def long_enough():
        span = measurement.snapshot() - first
        return span.seconds >= seconds and all(s.running for s in span.table.sums) and span

    return eventually(long_enough)


def recovered(measurement, *, exact=True, cpu=None):
    """Waits for an interval without a gap, and with a value for `cpu`."""

    def good():
        first = measurement.snapshot()
        span = measurement.snapshot() - first
        if not exact:
            return not any(total.lost for total in span.table.sums)
        return all(c.state == "exact" and cpu in [None, *(c.per_cpu or ())] for c in span.counts)

    return eventually(good)


def assert_near_truth(machine, span, events, contexts=None):
    """Of a span at speed 1. It goes by the time that the daemon says it covered, so a reading that
    comes late on a loaded machine does not matter."""
    contexts = contexts or machine.cpus
    for count, total, event in zip(span.counts, span.table.sums, events, strict=True):
        assert count.state in ("exact", "estimated"), count.as_dict()
        microseconds = (total.running + total.off) / len(contexts) / 1000
        truth = sum(machine.rate(event, context) for context in contexts) * microseconds
        assert abs(count.value - truth) <= count.error + 0.1 * truth, (count.as_dict(), truth)
