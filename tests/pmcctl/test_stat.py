import csv
import io
import json
import shlex
import shutil
import signal
import statistics
import subprocess

import pytest

from tests.support import needs
from tests.support.daemon import eventually, states, values
from tests.support.users import ALICE

pytestmark = needs.tasks


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


@needs.breakpoints
@pytest.mark.parametrize("order", ["write 0 4000", "threads 8 500", "forks 8 500"])
def test_it_counts_threads_and_children_beside_a_noisy_neighbour(daemon, words, worker, order):
    worker.begin("steady 1 300")
    result = daemon.json("stat", "-e", words.spec(), *words.command(order))
    assert (values(result), states(result)) == ([4000], ["exact"])
    assert "per_cpu" not in result["events"][0]
    assert result["elapsed"] > 0
    assert min(result["user"], result["system"]) >= 0


@needs.tool("perf")
def test_it_agrees_with_perf_and_counts_nothing_of_its_own(daemon, words):
    command = words.command("fault 5000")
    (ours,) = values(daemon.json("stat", "-e", "page-faults:u", *command))
    by_perf = subprocess.run(
        ["perf", "stat", "-x,", "-e", "page-faults:u", *command], capture_output=True
    )
    assert abs(ours - int(by_perf.stderr.split(b",")[0])) <= 10


def test_it_passes_on_input_output_environment_and_status(daemon):
    script = 'cat; echo "$PMC_X ${LC_CTYPE-unset}"; grep SigIgn /proc/$$/status; exit 7'
    environment = {"PMC_X": "y", "LANG": "C", "LC_ALL": ""}
    result = daemon.run("stat", "sh", "-c", script, input="in\n", env=environment, status=7)
    lines = result.stdout.splitlines()
    assert lines[:2] == ["in", f"y {daemon.environment.get('LC_CTYPE', 'unset')}"]
    assert not int(lines[2].split()[1], 16) & 1 << signal.SIGPIPE - 1
    for word in ("task-clock", "page-faults", "seconds elapsed", "seconds user", "seconds system"):
        assert word in result.stderr
    assert "not-counted" not in result.stderr or "cycles" in result.stderr


def test_exit_statuses(daemon, tmp_path):
    assert "command not found" in daemon.refused("stat", "no-such-command", status=127)
    assert "Permission denied" in daemon.refused("stat", tmp_path, status=126)
    daemon.run("stat", "sh", "-c", "kill -SEGV $$", status=139)
    daemon.refused("stat", "-e", "nonsense", "touch", tmp_path / "ran", status=125)
    daemon.refused("stat", "-o", tmp_path / "no/folder", "touch", tmp_path / "ran", status=125)
    daemon.refused("stat", status=125)
    assert not (tmp_path / "ran").exists()


def test_a_signal_reaches_the_command_and_the_result_still_comes(daemon):
    script = 'trap "exit 9" TERM; echo ready; while :; do sleep 0.05; done'
    with daemon.popen("stat", "sh", "-c", script) as process:
        process.stdout.readline()
        process.terminate()
        assert "page-faults" in process.communicate()[1]
    assert process.returncode == 9


@needs.no_pmu
def test_it_runs_if_any_event_can_be_counted(daemon):
    cycles, faults = daemon.json("stat", "-e", "cycles", "-e", "page-faults", "true")["events"]
    assert (cycles["state"], cycles["value"], faults["state"]) == ("not-counted", None, "exact")
    assert "no hardware counters" in cycles["reason"]
    assert "no hardware counters" in daemon.refused("stat", "-e", "cycles", "true", status=125)
    assert states(daemon.json("stat", "-d", "true"))[-4:] == ["not-counted"] * 4


def test_repeats_give_each_run_the_mean_and_the_spread(daemon, words):
    result = daemon.json(
        "stat", "-r", 4, "--name", "four", "-e", "faults:u", *words.command("fault 900")
    )
    each = [values(run)[0] for run in result["runs"]]
    assert len(each) == 4
    assert values(result) == [pytest.approx(statistics.mean(each), abs=0.5)]
    assert result["events"][0]["stddev"] == pytest.approx(statistics.stdev(each))
    assert [run.events["faults:u"] for run in daemon.client().read("four").runs] == each
    assert "mean of 2 runs" in daemon.run("stat", "-r2", "true").stderr


@needs.tool("perf")
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["-r", "2"],
        pytest.param(["-a", "-A"], marks=needs.machine),
        pytest.param(["-a", "--per-socket"], marks=needs.machine),
        ["-I", "1000"],
    ],
)
def test_separated_output_has_perfs_columns(daemon, flags):
    words = ["stat", "-x;", *flags, "-e", "minor-faults:u", "sleep", "0.01"]
    ours = daemon.run(*words).stderr.splitlines()[0].split(";")
    perfs = subprocess.run(["perf", *words], capture_output=True, text=True).stderr
    theirs = next(line for line in perfs.splitlines() if "minor-faults" in line).split(";")
    assert len(ours) == len(theirs)
    assert ours.index("minor-faults:u") == theirs.index("minor-faults:u")
    assert ours.index("100.00") == theirs.index("100.00")


def test_output_goes_to_a_file_that_a_failed_start_leaves_alone(daemon, tmp_path):
    path = tmp_path / "out"
    assert daemon.run("stat", "-j", "-o", path, "true").stderr == ""
    daemon.refused("stat", "-e", "nonsense", "-o", path, "true", status=125)
    assert json.loads(path.read_text())["command"] == ["true"]
    daemon.run("stat", "--csv", "-o", path, "-e", "faults", "true")
    assert next(csv.DictReader(io.StringIO(path.read_text())))["state"] == "exact"


@needs.breakpoints
def test_intervals_add_up_to_the_whole(daemon, words):
    command = words.command("write 0 700", "sleep 120", "write 0 300")
    result = daemon.run("stat", "-I", 20, "--json", "-e", words.spec(), *command)
    rows = [json.loads(line) for line in result.stderr.splitlines()]
    assert len(rows) > 1
    assert sum(values(row)[0] for row in rows) == 1000


@needs.machine
@needs.breakpoints
def test_with_a_scope_it_counts_that_while_the_command_runs(daemon, words):
    cpu = needs.CPUS[-1]
    result = daemon.json(
        "stat", "-a", "-e", words.spec(), *words.command(f"cpu {cpu}", "write 0 55")
    )
    assert result["events"][0]["per_cpu"][str(cpu)] == values(result)[0] == 55


@needs.breakpoints
@pytest.mark.parametrize("ending", ["exit", "interrupt"])
def test_with_a_scope_the_command_is_optional(daemon, words, worker, ending):
    client = daemon.client()
    with daemon.popen("stat", "--json", "-e", words.spec(), "-p", worker.pid) as process:
        eventually(
            lambda: any(
                m["scope"].get("pid") == worker.pid for m in client.status()["measurements"]
            )
        )
        worker.do("write 0 321", "sleep 100")
        if ending == "exit":
            worker.begin("exit 0")
        else:
            process.send_signal(signal.SIGINT)
        assert values(json.loads(process.communicate()[1])) == [321]
    assert process.returncode == 0


@pytest.mark.parametrize(("flag", "instead"), [("--per-thread", "-t TID"), ("-D100", "-p PID")])
def test_other_perf_flags_are_refused_with_their_replacement(daemon, flag, instead):
    message = daemon.refused("stat", flag, "true", status=125)
    assert flag[:2] in message
    assert instead in message


@needs.root
def test_an_unreadable_command_is_not_passed_off_as_counted(daemon, words):
    hidden = daemon.folder / "unreadable"
    shutil.copy(words.command()[0], hidden)
    hidden.chmod(0o711)
    powerless = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all", "env"]
    command = [*powerless, hidden, hex(words.address), "fault 5000"]
    (event,) = daemon.json("stat", "-e", "page-faults:u", *command, user=ALICE)["events"]
    assert event["state"] == "partial"
    assert "unreadable" in event["reason"]


@needs.root
def test_a_setuid_command_is_not_passed_off_as_counted(daemon):
    program = daemon.folder / "setuid-id"
    shutil.copy(shutil.which("id"), program)
    program.chmod(0o4755)
    result = daemon.run("stat", "--json", "-e", "page-faults:u", program, "-u", user=ALICE)
    if result.stdout != "0\n":
        pytest.skip("the temporary folder is mounted nosuid")
    (event,) = json.loads(result.stderr)["events"]
    assert event["state"] != "exact"
    assert "setuid" in event["reason"]


def test_a_mean_is_not_rounded_and_failed_runs_are_named(daemon, words, tmp_path):
    work = shlex.join(words.command("fault 1"))
    script = f"test -e {tmp_path}/x && exit 3; touch {tmp_path}/x; exec {work}"
    result = daemon.json("stat", "-r", 7, "-e", "faults:u", "sh", "-c", script, status=3)
    assert values(result) == [pytest.approx(statistics.mean(values(r)[0] for r in result["runs"]))]
    assert "2 of the 2 runs ended with status 1" in daemon.refused("stat", "-r2", "false")


def test_an_interrupted_run_is_left_out_of_the_mean(daemon, tmp_path):
    script = (
        f"echo >> {tmp_path}/n; test $(wc -l < {tmp_path}/n) -lt 3 || {{ echo; exec sleep 60; }}"
    )
    with daemon.popen("stat", "-j", "-r", 5, "sh", "-c", script) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert len(json.loads(process.communicate()[1])["runs"]) == 2


def test_tables_fit_a_narrow_terminal(daemon):
    lines = daemon.run(
        "stat", "-r2", "--name", "a-rather-long-name-" * 3, "true", env={"COLUMNS": "80"}
    )
    assert max(len(line) for line in lines.stderr.splitlines() if "counted" not in line) <= 80
    assert "a-rather-long" in daemon.run("status", env={"COLUMNS": "80"}).stdout
