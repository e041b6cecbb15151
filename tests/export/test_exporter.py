"""The exporter against real daemons."""

import gzip
import os
import signal
import socket
import urllib.error

import pytest

from pmcctl import Denied, NotFound, UsageError
from pmcctl.cli.export.server import MOST_CONNECTIONS
from pmcd.protocol.frames import SYSTEM_SOCKET
from tests.export.support import fetch
from tests.support import needs
from tests.support.daemon import Commands, eventually
from tests.support.users import ALICE, MEMBER

pytestmark = needs.machine


@needs.root
@needs.breakpoints
def test_only_what_is_public_is_served_unless_told(daemon, client, words, worker, make_exporter):
    client.start(["page-faults:u", "page-faults:u", words.spec()], name="open")
    client.start("page-faults:u", name="secret", private=True)
    client.start("page-faults:u", name="chosen", cpus=needs.CPUS[:1])
    client.start("page-faults:u", name="task", pid=worker.pid)
    client.start("page-faults:u", name="over").stop()
    client.start("page-faults:u")

    exporter = make_exporter(daemon)
    assert exporter.address[0] == "127.0.0.1"
    page = exporter.scrape()
    assert (page.labels("measurement"), page.labels("event")) == ({"open"}, {"page-faults:u"})
    assert not page.labels("cpu")
    # Scrapes between two ticks see the same.
    eventually(lambda: exporter.scrape().text == exporter.scrape().text)

    fresh = make_exporter(daemon, "--per", "cpu").scrape()
    assert (fresh.labels("measurement"), fresh.labels("event")) == ({"open"}, {"page-faults:u"})
    parts = fresh.find("pmc_cpu_events_total")
    assert sum(part.value for part in parts) == fresh.value("pmc_events_total")
    assert fresh.labels("run") != page.labels("run")

    named = make_exporter(daemon, "0/open", "--fresh", "secret", "absent").scrape()
    assert named.labels("measurement") == {"open"}
    up = {s.labels["name"]: s.value for s in named.find("pmc_named_measurement_up")}
    assert up == {"0/open": 1, "secret": 0, "absent": 0}

    worker.do("write 0 1234")
    page = make_exporter(daemon, "--everything").scrape()
    assert page.labels("measurement") == {"open", "secret", "chosen", "task"}
    assert page.value("pmc_events_total", event=words.spec()) == 1234

    page = make_exporter(daemon, "--everything", user=MEMBER).scrape()
    assert (page.labels("measurement"), page.labels("event")) == (
        {"open", "chosen"},
        {"page-faults:u"},
    )
    assert "group pmc" in daemon.refused("export", "prometheus", "--per", "cpu", user=ALICE)


def test_the_public_field_takes_rights_away_for_one_request(daemon, client):
    secret = client.start("page-faults:u", name="secret", private=True)
    shared = client.start("page-faults:u", name="open")
    status = client.request("status", public=True)
    assert status["caller"]["column"] == "anyone"
    assert [(m["name"], m["own"]) for m in status["measurements"]] == [("open", False)]
    for which in ({"id": secret.about.id}, {"name": "secret"}, {"name": f"{secret.about.owner}/x"}):
        with pytest.raises(NotFound, match=r"^(?!.*yours are)"):
            client.request("read", public=True, **which)
    about = client.request("read", id=shared.about.id, public=True, describe=True)["about"]
    assert (about["fresh"], about["cpus"]) == (False, [])
    with pytest.raises(UsageError):
        client.request("start", events=["page-faults:u"], public=True)
    assert secret.read().about.fresh

    daemon.configure("access.anyone.admitted = false")
    daemon.process.send_signal(signal.SIGHUP)
    with pytest.raises(Denied):
        eventually(lambda: not client.request("status", public=True))
    assert "nothing is public" in daemon.refused("export", "prometheus", "--listen", "0")


def test_a_dead_or_hung_daemon_is_down_and_a_reused_name_is_new(daemon, client, make_exporter):
    client.start("cpu-clock", name="web")
    exporter = make_exporter(daemon, "--fresh")
    first = exporter.scrape()
    seconds = first.value("pmc_measurement_seconds_total")
    assert 0 < first.value("pmc_event_seconds_total") < 10_000 * seconds  # not nanoseconds

    daemon.process.send_signal(signal.SIGSTOP)
    assert [(s.name, s.value) for s in exporter.scrape().samples] == [("pmc_up", 0)]
    daemon.stop(signal.SIGKILL)
    assert [(s.name, s.value) for s in exporter.scrape().samples] == [("pmc_up", 0)]
    daemon.start()
    page = exporter.scrape()
    assert page.labels("run") == first.labels("run")
    assert page.value("pmc_event_seconds_total") >= first.value("pmc_event_seconds_total")
    assert page.value("pmc_event_state", state="partial") == 1
    assert page.value("pmc_event_time_seconds_total", how="lost") > 0
    assert page.value("pmc_event_coverage_ratio") < 1

    daemon.client().stop("web")
    assert not exporter.scrape().labels("measurement")
    daemon.client().start("cpu-clock", name="web")
    assert exporter.scrape().labels("run").isdisjoint(first.labels("run"))


@pytest.mark.skipif(os.path.exists(SYSTEM_SOCKET), reason="a system daemon is installed")
def test_it_starts_no_private_daemon(tmp_path, make_exporter):
    commands = Commands({"PMC_SOCKET": None, "XDG_STATE_HOME": str(tmp_path)})
    assert make_exporter(commands).scrape().value("pmc_up") == 0
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []


def test_http(daemon, make_exporter, cleanup):
    exporter = make_exporter(daemon)
    for index in range(MOST_CONNECTIONS + 20):
        silent = cleanup.enter_context(socket.create_connection(exporter.address))
        silent.sendall(b"GET /metr" * (index % 2))
    with fetch(exporter.url, **{"Accept-Encoding": "gzip"}) as reply:
        assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        assert b"pmc_up 1" in gzip.decompress(reply.read())
    with pytest.raises(urllib.error.HTTPError, match="404") as missing:
        fetch(exporter.url + "x")
    missing.value.close()
    taken = "{}:{}".format(*exporter.address)
    assert "--listen" in daemon.refused("export", "prometheus", "--listen", taken)
    exporter.close()  # with the silent ones still connected
    daemon.refused("export", "prometheus", "--listen", "127.0.0.1:99999", status=2)


def test_users_text_stays_text(daemon, client, make_worker, make_exporter, tmp_path, words):
    odd = tmp_path / 'a"} 1\nb\\'
    odd.symlink_to(words.command()[0])
    worker = make_worker(prefix=["sh", "-c", 'shift; exec "$0" "$@"', str(odd)])
    client.start("page-faults:u", name="wéb=1", pid=worker.pid)
    (info,) = make_exporter(daemon, "--everything").scrape().find("pmc_measurement_info")
    assert info.labels["measurement"] == "wéb=1"
    assert info.labels["target"] == rf'{worker.pid} a"}} 1\nb\\'  # as the kernel shows it


@needs.root
def test_an_ordinary_users_measurements_are_served_only_by_name(daemon, make_exporter):
    for name, user in (("roots", None), ("members", MEMBER), ("alices", ALICE)):
        daemon.run("start", "page-faults:u", "--name", name, user=user)

    def served(*words, **options):
        return make_exporter(daemon, *words, **options).scrape().labels("measurement")

    assert served() == served("--everything") == {"roots", "members"}
    assert served(f"{ALICE.uid}/alices") == {"alices"}
    assert served(user=ALICE) == {"roots", "members", "alices"}
