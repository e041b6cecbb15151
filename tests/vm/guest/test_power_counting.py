"""The real daemon and client on the kernel's real POWER PMU driver. QEMU counts only cycles and
instructions, and stops at 2^31."""

import time

import pytest

from pmcctl import SpecError
from tests.vm.guest import hardware

CYCLES_ON_1, INSTRUCTIONS_ON_1, INSTRUCTIONS_ON_2 = "r1001e", "r10002", "r20002"


def test_events_that_want_one_counter_take_turns_and_others_do_not(daemon, client):
    with client.start([CYCLES_ON_1, INSTRUCTIONS_ON_2]) as together:
        time.sleep(0.1)
        assert [count.state for count in together.snapshot().counts] == ["exact"] * 2

    with client.start([CYCLES_ON_1, INSTRUCTIONS_ON_1]) as apart:
        hardware.run_loop(10**7)
        time.sleep(0.3)
        counts = apart.snapshot().counts
        assert client.status()["pmus"][0]["turns"] == 2
    assert [count.state for count in counts] == ["estimated"] * 2
    assert all(count.raw > 0 and 0.2 < count.coverage < 0.8 for count in counts)

    with pytest.raises(SpecError, match="cannot stay together"):
        client.start([f"{{{CYCLES_ON_1},{INSTRUCTIONS_ON_1}}}"])

    (plan,) = daemon.json("explain", CYCLES_ON_1, INSTRUCTIONS_ON_1)["plans"]
    assert len(plan["groups"]) == 2
    assert len(plan["conflicts"]) == 1

    # A command is counted too, and the kernel adds about 600,000 instructions of its own.
    (event,) = hardware.stat_loop(daemon, ["instructions"], 10**7)
    assert 2 * 10**7 <= event["value"] < 3 * 10**7


def test_an_l2_event_gets_the_escort_that_the_pmu_demands(client):
    if client.machine["model"] != "power9":
        pytest.skip("only POWER9 has this rule")
    for specs in (["r16080"], ["r16080", "r46080"], ["{r16080,r46080}"]):
        with client.start(specs) as measurement:
            time.sleep(0.05)
            assert {count.state for count in measurement.snapshot().counts} == {"exact"}
