"""Selections without a daemon, and readings made by hand."""

from pmcctl.metrics import Formula
from pmcctl.metrics.own import split_words
from pmcctl.snapshot import About, Snapshot
from pmcd.access import Caller, Policy
from pmcd.events.catalogue import Catalogue
from pmcd.metrics.selection import Selector
from pmcd.metrics.setting import Setting
from pmcd.protocol.table import Sum, Table


def selector(machine, column="root", scope="machine", sets=()):
    caller = Caller(1000, 1000, 1, "someone", column, Policy())
    setting = Setting(Catalogue(machine), scope, tracepoints=column == "root")
    return Selector(setting, sets, lambda event: caller.widest(event, kernel_mode=True))


def select(machine, *words, **options):
    """The events, and the formulas by name."""
    specs, asked = split_words(words)
    bundles, metrics = selector(machine, **options).select(specs, None, asked)
    return [e for bundle in bundles for e in bundle], {m["name"]: Formula(m) for m in metrics}


def names(events):
    return [event.name for event in events]


def exact(value):
    return Sum(value, value, 1e9, 0.0, 0.0, 0.0, 0.0)


def estimated(value, error, raw=0):
    return Sum(value, raw, 5e8, 5e8, 0.0, 0.0, float(error) ** 2)


def gapped(value, lost):
    return Sum(value, value, 1e9 - lost, 0.0, float(lost), 0.0, 0.0)


def about(*formulas, events="ab", cpus=()):
    """Its events are single letters, and its metrics are m0, m1 and so on."""
    metrics = []
    for metric in split_words([f"m{n}={text}" for n, text in enumerate(formulas)])[1]:
        places = [events.index(spec) for spec in metric.inputs]
        program = [places[t] if isinstance(t, int) else t for t in metric.program]
        metrics.append({"name": metric.name, "unit": "", "program": program})
    plain = {"unit": "", "scale": 1, "level": False, "reason": None}
    return About(
        {"id": 1, "name": "n", "owner": "o", "scope": {"kind": "machine"}, "cpus": list(cpus)}
        | {"attached": False, "fresh": True, "metrics": metrics}
        | {"events": [{"event": name, "spec": name} | plain for name in events]}
    )


def reading(formula, *sums, per_cpu=(), seconds=2):
    cpus = range(len(per_cpu) // len(sums))
    table = Table(10**18, seconds * 10**9, sums, per_cpu)
    return Snapshot(about(formula, events="abcd"[: len(sums)], cpus=cpus), table.pack())
