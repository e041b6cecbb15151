"""Descriptions of measurements that no daemon has."""

from pmcctl.snapshot import About


def event_of(name, **fields):
    plain = {"unit": "", "scale": 1, "level": False, "reason": None, "native": ""}
    return {"event": name, "spec": name, **plain, **fields}


def about_of(events, cpus=(), **fields):
    plain = {"id": 1, "name": "web", "owner": "root", "attached": False, "fresh": True}
    return About(
        {**plain, "scope": {"kind": "machine"}, "cpus": list(cpus), "events": events, **fields}
    )
