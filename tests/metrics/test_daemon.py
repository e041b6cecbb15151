"""Sets and metrics through a real daemon: on known workloads, and on the simulated PMU."""

import json
import signal
import sys

import pytest

from pmcctl import Denied, Unavailable
from tests import machines
from tests.sim.events import CYCLES, INSTRUCTIONS, PORTABLE
from tests.sim.rig import steady_span
from tests.support import needs
from tests.support.daemon import Commands, eventually
from tests.support.users import ALICE

SHARE = 'metrics.share = { formula = "100 * major-faults / page-faults", unit = "%" }'


def values(snapshot):
    return {metric.name: metric.value for metric in snapshot.metrics}


@needs.tasks
@needs.breakpoints
def test_a_known_workload_in_each_output_of_stat(shared_daemon, words):
    formula = f"r[each]='{words.spec(0)}' / '{words.spec(1)}'"
    command = ["--metric", formula, *words.command("write 0 600", "write 1 400")]
    result = shared_daemon.json("stat", "-r", 2, *command)
    for item in (result, *result["runs"]):
        assert [(m["name"], m["value"], m["unit"]) for m in item["metrics"]] == [("r", 1.5, "each")]
    assert shared_daemon.run("stat", "-x;", *command).stderr.split("\n")[0].endswith(";1.5;each  r")
    table = shared_daemon.run("stat", *command).stderr
    assert ["r", "1.50", "each", "exact"] in map(str.split, table.splitlines())


@needs.tasks
@needs.no_pmu
def test_an_empty_set_is_refused_with_the_reason(shared_daemon):
    with pytest.raises(Unavailable, match=r"@cache: .*no hardware counters"):
        shared_daemon.client().start("@os @cache")
    last = shared_daemon.json("stat", "-e", "@os,@cache", "true")["events"][-1]
    assert (last["event"], last["state"]) == ("@cache", "not-counted")
    assert "no hardware" in shared_daemon.refused("stat", "-e", "@cache", "true", status=125)


@needs.root
def test_os_works_for_an_ordinary_user(shared_daemon):
    result = shared_daemon.json("stat", "-e", "@os", "true", user=ALICE)
    assert {event["state"] for event in result["events"]} == {"exact"}
    (used,) = result["metrics"]
    assert used["value"] == pytest.approx(result["events"][0]["value"] / 1e9 / result["seconds"])


@needs.machine
def test_idle_time_never_passes_for_utilisation(shared_daemon):
    assert shared_daemon.json("stat", "-e", "@os", "-a", "true")["metrics"] == []
    root = shared_daemon.run("stat", "--json", "-e", "@os", "-G", "/", "true", status=None)
    if root.returncode:
        pytest.skip(root.stderr)
    assert json.loads(root.stderr)["metrics"] == []


@needs.tasks
def test_own_sets(shared_daemon, own_folder):
    user = Commands({"PMC_SOCKET": str(shared_daemon.socket)})
    machines.write(own_folder, {"paging.toml": SHARE})
    assert [m["name"] for m in user.json("stat", "-e", "@paging:u", "true")["metrics"]] == [
        "share:u"
    ]
    listed = {row["name"]: row for row in user.json("list", "@")["events"]}
    assert (listed["@paging"]["metrics"], listed["@os"]["metrics"]) == ("share", "cpus-utilised")
    (explained,) = user.json("explain", "@paging")["metrics"]
    assert explained["formula"] == "100 * major-faults:uk / page-faults:uk"
    machines.write(own_folder, {"paging.toml": SHARE.replace("100 *", "100 **")})
    assert "paging.toml: metrics.share.formula: " in user.refused("start", "cs")


@needs.machine
def test_a_standing_measurement_follows_the_sites_file(make_daemon):
    daemon = make_daemon(
        'measurements.paging = { events = "@paging", record = "10ms" }', start=False
    )
    machines.write(daemon.folder / "sets", {"paging.toml": SHARE})
    daemon.start()
    client = daemon.client()
    assert list(values(client.read("system/paging"))) == ["share:uk"]
    row = eventually(lambda: next(iter(client.history("system/paging")), None))
    assert list(values(row)) == ["share:uk"]
    machines.write(daemon.folder / "sets", {"paging.toml": f'events = "cs"\n{SHARE}'})
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "cs:uk" in client.read("system/paging").events)
    machines.write(daemon.folder / "sets", {"paging.toml": "event = 1"})
    check = daemon.refused(
        "--check", "--config", daemon.config, program=[sys.executable, "-m", "pmcd"]
    )
    assert "paging.toml: event: unknown key" in check


@needs.machine
def test_reading_imports_no_parser(shared_daemon):
    shared_daemon.client().start("x=page-faults / seconds", name="light").stop()
    code = "import sys, pmcctl.cli.main as m; m.main(['read', 'light']); print(*sys.modules)"
    printed = set(shared_daemon.python(code).split())
    assert "x:uk" in printed
    assert not printed & {"simpleeval", "tomllib", "ast", "pmcd.metrics.files", "pmcd.events"}


@needs.machine
def test_parquet_keeps_metrics_out_of_the_counts(shared_daemon, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    client = shared_daemon.client()
    with client.start("x=2 + 0 * cs", name="kept", record=0.01):
        eventually(lambda: list(client.history("kept")))
    shared_daemon.run("history", "kept", "--total", "--format=parquet", "-o", tmp_path / "p")
    count, metric = parquet.read_table(tmp_path / "p").to_pylist()
    assert (count["event"], count["scaled"]) == ("cs:uk", None)
    assert (metric["event"], metric["value"], metric["scaled"]) == ("metric=x:uk", None, 2)


@needs.root
def test_exact_and_multiplexed_ratios_against_the_simulator(make_rig):
    rig = make_rig()

    def ratio(top, bottom):
        return rig.machine.rate(top, 0) / rig.machine.rate(bottom, 0)

    tally = rig.count([CYCLES, INSTRUCTIONS])
    tally.wait(0.01)
    (ipc,) = tally.read().metrics
    assert (ipc.value, ipc.state) == (pytest.approx(ratio(INSTRUCTIONS, CYCLES)), "exact")
    tally.measurement.stop()

    span = steady_span(rig.root.start("@branch:u @cache:u @tlb:u"), 0.5)
    found = {metric.name: metric for metric in span.metrics}
    for name, place in (("branch", 0), ("l1", 2), ("l2", 4)):
        metric, truth = (
            found[f"{name}-miss-ratio:u"],
            100 * ratio(*PORTABLE[place : place + 2][::-1]),
        )
        assert metric.state == "estimated"
        assert abs(metric.value - truth) <= metric.error + 0.1 * truth


@needs.root
def test_what_is_hidden_what_is_left_out_and_what_a_restart_keeps(make_rig):
    rig = make_rig(uncore=True)
    alice, specs = rig.client_of(ALICE), ["@power", "@topdown:u", "instructions:u", "x=cs / r1a8:u"]
    before = rig.root.start(specs, name="all").about
    assert {f.name for f in before.formulas} >= {"package-power", "retiring:u", "ipc:u", "x"}
    seen = alice.read("root/all")
    assert set(values(seen)) == {"backend-bound:u", "ipc:u"}
    assert [seen.about.names[place] for place in seen.about.formulas[-1].inputs] == [
        "instructions:u",
        "cycles:u",
    ]
    with pytest.raises(Denied, match="only root may count energy"):
        alice.start("@power")
    with pytest.raises(Unavailable, match="whole package"):
        rig.root.start("@power", pid=rig.process.pid)
    rig.restart()
    after = rig.client().read("all")
    assert after.running
    assert json.dumps(after.about.fields["metrics"]) == json.dumps(before.fields["metrics"])
    assert after.about.names == before.names
