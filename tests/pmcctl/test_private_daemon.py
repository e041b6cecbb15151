"""With no daemon installed, pmcctl starts one of its own."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from pmcd.protocol.frames import SYSTEM_SOCKET
from tests.support import needs
from tests.support.daemon import Commands, eventually, states, values
from tests.support.users import ALICE, BOB

pytestmark = [
    needs.tasks,
    pytest.mark.skipif(os.path.exists(SYSTEM_SOCKET), reason="a system daemon is installed"),
]


def daemons_in(folder):
    """Those that hold a state folder under it."""
    pids = [lock.read_text().strip() for lock in Path(folder).glob("**/lock")]
    return [int(pid) for pid in pids if pid and os.path.exists(f"/proc/{pid}/fd/0")]


@pytest.fixture
def home():
    folder = Path(tempfile.mkdtemp(prefix="pmc-home-"))
    yield folder
    for pid in daemons_in(folder):
        os.kill(pid, signal.SIGTERM)
    eventually(lambda: not daemons_in(folder))
    shutil.rmtree(folder)


def commands(**environment):
    unset = dict.fromkeys(("PMC_SOCKET", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"))
    return Commands(unset | {name: str(value) for name, value in environment.items()})


@needs.machine
def test_start_and_stop_just_work_and_results_outlive_the_daemon(home, worker):
    run = commands(HOME=home)
    assert "a private one was started" in run.run("start", "page-faults:u").stderr
    worker.do("fault 2000")
    assert run.run("read").stderr == ""
    assert "private daemon" in run.run("status").stdout
    final = run.json("stop")
    assert values(final)[0] >= 2000
    eventually(lambda: not daemons_in(home))
    assert values(run.json("read")) == values(final)


def test_racing_commands_start_one_daemon(home):
    deep = home / ("long" * 30)  # more than a socket's address holds
    deep.mkdir()
    racers = [commands(HOME=deep).popen("stat", "true") for _ in range(4)]
    notes = [racer.communicate()[1] for racer in racers]
    assert [racer.returncode for racer in racers] == [0] * 4
    assert sum("private one" in note for note in notes) == 1
    assert len(daemons_in(home)) == 1


@needs.root
@needs.paranoid_2
def test_an_ordinary_user_counts_a_command_and_is_told_how_to_get_more(home, words):
    os.chown(home, ALICE.uid, ALICE.uid)
    run = commands(HOME=home)
    result = run.json("stat", *words.command("fault 1000"), user=ALICE)
    assert [event["event"] for event in result["events"]][:2] == ["task-clock", "page-faults:u"]
    assert 1000 <= values(result)[1] < 1200
    assert states(run.json("stat", "-e", "cs,faults", "true", user=ALICE)) == [
        "not-counted",
        "exact",
    ]
    message = run.refused("start", "page-faults:u", user=ALICE)
    assert "perf_event_paranoid" in message
    assert "sudo" in message


@needs.root
def test_a_folder_that_someone_else_has_planted_is_passed_over(home):
    home.chmod(0o1777)
    planted, link = home / f"pmcd-{ALICE.uid}", home / f"pmcd-{ALICE.uid}-1"
    planted.mkdir(mode=0o777)
    os.chown(planted, BOB.uid, BOB.uid)
    link.symlink_to(planted)
    run = commands(HOME="/nonexistent", TMPDIR=home)
    daemon = run.json("status", user=ALICE)["daemon"]
    assert Path(daemon["socket"]).parent == home / f"pmcd-{ALICE.uid}-2"
    assert run.json("status", user=ALICE)["daemon"]["pid"] == daemon["pid"]
    assert list(planted.iterdir()) == []
