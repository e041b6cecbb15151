"""start, read, stop, rm, list, status, explain and doctor, as people type them."""

import csv
import io
import json
import re
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.daemon import Commands, eventually, values

pytestmark = needs.tasks


@needs.machine
@needs.breakpoints
def test_the_main_job(daemon, words, worker):
    cpu = needs.CPUS[-1]
    assert "pmcctl stop" in daemon.run("start", words.spec(), "page-faults").stdout
    worker.do(f"cpu {cpu}", "write 0 12345")
    reading = daemon.json("read")
    assert (reading["name"], reading["gaps"], reading["running"]) == ("default", [], True)
    assert reading["scope"]["kind"] == "machine"
    first, second = reading["events"]
    assert {key: value for key, value in first.items() if key != "per_cpu"} == {
        "event": words.spec(),
        "value": 12345,
        "raw": 12345,
        "unit": "",
        "state": "exact",
        "coverage": 1.0,
        "error": 0,
    }
    assert {cpu: n for cpu, n in first["per_cpu"].items() if n} == {str(cpu): 12345}
    assert second["event"] == "page-faults:uk"

    table = daemon.run("stop").stdout
    assert re.search(rf"{words.spec()} .*12,345 +12,345 .*exact", table) or len(needs.CPUS) > 8
    worker.do("write 0 1000")
    assert values(daemon.json("read"))[0] == 12345
    assert "pmcctl read default" in daemon.refused("stop")
    daemon.run("rm", "default")
    assert "pmcctl start" in daemon.refused("read")


@needs.machine
def test_names(daemon):
    daemon.run("start", "cs", "--name", "one", "page-faults")
    assert len(daemon.json("read", "one")["events"]) == 2
    assert "pmcctl stop one" in daemon.refused("start", "cs", "--name", "one")
    assert "pmcctl stop one" in daemon.refused("rm", "one")
    assert "yours are one" in daemon.refused("read", "two")
    daemon.run("start", "cs", "--name", "größe")
    assert [line["name"] for line in daemon.lines("stop", "--all")] == ["one", "größe"]
    daemon.run("start", "faults", "--name", "one")
    assert [event["event"] for event in daemon.json("read", "one")["events"]] == ["faults:uk"]
    for bad in ("a/b", "", "\x1b[2J", "=cmd", "x" * 65):
        assert "\x1b" not in daemon.refused("start", "cs", f"--name={bad}", status=2)


@needs.machine
def test_a_measurement_ends_when_its_time_is_up(daemon):
    daemon.run("start", "cpu-clock", "--for", "200 ms")
    eventually(lambda: not daemon.json("read")["running"])
    final = daemon.json("stop")
    assert final["seconds"] >= 0.15
    assert final["ended"] == "its time was up"


@needs.machine
def test_csv_and_json_ignore_the_locale(daemon):
    daemon.run("start", "cpu-clock", "page-faults")
    daemon.run("stop")
    for words in (["--json"], ["--csv"], ["--csv", "--per", "cpu"], []):
        locales = ("C", "de_DE.UTF-8", "fr_FR.UTF-8")
        assert (
            len({daemon.run("read", *words, env={"LC_ALL": name}).stdout for name in locales}) == 1
        )
    totals = values(daemon.json("read"))
    for words in ([], ["--per", "cpu"], ["--per", "core"], ["--per", "socket"], ["--per", "Node"]):
        rows = list(csv.DictReader(io.StringIO(daemon.run("read", "--csv", *words).stdout)))
        names = ("cpu-clock", "page-faults:uk")
        assert [
            sum(int(row["value"]) for row in rows if row["event"] == n) for n in names
        ] == totals
    by_socket = daemon.json("read", "--per", "socket")["events"]
    assert [sum(event["per_socket"].values()) for event in by_socket] == totals


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["start", "page-fualts"], 1, "page-faults"),
        (["start", "cpu-clock:k"], 1, "cpu-clock"),
        (["start", "context-switches:u"], 1, "only in the kernel"),
        (["start"], 2, "SPEC"),
        (["start", "cs", "-C", "1-"], 2, "0-3,8"),
        (["start", "cs", "-C", "0", "-p", "1"], 2, "not allowed with"),
        (["start", "faults", "-p", "4194303"], 1, "no process 4194303"),
        (["start", "cs", "--for", "soon"], 2, "not a duration"),
        (["start", "cs", "--record", "0.1ms"], 2, "1ms"),
        (["watch", "-e", "cs", "-I", "1,5s"], 2, "1.5s"),
        (["watch", "-e", "cs", "--count", "0"], 2, "above 0"),
        (["raed"], 2, "pmcctl read"),
        ([], 2, "name a command"),
        (["read", "--jsno"], 2, "--help"),
        (["--socket", "/nonexistent/socket", "read"], 1, "no daemon answers"),
        (["list", "zzzz"], 1, "zzzz"),
    ],
)
def test_an_error_names_its_cause(shared_daemon, words, status, cause):
    assert cause in shared_daemon.refused(*words, status=status)


@needs.machine
def test_a_start_takes_effect_wholly_or_not_at_all(daemon):
    assert "not among those online" in daemon.refused("start", "cs", "-C", "0,4000")
    daemon.refused("start", "cs", "page-faults", "tracepoint/config=999999/")
    daemon.refused("start", "cs", "mem:0xffffffffffff0001/8:w:u")
    assert daemon.json("status")["measurements"] == []
    assert daemon.counters() == 0


@needs.no_pmu
def test_without_a_pmu_it_says_why_and_what_works(shared_daemon):
    message = shared_daemon.refused("start", "l2cache-access:u")
    assert "exposes no hardware counters" in message
    assert "page-faults" in message


def test_everything_listed_can_be_counted(shared_daemon):
    listed = shared_daemon.json("list")["events"]
    assert "page-faults" in shared_daemon.run("list", "PAGE").stdout
    plain = [event["name"] for event in listed if event["kind"] in ("software", "tsc")]
    result = shared_daemon.json("stat", "-e", ",".join(plain), "true")
    assert {event["state"] for event in result["events"]} == {"exact"}


def test_status_names_the_daemon_and_the_quotas(shared_daemon):
    text = shared_daemon.run("status").stdout
    assert str(shared_daemon.socket) in text
    assert re.search(r"connections +\d+ +4,096", text)


def test_doctor_tests_a_known_count(shared_daemon):
    findings = {f["topic"]: f for f in shared_daemon.json("doctor")["findings"]}
    assert findings["self-test"]["verdict"] == "ok"
    assert {"PMU", "NMI watchdog", "virtualisation", "perf_event_paranoid", "limits"} <= set(
        findings
    )
    assert "FAIL" in shared_daemon.run("doctor", "--socket", "/nonexistent", status=1).stdout


NO_DAEMON = Commands({"PMC_SOCKET": "/nonexistent"})


def test_explain_needs_no_daemon():
    (event,) = NO_DAEMON.json("explain", "l2cache-access:u", "--cpu", "intel-skylake")["events"]
    assert event["event"] == "l2cache-access:u"
    expected = {"pmu": "cpu", "type": 4, "config": 0xFF24, "config1": 0, "exclude_kernel": True}
    assert expected.items() <= event["encodings"][0].items()
    assert "llc-miss" in NO_DAEMON.refused("explain", "llc-miss", "--cpu", "amd-zen4")
    assert "l2cache-access" in NO_DAEMON.run("list", "l2", "--cpu", "amd-zen4").stdout


def test_explain_takes_pfmons_lists():
    masks = ["--counter-mask=2,1", "--inv-mask=y,0", "--edge-mask=0,1"]
    events = NO_DAEMON.json("explain", "rc0,rc1", "--cpu", "amd-k8", *masks)["events"]
    assert [event["encodings"][0]["config"] for event in events] == [0x28000C0, 0x10400C1]


def test_explain_shows_groups_shares_and_conflicts():
    specs = ["PM_DTLB_MISS", "PM_ST_MISS_L1", "PM_ITLB_MISS"]
    result = NO_DAEMON.json("explain", *specs, "--cpu", "power9")
    assert [round(event["share"], 2) for event in result["events"]][:2] == [0.5, 0.5]
    (plan,) = result["plans"]
    assert len(plan["groups"]) == 2
    assert [conflict["events"] for conflict in plan["conflicts"]] == [
        [f"{s}:uk" for s in specs[:2]]
    ]
    assert "PMC3" in NO_DAEMON.run("explain", *specs, "--cpu", "power9").stdout


def test_read_loads_no_heavy_library(shared_daemon):
    shared_daemon.run("stat", "--name", "light", "true")
    code = "import sys, pmcctl.cli.main as m; m.main(['read', 'light']); print(*sys.modules)"
    loaded = set(shared_daemon.python(code).splitlines()[-1].split())
    assert not loaded & {
        "trio",
        "cffi",
        "_cffi_backend",
        "dataclasses",
        "tomllib",
        "sqlite3",
        "ast",
    }


@needs.machine
def test_a_closed_pipe_ends_it_quietly(shared_daemon):
    command = f"{sys.executable} -m pmcctl watch -e cs -I 1 --json | head -1"
    result = subprocess.run(command, shell=True, env=shared_daemon.environment, capture_output=True)
    assert json.loads(result.stdout)["events"][0]["event"] == "cs:uk"
    assert result.stderr == b""
