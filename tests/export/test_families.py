"""Kinds of count that only some machines have."""

from pmcctl.cli.export.families import exposition
from pmcctl.cli.export.source import Scrape
from pmcctl.snapshot import Snapshot
from pmcd.protocol.table import Sum, Table
from tests.export.made_up import about_of, event_of
from tests.export.support import parse

STATUS = {
    "daemon": {"version": "1", "started": 0},
    **{"problem_count": 0, "no_pmu": None, "holder": None, "pmus": []},
}


def page_of(event, total):
    reading = Snapshot(about_of([event]), Table(10**18, 10**9, [total]).pack())
    return parse(exposition(Scrape(STATUS, [reading])).decode())


def exact(value):
    return Sum(value, value, 1e9, 0, 0, 0, 0)


def test_base_units():
    page = page_of(event_of("read", unit="MiB", scale=2**-14), exact(1000))
    assert page.value("pmc_event_bytes_total") == 64_000
    page = page_of(event_of("energy", unit="Joules", scale=2**-32), exact(3 << 32))
    assert page.value("pmc_event_joules_total") == 3
    page = page_of(event_of("odd", unit="flits"), exact(7))
    assert page.value("pmc_events_total", unit="flits") == 7


def test_a_level_is_a_gauge():
    page = page_of(event_of("margin", unit="C", level=True), exact(40))
    assert page.value("pmc_level", unit="C") == 40
    assert "# TYPE pmc_level gauge" in page.text and "pmc_events_total" not in page.text


def test_an_estimate_has_its_error_in_the_same_unit():
    estimate = Sum(4000, 1000, 0.25e9, 0.75e9, 0, 0, 40**2)
    page = page_of(event_of("read", unit="kB"), estimate)
    assert page.value("pmc_event_bytes_total") == 4e6
    assert page.value("pmc_event_error_bytes") == 50e3
    assert page.value("pmc_event_squared_error_total") == 40e3**2
    assert page.value("pmc_event_coverage_ratio") == 0.25
    assert page.value("pmc_event_time_seconds_total", how="estimated") == 0.75


def test_what_was_not_counted_has_only_its_state():
    refused = page_of(event_of("cycles:u", reason="no PMU"), exact(0))
    waiting = page_of(event_of("cycles:u"), Sum(0, 0, 0, 1e9, 0, 1e9, 0))
    for page in refused, waiting:
        (sample,) = [sample for sample in page.samples if "event" in sample.labels]
        assert (sample.name, sample.labels["state"]) == ("pmc_event_state", "not-counted")
