"""State folders that the first release left behind, with measurements running. Never regenerate.

Each has the totals that a reader had seen just before the daemon was stopped, or killed.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import needs

VERSION_1 = Path(__file__).with_name("version1")
RECORDED = ["system/standing", "root/recorded", "root/finished", "root/cgroup", "61001/default"]


@needs.root
@needs.machine
@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_its_measurements_carry_on_and_their_history_adds_up(make_daemon, tmp_path, how):
    folder = VERSION_1 / how
    shutil.copytree(folder / "state", tmp_path / "state")
    seen = json.loads((folder / "seen.json").read_text())
    client = make_daemon((folder / "pmcd.toml").read_text(), state=tmp_path / "state").client()

    status = client.status()
    running = {f"{m['owner']}/{m['name']}": m["running"] for m in status["measurements"]}
    # The process is long gone, and the cgroup was another boot's.
    ended = {"root/finished", "root/process", "root/cgroup"}
    assert running.keys() == seen.keys() and status["problems"] == []
    assert all(running[name] for name in seen.keys() - ended)
    assert client.read("finished").events == seen["root/finished"]
    assert [metric.name for metric in client.read("recorded").metrics] == ["faults-per-s"]
    for name, values in seen.items():
        total = client.stop(name) if running[name] else client.read(name)
        assert all((total.events[e] or 0) >= value for e, value in values.items()), name
        if name != "root/finished":
            assert "the daemon was not running" in [gap["reason"] for gap in total.gaps]
        if name in RECORDED[:-1]:  # an ordinary user's recording has only whole seconds
            (summed,) = client.history(name, total=True)
            assert dict(summed.events) == dict(total.events), name
    (summed,) = client.history(RECORDED[-1], total=True)
    assert summed.events["page-faults:u"] > 0
