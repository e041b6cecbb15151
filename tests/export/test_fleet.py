"""A real Prometheus, with the files of deploy/."""

import json
import re
import signal
import subprocess
import urllib.error
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.export.support import fetch
from tests.sim.events import CYCLES, INSTRUCTIONS, PORTABLE, specs
from tests.support import needs
from tests.support.daemon import eventually

HERE = Path(__file__).parent
DEPLOY = HERE.parent.parent / "deploy"

pytestmark = [needs.tool("prometheus"), needs.tool("promtool")]


class Prometheus:
    """It has the shipped configuration and rules, with shorter times."""

    def __init__(self, folder, exporters):
        targets = json.dumps(["{}:{}".format(*exporter.address) for exporter in exporters])
        for file in (DEPLOY / "prometheus").iterdir():
            text = file.read_text().replace('["127.0.0.1:9753"]', targets)
            text = text.replace(": 15s", ": 500ms").replace("offset 1m", "offset 2s")
            (folder / file.name).write_text(text)
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command += ["--scrape.discovery-reload-interval=100ms"]  # or it waits 5 s more
        with open(log := folder / "log", "w") as file:
            listen = "--web.listen-address=127.0.0.1:0"
            self.process = subprocess.Popen([*command, listen], cwd=folder, stderr=file)
        pattern = r"Listening on.* address=(127.0.0.1:\d+)"
        self._address = eventually(lambda: re.search(pattern, log.read_text()))[1]

    def close(self):
        self.process.kill()
        self.process.wait()

    def get(self, path, **fields):
        with fetch(f"http://{self._address}/api/v1/{path}?{urlencode(fields)}") as reply:
            return json.load(reply)["data"]

    def query(self, query):
        try:
            return [float(row["value"][1]) for row in self.get("query", query=query)["result"]]
        except urllib.error.HTTPError as error:
            with error:
                assert error.code == 503, (query, error.read())  # it is still starting
            return []


def promtool(*words, input=None):
    result = subprocess.run(["promtool", *words], input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_passes_the_configuration_and_the_rules():
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")
    promtool("test", "rules", HERE / "rules.yml")


def panels():
    """Each panel's queries, and whether it is marked as needing a PMU."""
    for panel in json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            yield re.sub(r"\$\w+", ".+", target["expr"]), "Needs a PMU" in panel["description"]


@needs.machine
@needs.breakpoints
def test_three_daemons_add_up_also_across_restarts(
    make_daemon, make_exporter, words, worker, cleanup, tmp_path
):
    daemons = [make_daemon() for _ in range(3)]
    for word, daemon in enumerate(daemons):
        daemon.client().start([words.spec(word), "page-faults"], name="web")
    exporters = [make_exporter(daemon, "--everything") for daemon in daemons]
    prometheus = cleanup.enter_context(closing(Prometheus(tmp_path, exporters)))
    writes = 'pmc_events_total{event=~"mem:.*"}'

    eventually(lambda: prometheus.query(writes) == [0, 0, 0])
    worker.do("write 0 1000", "write 1 200", "write 2 30")
    eventually(lambda: prometheus.query(f"sum({writes})") == [1230])
    for query, needs_pmu in panels():
        eventually(lambda: prometheus.query(query) or needs_pmu)  # noqa: B023

    daemons[0].stop()
    daemons[1].stop(signal.SIGKILL)
    eventually(lambda: sorted(prometheus.query("pmc_up")) == [0, 0, 1])
    assert prometheus.query(writes) == [30]
    daemons[0].start()
    daemons[1].start()
    worker.do("rounds 3 4")
    eventually(lambda: prometheus.query(f"sum({writes})") == [1242])
    assert prometheus.query('sum(resets({__name__="pmc_events_total"}[1h]))') == [0]
    assert prometheus.query(f"sum({writes} - min_over_time({writes}[1h]))") == [1242]


def test_a_machine_with_a_pmu_fills_every_panel(make_rig, make_exporter, cleanup, tmp_path):
    rig = make_rig("intel-sapphirerapids", uncore=True)
    events = [CYCLES, INSTRUCTIONS, *PORTABLE[:2]]
    uncore = ["uncore_imc/cas_count_read/", "power/energy-pkg/"]
    with rig.machine.still():
        rig.root.start([*specs(events), "cpu-clock", *uncore], name="web")
        public, whole = make_exporter(rig), make_exporter(rig, "--everything", "--per", "cpu")
        eventually(lambda: public.scrape().value("pmc_measurement_seconds_total"))  # it has ticked
        rig.machine.add(CYCLES, 4321, 1)
        eventually(lambda: public.scrape().value("pmc_events_total", event="cycles:u") == 4321)
    assert public.scrape().labels("event") == {*specs(events), "cpu-clock"}
    promtool("check", "metrics", input=whole.scrape().text)

    prometheus = cleanup.enter_context(closing(Prometheus(tmp_path, [whole])))
    for query, _ in panels():
        eventually(lambda: prometheus.query(query))  # noqa: B023
    for rule in (rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]):
        assert not rule.get("lastError"), rule
        eventually(lambda: rule["type"] == "alerting" or prometheus.query(rule["name"]))  # noqa: B023
    instructions, cycles = (
        sum(rig.machine.rate(event, cpu) for cpu in rig.machine.cpus)
        for event in (INSTRUCTIONS, CYCLES)
    )
    truth = [pytest.approx(instructions / cycles, rel=0.01)]
    eventually(lambda: prometheus.query("pmc:instructions_per_cycle:ratio1m") == truth)
