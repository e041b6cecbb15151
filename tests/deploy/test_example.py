"""The example configuration and docs/configuration.md stay true to pmcd/config.py."""

import re
import tomllib
from dataclasses import replace

import pytest

from deploy.installer import layout
from pmcd import config
from pmcd.events.machine import Machine
from pmcd.tomlfile import Section

PARAGRAPHS = layout.EXAMPLE.read_text().split("\n\n")
MANUAL = (layout.CHECKOUT / "docs/configuration.md").read_text()


def uncommented(paragraphs):
    return re.sub(r"(?m)^#(?!#)", "", "\n".join(paragraphs))


@pytest.fixture
def load(tmp_path):
    (tmp_path / "events.json").write_text('[{"EventName": "some.event", "EventCode": "0x11"}]')

    def load(text):
        path = tmp_path / "pmcd.toml"
        path.write_text(text.replace("/usr/local/share/pmu-events/arch", str(tmp_path)))
        return replace(config.load(path, Machine.here(), baseline=True, strict=True), path=None)

    return load


def test_as_installed_it_sets_nothing():
    assert tomllib.loads(layout.EXAMPLE.read_text()) == {}


def test_the_defaults_that_it_shows_are_the_defaults(load):
    assert load(uncommented(p for p in PARAGRAPHS if "## An example" not in p)) == load("")


def test_its_examples_and_the_manuals_are_valid(load):
    assert load(uncommented(PARAGRAPHS)).standing.keys() == {"baseline", "ipc"}
    for example in re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL):
        load(example)


def test_every_key_is_described(load, monkeypatch):
    keys, take = set(), Section.take
    monkeypatch.setattr(Section, "take", lambda s, key, *a: keys.add(key) or take(s, key, *a))
    load("")
    for key in keys:
        assert re.search(rf"\b{key}( =|[.\]])", layout.EXAMPLE.read_text()), key
        assert re.search(rf"[`.\[]{key}[`.\]]", MANUAL), key
