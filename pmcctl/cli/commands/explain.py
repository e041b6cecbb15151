"""`pmcctl explain`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pmcctl import text
from pmcctl.cli.local import catalogue_for
from pmcctl.cli.options import Options, Parser, masks_of
from pmcctl.metrics.own import own_sets, split_words
from pmcd.errors import Error, Unavailable
from pmcd.events.catalogue import Catalogue
from pmcd.events.event import Event, Kind
from pmcd.events.explain import explain
from pmcd.events.machine import Machine
from pmcd.events.masks import Masks
from pmcd.metrics.matching import Bound
from pmcd.metrics.program import inputs_of
from pmcd.metrics.selection import Bundles, Selector
from pmcd.metrics.setting import Setting
from pmcd.metrics.written import written


def parser() -> Parser:
    parser = Parser(
        "explain",
        "Shows what specs mean, how they are encoded, and how they would share the counters.\n"
        "It needs no daemon.",
        "pmcctl explain l2cache-access:u --cpu amd-zen4\n"
        "pmcctl explain PM_DTLB_MISS PM_ST_MISS_L1 PM_ITLB_MISS --cpu power9",
    )
    parser.add_argument("specs", nargs="*", metavar="SPEC")
    parser.add_events()
    parser.add_other_machine()
    parser.add_masks()
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def run(options: Options) -> int:
    catalogue = catalogue_for(options)
    bundles, metrics = _select(options, catalogue)
    caveat = None
    if any(_wants_a_pmu(event) for bundle in bundles for event in bundle):
        with suppress(Error):
            known, why = _as_if_it_had_a_pmu(options, catalogue)
            (bundles, metrics), catalogue, caveat = _select(options, known), known, why
    planned = _forecast(catalogue, bundles, metrics)
    events = [
        explain(event._replace(unavailable=event.unavailable or planned["refused"].get(index, "")))
        | {"share": planned["shares"].get(index, 0.0)}
        for index, event in enumerate(event for bundle in bundles for event in bundle)
    ]
    names = [event["name"] for event in events]
    formulas = [
        {
            "name": metric["name"],
            "unit": metric["unit"],
            "formula": written(metric["program"], names) if metric["program"] else None,
            "unavailable": metric.get("reason"),
        }
        for metric in metrics
    ]
    if options.json:
        from pmcctl.cli.output.machine_readable import json_line

        result = {"cpu": catalogue.machine.model, "events": events, "plans": planned["plans"]}
        sys.stdout.write(json_line(result | {"metrics": formulas, "note": caveat}))
    else:
        blocks = [
            *map(_event_lines, events),
            *map(_plan_lines, planned["plans"] * (len(events) > 1)),
        ]
        blocks += [_metric_lines(formulas)] if formulas else []
        blocks += [iter(text.wrapped(caveat))] if caveat else []
        print("\n\n".join("\n".join(block) for block in blocks))
    sys.stdout.flush()
    for event in events:
        if event["unavailable"]:
            raise Unavailable(
                f"{event['name']}: {event['unavailable'].removeprefix(event['name'] + ': ')}"
            )
    return 0


def _select(options: Options, catalogue: Catalogue) -> tuple[Bundles, list[Bound]]:
    specs, asked = split_words(options.specs)
    selector = Selector(Setting(catalogue, None, tracepoints=True), own_sets())
    return selector.select(specs, Masks.parse(*masks_of(options)), asked)


def _wants_a_pmu(event: Event) -> bool:
    return bool(event.unavailable) and (event.kind is Kind.CORE or event.spec.startswith("@"))


def _as_if_it_had_a_pmu(options: Options, catalogue: Catalogue) -> tuple[Catalogue, str | None]:
    """A guest's CPU is known even where its PMU is hidden, and so are its encodings."""
    machine = catalogue.machine
    if not machine.native or machine.core_pmus:
        return catalogue, None
    known = catalogue_for(
        options, Machine(None, machine.model or machine.naming_pmus[0].model.name)
    )
    why = f"This machine exposes no hardware counters: {machine.no_pmu_reason()}."
    return known, f"{why} These are its CPU's encodings."


def _forecast(catalogue: Catalogue, bundles: Bundles, metrics: list[Bound]) -> dict[str, Any]:
    events = [event for bundle in bundles for event in bundle]
    if len(events) == 1 and _needs_no_plan(events[0], catalogue.machine):
        (event,), pmus = events, catalogue.machine.pmus
        alone = {"always": [event.name], "groups": [], "conflicts": []}
        plans = [
            {"pmu": encoding.pmu, "counters": pmus[encoding.pmu].model.counters} | alone
            for encoding in event.encodings
            if event.kind is Kind.CORE
        ]
        return {"shares": {0: float(not event.unavailable)}, "refused": {}, "plans": plans}
    from pmcd.engine.forecast import forecast

    return forecast(catalogue, bundles, [inputs_of(metric["program"]) for metric in metrics])


def _needs_no_plan(event: Event, machine: Machine) -> bool:
    """Most events are on their PMU by themselves, and loading the planner would take longer."""
    if event.unavailable or event.kind in (Kind.SOFTWARE, Kind.TRACEPOINT):
        return True
    accompanied = machine.naming_pmus[0].model.rules or any(e.leader for e in event.encodings)
    return event.kind is Kind.CORE and not accompanied


def _metric_lines(formulas: list[dict[str, str]]) -> Iterator[str]:
    yield "metrics"
    for metric in formulas:
        unit = f" ({metric['unit']})" * bool(metric["unit"])
        meaning = f" = {metric['formula']}" if metric["formula"] else f": {metric['unavailable']}"
        yield from text.wrapped(f"{metric['name']}{unit}{meaning}", "  ")


def _event_lines(event: dict[str, Any]) -> Iterator[str]:
    yield text.printable(event["name"])
    unit = (
        f"{event['unit']}, at {event['scale']:g} for each count"
        if event["scale"] != 1
        else event["unit"]
    )
    rows = [
        ["meaning", text.printable(event["description"])],
        ["native event", event["native"]],
        ["name from", event["origin"]],
        ["unit", text.printable(unit)],
        *(["encoding", _encoding(encoding)] for encoding in event["encodings"]),
        ["share of time", "" if event["unavailable"] else f"{event['share']:.0%}"],
        ["not available", "see below" * bool(event["unavailable"])],
    ]
    yield from (f"  {line}" for line in text.columns([row for row in rows if row[1]], "<"))


def _encoding(encoding: dict[str, Any]) -> str:
    words = [f"{encoding['pmu']}: type={encoding['type']} config={encoding['config']:#x}"]
    words += [
        f"{w}={encoding[w]:#x}" for w in ("config1", "config2", "config3", "bp_type") if encoding[w]
    ]
    words += [name for name, value in encoding.items() if name.startswith("exclude_") and value]
    words += [f"on CPUs {encoding['cpus']}"] * bool(encoding["cpus"])
    return " ".join(words)


def _plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    groups = plan["groups"]
    if not groups:
        yield f"{plan['pmu']}: all of its events fit at once, so their counts are exact"
        return
    yield f"{plan['pmu']}: {len(groups)} groups take turns on its {plan['counters']} counters"
    rows = [["always", "100%", ", ".join(plan["always"])]] * bool(plan["always"])
    rows += [
        [f"group {number}", f"{group['share']:.0%}", ", ".join(group["events"])]
        for number, group in enumerate(groups, 1)
    ]
    rows += [
        ["conflict", "", f"{' and '.join(c['events'])}: {c['reason']}"] for c in plan["conflicts"]
    ]
    yield from (f"  {line}" for line in text.columns(rows, "<><"))
