"""The optional configuration file."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pmcd import access, site
from pmcd.access import Policy, Quotas, Rights
from pmcd.errors import Error, UsageError
from pmcd.events.catalogue import Catalogue
from pmcd.events.eventjson import JsonNames
from pmcd.events.machine import Machine
from pmcd.events.spec import parse_specs
from pmcd.history.model import DAY, Retention
from pmcd.linux.cpulist import parse_cpus
from pmcd.metrics.model import EventSet, pack_set
from pmcd.metrics.selection import Selector
from pmcd.metrics.setting import Setting
from pmcd.protocol.requests import check_interval, check_name
from pmcd.tomlfile import Section, read_toml

# Software events only, so that it takes no hardware counter.
BASELINE = {
    "events": ["context-switches cpu-migrations page-faults:u page-faults:k major-faults"],
    "record": 10.0,
    "keep": 30 * DAY,
}


@dataclass(frozen=True, slots=True)
class Config:
    path: Path | None = None
    policy: Policy = field(default_factory=Policy)
    event_json: Path | None = None
    aliases: dict[str, str | EventSet] = field(default_factory=dict)  # and the site's @sets
    retention: Retention = field(default_factory=Retention)
    standing: dict[str, dict[str, Any]] = field(default_factory=dict)  # start requests, by name
    warnings: list[str] = field(default_factory=list)  # of events that this machine lacks


def load(path: Path | None, machine: Machine, *, baseline: bool, strict: bool) -> Config:
    """Unless `strict`, an unknown event is left out with a warning, since it may be another CPU's
    and the daemon must come up on this one."""
    sets, warnings = [], []
    try:
        sets = site.site_sets(path)
    except Error as error:
        if strict:
            raise
        warnings.append(f"the site's sets are left out: {error}")
    try:
        top = read_toml(path) if path else Section({})
        event_json = site.event_json(top, path)
        try:
            if event_json and (omission := JsonNames(machine, event_json).omission()):
                warnings.append(f"events.json: {omission}")
        except Error as error:
            if strict:
                raise Error(f"events.json: {error}") from None
            warnings.append(f"the event JSON is left out: {error}")
            event_json = None
        names: dict[str, str | EventSet] = {f"@{found.name}": found for found in sets}
        names |= site.aliases(top)
        policy, retention, standing = _policy(top), _retention(top), _standing(top, baseline)
        config = Config(path, policy, event_json, names, retention, standing, warnings)
        top.finish()
        if path:
            _check_events(config, machine, strict=strict)
        return config
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _policy(top: Section) -> Policy:
    columns = {}
    with top.section("access") as cells, top.section("quotas") as quotas:
        for column, default in access.DEFAULT_RIGHTS.items():
            with cells.section(column) as section, quotas.section(column) as limits:
                counts = {
                    quota.name: limits.count(quota.name, getattr(default.quotas, quota.name))
                    for quota in fields(Quotas)
                }
                columns[column] = replace(_rights(section, default), quotas=Quotas(**counts))
        if not columns["root"].admitted:
            raise cells.error("root.admitted", "root is always admitted")
        return Policy(cells.take("group_name", str, "pmc").strip(), columns)


def _rights(section: Section, default: Rights) -> Rights:
    return Rights(
        events=section.choices("events", access.EVENT_CLASSES, default.events),
        machine=section.choice("machine", access.MACHINE, default.machine),
        scopes=section.choices("scopes", access.SCOPES, default.scopes),
        others=section.choice("others", access.OTHERS, default.others),
        reserve=section.duration("reserve", default.reserve),
        quotas=default.quotas,
        admitted=section.take("admitted", bool, default.admitted),
    )


def _retention(top: Section) -> Retention:
    default = Retention()
    with top.section("retention") as section:
        return Retention(
            full_age=section.duration("full", default.full_age),
            second_age=section.duration("seconds", default.second_age),
            minute_age=section.duration("minutes", default.minute_age),
            hour_age=section.duration("hours", default.hour_age),
            total_bytes=section.size("size", default.total_bytes),
            user_bytes=section.size("size_per_user", default.user_bytes),
            free_bytes=section.size("leave_free", default.free_bytes),
        )


def _standing(top: Section, baseline: bool) -> dict[str, dict[str, Any]]:
    standing = {}
    with top.section("measurements") as declared:
        for name in dict.fromkeys([*["baseline"] * baseline, *declared]):
            with declared.section(name) as section:
                request = _request(section, BASELINE if name == "baseline" else {})
                try:
                    request["name"] = check_name(name)
                except UsageError as error:
                    raise declared.error(name, str(error)) from None
                if section.take("enabled", bool, True):
                    standing[request["name"]] = request
    return standing


def _request(section: Section, default: dict[str, Any]) -> dict[str, Any]:
    request: dict[str, Any] = {
        "events": section.words("events") or default.get("events"),
        "cpus": list(section.parsed("cpus", parse_cpus, parse_cpus(""))),
        "cgroup": section.take("cgroup", str, ""),
        "record": section.duration("record", default.get("record", 0)),
        "keep": section.duration("keep", default.get("keep", 0)),
        "private": section.take("private", bool, False),
        "exact": section.take("exact", bool, False),
        "patient": True,
    }
    if not request["events"]:
        raise section.error("events", 'is missing; write it like ["page-faults", "cycles:u"]')
    if request["cpus"] and request["cgroup"]:
        raise section.error("cgroup", "cannot be given with cpus")
    try:
        check_interval(request["record"] or 1)
    except UsageError as error:
        raise section.error("record", str(error)) from None
    return {key: value for key, value in request.items() if value}


def _check_events(config: Config, machine: Machine, *, strict: bool) -> None:
    catalogue = Catalogue(machine, json_dir=config.event_json, aliases=config.aliases)
    selector = Selector(Setting(catalogue, None, tracepoints=True))

    def known(key: str, spec: str) -> bool:
        try:
            events = [event for bundle in selector.select([spec])[0] for event in bundle]
        except Error as error:
            if strict:
                raise Error(f"{key}: {error}") from None
            config.warnings.append(f"{key}: {error}")
            return False
        config.warnings.extend(f"{key}: {e.name}: {e.unavailable}" for e in events if e.unavailable)
        return True

    for name in config.aliases:
        if not name.startswith("@"):
            known(f"aliases.{name}", name)
    for name, request in config.standing.items():
        key = f"measurements.{name}.events"
        try:
            groups = parse_specs(request["events"])
        except Error as error:
            raise Error(f"{key}: {error}") from None
        specs = [(braced, ",".join(spec.text for spec in group)) for braced, group in groups]
        texts = [f"{{{text}}}" if braced else text for braced, text in specs]
        request["events"] = [text for text in texts if known(key, text)]
        # When a set's file changes, so must the request, or a reload would leave it as it was.
        used = {spec.body.lower() for _, group in groups for spec in group}
        if own := [pack_set(found) for found in catalogue.sets if f"@{found.name}" in used]:
            request["site_sets"] = zlib.crc32(repr(own).encode())
