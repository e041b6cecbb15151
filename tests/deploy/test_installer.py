"""The parts of the installer that need no systemd. The rest is tested in the arm64 guest."""

import argparse
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from deploy.installer import layout, prerequisites, release
from deploy.installer.files import Files, content_of
from deploy.installer.install import parse_extras
from deploy.installer.system import Failure
from pmcd import main, site
from pmcd.perf.heirlooms import MAX_STORED
from pmcd.protocol.frames import SYSTEM_SOCKET
from tests.support import needs
from tests.support.users import ALICE

PYTHON = prerequisites.Python("/usr/bin/python3.11", [3, 11, 2], True, True, True, "cc")


def test_the_installer_and_the_units_agree_with_the_daemon():
    assert (site.SYSTEM_CONFIG, main.SYSTEM_STATE) == (layout.CONFIG, layout.STATE)
    assert str(layout.SOCKET_PATH) == SYSTEM_SOCKET
    assert f"ListenStream={SYSTEM_SOCKET}\n" in unit(layout.SOCKET).read_text()
    sizes = re.findall(r"(?:StoreMax|FDSTORE)=(\d+)", unit(layout.SERVICE).read_text())
    assert sizes == [str(MAX_STORED)] * 2


def unit(name):
    return layout.COPIES[layout.UNITS / name]


def test_changes_are_announced_and_can_be_taken_back(tmp_path, capsys):
    same, changed, removed, added = (tmp_path / name for name in ("a", "b", "c", "new/d"))
    same.write_bytes(b"1")
    changed.symlink_to("nowhere")
    removed.write_bytes(b"3")
    wanted = {same: b"1", changed: Path("elsewhere"), removed: None, added: b"4"}
    before = list(map(content_of, wanted))
    files = Files()
    for path, content in wanted.items():
        files.put(path, content)
    assert list(map(content_of, wanted)) == list(wanted.values())
    assert capsys.readouterr().out == f"updated {changed}\nremoved {removed}\nadded {added}\n"
    files.undo()
    assert list(map(content_of, wanted)) == before


def test_a_release_is_named_by_all_that_goes_into_it():
    files = release.sources(layout.CHECKOUT)
    assert Path("pmcd/native/loop.h") in files and not [p for p in files if p.suffix == ".so"]
    recipes = [
        (files, PYTHON, "all"),
        (files, PYTHON, ""),
        (files, replace(PYTHON, version=[3, 12, 0]), "all"),
        (files | {Path("pmcd/main.py"): b""}, PYTHON, "all"),
    ]
    assert len({release.folder_for(*recipe) for recipe in recipes * 2}) == len(recipes)


def test_a_failed_build_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "RELEASES", tmp_path / "releases")
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\nmkdir -p "$4"; echo no space left >&2; exit 1\n')
    python.chmod(0o755)
    with pytest.raises(Failure, match="no space left"):
        release.get(replace(PYTHON, path=str(python)), "")
    assert not list(layout.RELEASES.iterdir())


def test_extras():
    assert [parse_extras(text) for text in ("none", "", "Top, plot")] == ["", "", "plot,top"]
    with pytest.raises(argparse.ArgumentTypeError, match="'tpo' is not"):
        parse_extras("tpo")


@needs.root
def test_a_python_that_will_not_do_is_refused_with_the_reason(monkeypatch):
    for command in ("/no/such/python", "true"):
        with pytest.raises(Failure, match="not a Python 3 that every user can run"):
            prerequisites.find_python(command)
    if shutil.which("/usr/bin/python3.11"):
        monkeypatch.setenv("CC", "no-such-compiler")
        with pytest.raises(Failure, match=r"compiler, no-such-compiler; run `sudo .* gcc`"):
            prerequisites.find_python("/usr/bin/python3.11")


@needs.root
@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_without_root_it_says_so(command):
    words = ALICE.command(layout.CHECKOUT / "deploy" / command)
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 1 and "it needs root; run `sudo " in result.stderr
