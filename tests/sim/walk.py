"""A random walk of several users on one machine, checked after every step."""

import random
import signal
from contextlib import suppress
from dataclasses import dataclass

import pytest

from pmcd.errors import Busy, Denied, NotFound
from tests.sim.events import CYCLES, FAULTS, PORTABLE, SWITCHES, braced, raw, specs
from tests.sim.rig import Tally
from tests.support.users import ALICE, BOB, MEMBER

OPEN_TO_ALL = [FAULTS, SWITCHES, CYCLES, *PORTABLE[:5]]
EVERY_EVENT = [*OPEN_TO_ALL, *raw(12)]
ORDINARY = ("alice", "bob")
# A start or stop on the public tick takes a second, so those are rare.
STEPS = {"start": 8, "stop": 4, "churn": 5, "refuse": 2, "hotplug": 2, "reserve": 1, "sleep": 2,
         "crowd": 1, "restart": 1}  # fmt: skip


@dataclass(eq=False)
class Kept:
    owner: str
    name: str
    tally: Tally
    options: dict
    public: list | None = None  # the values that an ordinary user last saw

    @property
    def coarse(self):
        return self.owner in ORDINARY and "pid" not in self.options


class Walk:
    """`pids` has a process of each ordinary user's."""

    def __init__(self, rig, pids, seed):
        self.rig, self.machine, self.pids = rig, rig.machine, pids
        self.chance = random.Random(seed)
        users = {"member": MEMBER, "alice": ALICE, "bob": BOB}
        self.clients = {"root": rig.root} | {n: rig.client_of(u) for n, u in users.items()}
        self.kept = []
        self.hold = None
        self.names = (f"m{number}" for number in range(10**9))

    def run(self, steps):
        for _ in range(steps):
            (step,) = self.chance.choices(list(STEPS), list(STEPS.values()))
            print(step)
            getattr(self, step)()
            with self.machine.still():
                self.check()
        if self.hold:
            self.reserve()
        for kept in list(self.kept):
            self.stop(kept, by="root")
        assert self.machine.held() == self.rig.counters() == 0

    def start(self):
        if len(self.kept) > 8:
            return self.stop()
        owner = self.chance.choices(list(self.clients), [4, 4, 1, 1])[0]
        events, words, options = self._request(owner)
        if owner not in ORDINARY and self.chance.random() < 0.3:
            options["record"] = self.chance.choice([0.01, 0.1])
        name = next(self.names)
        print(" ", owner, name, words, options)
        try:
            tally = self.rig.count(
                events, client=self.clients[owner], words=words, name=name, **options
            )
        except Busy:
            assert self.hold or "{" in words[0] or "exact" in options or self._pinned()
        except Denied:
            assert owner in ORDINARY and "pid" not in options
        else:
            self.kept.append(Kept(owner, name, tally, options))

    def stop(self, kept=None, by=None):
        if not self.kept:
            return
        kept = kept or self.chance.choice(self.kept)
        by = by or self.chance.choice([kept.owner, "root"])
        print(" ", kept.name, "by", by)
        self.kept.remove(kept)
        with self.machine.still():
            final = self.clients[by].stop(self._label(kept))
            if kept.coarse and by == "root":  # it saw the part of a second before the first tick
                kept.tally.last = None
            kept.tally.check(final)
        assert not final.running
        assert self.clients[by].read(self._label(kept)).data == final.data
        if "record" in kept.options:
            (whole,) = self.clients[by].history(self._label(kept), total=True)
            assert whole.events == final.events

    def churn(self):
        """Overcommits and replans while work goes on."""
        owner = self.chance.choice(["root", "member"])
        _, words, options = self._request(owner)
        if "exact" not in options and self.chance.random() < 0.1:
            options["exclusive"] = True
        print(" ", owner, words, options)
        with suppress(Busy):
            self.clients[owner].start(words, **options).stop()

    def refuse(self):
        user = self.clients[self.chance.choice(ORDINARY)]
        words, options = self.chance.choice(
            [
                ([FAULTS.spec, "cycles:k"], {}),
                ([FAULTS.spec, *specs(raw(1))], {}),
                ([FAULTS.spec], {"cpus": [0]}),
                ([FAULTS.spec], {"record": 0.1}),
                ([FAULTS.spec], {"pid": self.rig.process.pid}),
                ([CYCLES.spec], {"exact": True}),
                ([CYCLES.spec], {"exclusive": True}),
            ]
        )
        with pytest.raises(Denied):
            user.start(words, name="refused", **options)
        with pytest.raises(NotFound):
            user.read("refused")

    def hotplug(self):
        cpu = self.chance.choice(self.machine.cpus[2:])
        print(" ", cpu, cpu not in self.machine.online())
        self.machine.set_online(cpu, cpu not in self.machine.online())

    def reserve(self):
        if self.hold:
            self.hold.finish()
            assert not self.hold.receive()["expired"]
            self.hold = self.hold.close()
            return
        try:
            self.hold = self.clients[self.chance.choice(["root", "member"])].reserve()
        except Busy:
            assert self._pinned()

    def sleep(self):
        """A process falls asleep, or wakes on a CPU that is always online."""
        cpu = self.chance.randrange(2)
        self.machine.run(self.pids[ORDINARY[cpu]], self.chance.choice([cpu, cpu, None]))

    def crowd(self):
        self.machine.hold(watchdog=not self.machine.world.contexts[0].watchdog)

    def restart(self):
        number = self.chance.choice([signal.SIGTERM, signal.SIGKILL])
        print(" ", number.name)
        self.rig.restart(number)
        self.hold = self.hold and self.hold.close()
        for client in self.clients.values():
            client.close()

    def check(self):
        listed = self.rig.root.status()["measurements"]
        assert {m["name"] for m in listed if m["running"]} == {kept.name for kept in self.kept}
        if self.hold:
            assert not [event for event in self.machine.events() if event.pmu and event.active]
        for kept in self.kept:
            snapshot = self.rig.root.read(self._label(kept))
            kept.tally.check(snapshot)
            for count, event in zip(snapshot.counts, kept.tally.events, strict=True):
                if "exact" in kept.options or event in (FAULTS, SWITCHES):
                    assert count.state != "estimated", count.as_dict()
            for user in ("member", *ORDINARY):
                self._check_access(kept, user)
            if kept.coarse:
                kept.tally.last = None  # its owner's totals are another series

    def _check_access(self, kept, user):
        client, label, options = self.clients[user], self._label(kept), kept.options
        events = [e for e in kept.tally.events if user == "member" or e in OPEN_TO_ALL]
        hidden = "pid" in options or "private" in options
        if user != kept.owner:
            with pytest.raises((Denied, NotFound)):
                client.stop(label)
            if hidden or not events or (user in ORDINARY and "cpus" in options):
                with pytest.raises(NotFound):
                    client.read(label)
                assert kept.name not in {m["name"] for m in client.status()["measurements"]}
                return
        counts = client.read(label).counts
        assert len(counts) == len(events)
        if user in ORDINARY and "pid" not in options:
            truths = dict(zip(kept.tally.events, kept.tally.truths, strict=True))
            for count, event in zip(counts, events, strict=True):
                assert count.per_cpu is None
                assert count.state != "estimated" or count.raw is None
                assert count.state != "exact" or count.value <= sum(truths[event].values())
            values = [count.value or 0 for count in counts]
            assert all(new >= old for new, old in zip(values, kept.public or values, strict=True))
            kept.public = values

    def _request(self, owner):
        chance, options = self.chance, {}
        if owner in ORDINARY:
            events = chance.sample(OPEN_TO_ALL, chance.randint(1, 4))
            if chance.random() < 0.7:
                options["pid"] = self.pids[owner]
        else:
            events = chance.sample(EVERY_EVENT, chance.choice([1, 1, 2, 3, 10]))
            if chance.random() < 0.3:
                options["cpus"] = sorted(chance.sample(self.machine.online(), 2))
            if len(events) < 3 and chance.random() < 0.3:
                options["exact"] = True
        if chance.random() < 0.2:
            options["private"] = True
        together = len(events) < 4 and chance.random() < 0.2
        return events, [braced(events)] if together else specs(events), options

    def _pinned(self):
        return any("exact" in kept.options for kept in self.kept)

    def _label(self, kept):
        return f"{kept.tally.measurement.about.owner}/{kept.name}"
