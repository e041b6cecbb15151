import itertools

import pytest

from pmcd.events.catalogue import Catalogue
from tests import machines
from tests.events.support import event_json

TRACEPOINTS = {"sched:sched_switch": 316, "sched:sched_wakeup": 318, "nfs4:nfs4_Open": 7}


@pytest.fixture
def on(tmp_path):
    """A catalogue over the fake sysfs of a model, with every other kind of PMU beside it."""
    numbers = itertools.count()

    def build(model, **options):
        machine = machines.fake_machine(tmp_path / str(next(numbers)), model, sockets=2)
        machines.add_uncore(machine.sysfs, boxes=3, cpumask="0,2")
        machines.add_energy(machine.sysfs, cpumask="0,2")
        machines.add_msr(machine.sysfs)
        machines.add_tracepoints(machine.sysfs, TRACEPOINTS)
        return Catalogue(machine, **options)

    return build


@pytest.fixture
def zen(on):
    return on("amd-zen4")


@pytest.fixture(scope="session")
def json_dir(tmp_path_factory):
    return event_json(tmp_path_factory.mktemp("json"))


@pytest.fixture
def no_libpfm(monkeypatch):
    monkeypatch.setattr("pmcd.events.libpfm_calls.library", lambda: None)
