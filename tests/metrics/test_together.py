"""A metric's events take their turns together, where they fit."""

import json

from pmcctl.cli.main import main
from tests.sim.events import raw, specs
from tests.sim.rig import steady_span
from tests.support import needs

EVENTS = raw(8)
SPECS = specs(EVENTS)
# Asked in this order, they would otherwise be in different turns.
PAIRS = [f"m{n}={SPECS[n]} / {SPECS[n + 4]}" for n in range(4)]


def test_explain_shows_it(capsys):
    assert main(["explain", "--json", "--cpu=intel-skylake", *SPECS, *PAIRS]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [event["name"] for event in result["events"]] == SPECS
    turns = [set(group["events"]) for group in result["plans"][0]["groups"]]
    assert turns == [{SPECS[n] for n in turn} for turn in ((0, 4, 1, 5), (2, 6, 3, 7))]


@needs.root
def test_the_daemon_does_it_also_after_a_restart(make_rig):
    rig = make_rig()
    rig.root.start([*SPECS, *PAIRS, f"too-many={' + '.join(SPECS)}"], name="pairs")
    for restart in (False, True):
        if restart:
            rig.restart()
        span = steady_span(rig.client().measurement("pairs"))
        groups = list(rig.machine.groups(0))
        for n in range(4):
            assert any({EVENTS[n].config, EVENTS[n + 4].config} <= group for group in groups), (
                groups
            )
        assert len(span.metrics) == 5
