"""pmcctl's completion for bash, zsh and fish."""

from __future__ import annotations

import re
from shlex import quote

from .interface import Argument, Command

_BASH = """\
_pmcctl() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} last=${{COMP_WORDS[COMP_CWORD-1]}} at=1 words= files=
    [[ $word == = ]] && word=
    [[ $last == = ]] && last=${{COMP_WORDS[COMP_CWORD-2]}}
    if [[ ${{COMP_WORDS[1]}} == --socket ]]; then
        at=3
        [[ ${{COMP_WORDS[2]}} == = ]] && at=4
    fi
    if ((COMP_CWORD < at)); then
        files=1
    elif ((COMP_CWORD == at)); then
        words={names}
    else
        case "${{COMP_WORDS[at]}} $last" in
{cases}
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
    [[ -z $files ]] || compopt -o default
}}
complete -F _pmcctl pmcctl
"""

_ZSH = """\
#compdef pmcctl
local context state state_descr line
local -A opt_args
local -a names=(
{names}
)
_arguments '--socket=:PATH:_files' '1: :{{_describe command names}}' '*:: :->rest' && return
case $words[1] in
{cases}
esac
"""


def bash(commands: list[Command]) -> str:
    cases = []
    for command in commands:
        for option in (option for option in command.options if option.value):
            pattern = " | ".join(quote(f"{command.name} {flag}") for flag in option.flags)
            reply = "files=1" if option.is_file else f"words={quote(' '.join(option.choices))}"
            cases.append(f"{pattern}) {reply} ;;")
        flags = " ".join(flag for option in command.options for flag in option.flags)
        other = f"words={quote(' '.join(command.words))}"
        if command.runs_a_command:
            other = 'words=$(compgen -c -- "$word") files=1'
        cases.append(f"{command.name}\\ *) [[ $word == -* ]] && words={quote(flags)} || {other} ;;")
    names = quote(" ".join(command.name for command in commands))
    return _BASH.format(names=names, cases="\n".join(" " * 8 + case for case in cases))


def zsh(commands: list[Command]) -> str:
    cases = []
    for command in commands:
        specs = [_zsh_option(flag, option) for option in command.options for flag in option.flags]
        specs += [f"1: :({' '.join(command.words)})"] * bool(command.words)
        specs.append("*:: :_normal" if command.runs_a_command else "*: : ")
        arguments = " \\\n    ".join(map(quote, specs))
        cases.append(f"{command.name}) _arguments -S {arguments} ;;")
    names = "\n".join(quote(f"{command.name}:{command.summary}") for command in commands)
    return _ZSH.format(names=names, cases="\n".join(cases))


def _zsh_option(flag: str, option: Argument) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[][:\\]", r"\\\g<0>", text)

    if not option.value:
        return f"*{flag}[{escaped(option.help)}]"
    joint = "=" if flag.startswith("--") else "+"
    choices = f"({' '.join(option.choices)})" if option.choices else " "
    action = "_files" if option.is_file else choices
    return f"*{flag}{joint}[{escaped(option.help)}]:{escaped(option.value)}:{action}"


def fish(commands: list[Command]) -> str:
    lines = ["-f"]
    first = f"-n 'not __fish_seen_subcommand_from {' '.join(c.name for c in commands)}'"
    for command in commands:
        lines.append(f"{first} -a {command.name} -d {quote(command.summary)}")
        within = f"-n '__fish_seen_subcommand_from {command.name}'"
        for option in command.options:
            words = [f"-l {f[2:]}" if f[1] == "-" else f"-s {f[1:]}" for f in option.flags]
            words += ["-r -F" if option.is_file else "-x"] * bool(option.value)
            words += [f"-a {quote(' '.join(option.choices))}"] * bool(option.choices)
            lines.append(f"{within} {' '.join(words)} -d {quote(option.help)}")
        if command.words:
            lines.append(f"{within} -a {quote(' '.join(command.words))}")
        if command.runs_a_command:
            lines.append(f"{within} -F -a '(__fish_complete_command)'")
    return "".join(f"complete -c pmcctl {line}\n" for line in lines)
