"""The manual pages and completions, as man and the shells themselves read them."""

import os
import shlex
import subprocess

import pytest

from deploy.installer import layout
from deploy.installer.generate import generate
from deploy.installer.interface import pmcctl_commands
from tests.support import needs

# zsh completes only in its line editor, so this types a line and a tab at one.
ZSH = r"""
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "fpath=(${1:h} \$fpath); autoload compinit; compinit -D -u"
zpty -w shell 'compadd() { local -a m; builtin compadd -O m "$@"; print -l "" "GOT "$^m; }'
zpty -w shell 'finish() { zle complete-word; print "\nTHE""END" }; zle -N finish; bindkey ^I finish'
zpty -w -n shell "$2"$'\t'
zpty -r shell output '*THEEND*'
print -l -- ${${(M)${(f)output//$'\r'}:#GOT *}#GOT }
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    generate(folder)
    return {name: folder / path for name, path in layout.GENERATED.items()}


def output(*words):
    environment = os.environ | {"LC_ALL": "C.UTF-8", "TERM": "dumb"}
    result = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def page(path):
    return output("groff", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=200n", path)


def bash(script, line):
    words = line.split(" ")
    setup = f"COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}"
    program = f'. {script}; compopt() {{ :; }}; {setup}; _pmcctl; echo "${{COMPREPLY[@]}}"'
    return output("bash", "-c", program).split()


def zsh(script, line):
    return output("zsh", "-fc", ZSH, "zsh", script, line).split()


def fish(script, line):
    # fish completes only for a command that exists.
    program = f"function pmcctl; end; source {script}; complete -C {shlex.quote(line)}"
    return [row.split("\t")[0] for row in output("fish", "-N", "-c", program).splitlines()]


@needs.tool("groff")
def test_the_page_of_pmcctl_has_every_command_option_and_example(made):
    text = page(made["pmcctl(1)"])
    for command in pmcctl_commands():
        assert f"pmcctl {command.name} " in text
        assert all(", ".join(option.flags) in text for option in command.options)
        assert all(line in text for line in (command.parser.epilog or "").splitlines())


@needs.tool("groff")
def test_the_other_pages(made):
    assert "pmc-daemon [-h] [--socket PATH]" in page(made["pmc-daemon(8)"])
    text = page(made["pmcd.toml(5)"])
    assert all(line in text for line in layout.EXAMPLE.read_text().splitlines())


@pytest.mark.parametrize(
    "shell", [pytest.param(shell, marks=needs.tool(shell.__name__)) for shell in (bash, zsh, fish)]
)
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pmcctl sta", {"start", "stat", "status"}),
        ("pmcctl --socket /x hist", {"history"}),
        ("pmcctl start page-faults --rec", {"--record"}),
        ("pmcctl history --format ", {"table", "csv", "json", "parquet"}),
        ("pmcctl read --per c", {"cpu", "core"}),
        ("pmcctl export p", {"prometheus"}),
    ],
)
def test_completion(made, shell, line, expected):
    assert set(shell(made[shell.__name__], line)) == expected
