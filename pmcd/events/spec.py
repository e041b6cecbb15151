"""The syntax of specs: text in, `Spec` out. It knows nothing of any machine."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pmcd.errors import SpecError

MAX_SPEC = 512
MAX_SPECS = 1024
MAX_TEXT = 65536

MODIFIERS = "the modifiers are u, k, c=N, i and e, as in cycles:u or instructions:uk:c=2:i"
_WATCH_FORM = "write mem:ADDR[/LEN][:rwx][:u], as in mem:0x601040/8:w:u"
_WORD = re.compile(r"[\w.*?\[\]!+-]+(=\w+)?", re.ASCII)
_NUMBER = re.compile(r"0x[0-9a-f]{1,32}|[0-9]{1,32}", re.ASCII | re.IGNORECASE)
_MODIFIER = re.compile(r"[ukie]{1,4}|[ukiec]=.*", re.ASCII | re.IGNORECASE)
_TERM = re.compile(r"[\w.:=+-]+", re.ASCII)
# Braces, separators, and specs. A slash opens a list of terms, except in a breakpoint's length.
_TOKEN = re.compile(
    r"\{|\}[^\s,{}]*|[\s,]+|mem:[^\s,{}]*|[^\s,{}/]*/[^/]*(?:/[^\s,{}]*)?|[^\s,{}/]+", re.IGNORECASE
)
_FLAGS = {"1": 1, "y": 1, "yes": 1, "0": 0, "n": 0, "no": 0}
_IN_PERF = {
    "I": "perf's :I leaves out idle time, which pmcd does not do; to invert, write :i",
    "e": "perf's :e takes the whole PMU, for which pmcd has --exclusive; for the edge flag, write "
    ":e=1, or put it beside a mask, as in :c=1:e",
}
_LETTERS = {"cmask": "c", "inv": "i", "edge": "e"}


def quote(text: str) -> str:
    """A user's text, safe to put in a message."""
    return repr(text) if len(text) <= 80 else f"{text[:77]!r}..."


def parse_number(text: str) -> int | None:
    if not _NUMBER.fullmatch(text):
        return None
    return int(text, 16 if text[:2].lower() == "0x" else 10)


def parse_flag(text: str) -> int | None:
    return _FLAGS.get(text.lower())


class Mods(NamedTuple):
    """What follows a name. None is "not given"."""

    cmask: int | None = None
    inv: int | None = None
    edge: int | None = None
    mode: str | None = None  # "u", "k" or "uk"
    doubtful: str = ""  # a bare I or e, which perf would read as something else

    def masks(self) -> dict[str, int]:
        """The given mask settings, by the name of their sysfs format field."""
        return {name: value for name in _LETTERS if (value := getattr(self, name)) is not None}

    def merged(self, other: Mods, text: str) -> Mods:
        values = []
        for name in (*_LETTERS, "mode"):
            mine, theirs = getattr(self, name), getattr(other, name)
            if mine is not None and theirs not in (None, mine):
                raise SpecError(f"{quote(text)} is given {name} {mine} and {theirs}; keep one")
            values.append(theirs if mine is None else mine)
        cmask, inv, edge, mode = values
        return Mods(cmask, inv, edge, mode, self.doubtful or other.doubtful)

    def __str__(self) -> str:
        masks = (f"{_LETTERS[name]}={value}" for name, value in self.masks().items())
        return ":".join(filter(None, (self.mode, *masks)))


class Name(NamedTuple):
    """`cycles`, `r76`, `sched:sched_switch` or `EVENT:UMASK`, in lower case."""

    head: str
    qualifiers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ":".join((self.head, *self.qualifiers))


class Terms(NamedTuple):
    """`pmu/term=value,name/`, in lower case. A bare term has the value None."""

    pmu: str
    terms: tuple[tuple[str, str | None], ...]


class Watch(NamedTuple):
    """`mem:ADDR/LEN:rwx`."""

    address: int
    length: int | None
    access: str


class Spec(NamedTuple):
    text: str
    body: str  # the text without its modifiers
    target: Name | Terms | Watch
    mods: Mods

    def plus(self, mods: Mods) -> Spec:
        """The spec with more modifiers written after it, which must not contradict its own."""
        merged = self.mods.merged(mods, self.text)
        suffix = str(mods._replace(mode=None) if self.mods.mode else mods)
        joint = ":" if suffix and not self.text.endswith("/") else ""
        return self._replace(text=self.text + joint + suffix, mods=merged)

    def check_letters(self) -> None:
        """Beside a counter mask, :I and :e are invert and edge. Alone they may be perf's."""
        terms = self.target.terms if isinstance(self.target, Terms) else ()
        if self.mods.doubtful and self.mods.cmask is None and "cmask" not in dict(terms):
            raise SpecError(_IN_PERF[self.mods.doubtful])

    def shown(self, mode: str | None) -> str:
        """The spec in its own mode, in `mode` if it has none, or with no mode at all."""
        if mode or not self.mods.mode:
            return self.plus(Mods(mode=mode)).text
        return self._replace(text=self.body, mods=Mods()).plus(self.mods._replace(mode=None)).text


def parse_specs(texts: Sequence[str]) -> list[tuple[bool, tuple[Spec, ...]]]:
    """Each spec, or each `{group}` of them, with whether it was written in braces."""
    if len(texts) > MAX_TEXT or sum(map(len, texts)) > MAX_TEXT:
        raise SpecError(f"the specs are longer than {MAX_TEXT} characters; ask for fewer")
    result: list[tuple[bool, tuple[Spec, ...]]] = []
    count = 0
    # The shell splits an unquoted `{a, b}` into two words.
    for braced, specs in _groups(" ".join(texts)):
        count += len(specs)
        if count > MAX_SPECS:
            raise SpecError(f"more than {MAX_SPECS} specs; ask for fewer")
        result.append((braced, specs))
    if texts and not result:
        raise SpecError("no event is named; write one like page-faults:u")
    return result


def _groups(text: str) -> Iterator[tuple[bool, tuple[Spec, ...]]]:
    members: list[Spec] | None = None
    for match in _TOKEN.finditer(text.replace("\ufeff", " ")):
        token = match[0]
        if token == "{":
            if members is not None:
                raise SpecError("groups cannot be nested; write one like {cycles,instructions}")
            members = []
        elif token[0] == "}":
            if not members:
                raise SpecError("'}' closes no events; write a group like {cycles,instructions}")
            if token[1:2] not in ("", ":"):
                raise SpecError(f"{quote(token[1:])} follows a group; write {{a,b}}:u or {{a,b}},c")
            shared = _parse_mods(token.split(":")[1:], token)
            yield True, tuple(member.plus(shared) for member in members)
            members = None
        elif token[0] == "," or token[0].isspace():
            continue
        elif members is None:
            yield False, (parse_spec(token),)
        elif len(members) <= MAX_SPECS:
            members.append(parse_spec(token))
    if members is not None:
        raise SpecError("a '{' is never closed; write a group like {cycles,instructions}")


def parse_spec(text: str, unit_masks: frozenset[str] = frozenset()) -> Spec:
    """One spec. `unit_masks` are parts to keep in the name though they read as modifiers."""
    if len(text) > MAX_SPEC:
        raise SpecError(f"{quote(text)} is longer than {MAX_SPEC} characters")
    if text[:4].lower() == "mem:":
        return _parse_watch(text)
    if "/" in text:
        return _parse_terms(text)
    table, double, rest = text.rpartition("::")
    head, *parts = rest.split(":")
    modifiers = [p for p in parts if _MODIFIER.fullmatch(p) and p.lower() not in unit_masks]
    qualifiers = [part for part in parts if part not in modifiers]
    words = [table, head, *qualifiers] if double else [head, *qualifiers]
    words[0] = words[0].removeprefix("@")  # a set
    if "=" in head or not all(map(_WORD.fullmatch, words)):
        raise SpecError(f"{quote(text)} is not a spec; write NAME[:MODS], as in page-faults:u")
    head = table + double + head
    name = Name(head.lower(), tuple(part.lower() for part in qualifiers))
    return Spec(text, ":".join((head, *qualifiers)), name, _parse_mods(modifiers, text))


def _parse_terms(text: str) -> Spec:
    form = "write pmu/term=value,.../MODS, as in cpu/event=0xc0,umask=0/u"
    if text.count("/") != 2:
        raise SpecError(f"{quote(text)} lacks its closing '/', or has one too many; {form}")
    pmu, inside, suffix = text.split("/")
    written = ["=".join(side.strip() for side in term.split("=")) for term in inside.split(",")]
    written = [term for term in written if term]
    if not _WORD.fullmatch(pmu) or not all(map(_TERM.fullmatch, written)):
        raise SpecError(f"{quote(text)} is not a spec; {form}")
    terms = [term.lower().partition("=") for term in written]
    target = Terms(pmu.lower(), tuple((k, value if equals else None) for k, equals, value in terms))
    body = f"{pmu}/{','.join(written)}/"
    mods = _parse_mods(suffix.removeprefix(":").split(":") if suffix else [], text)
    return Spec(body + suffix, body, target, mods)


def _parse_watch(text: str) -> Spec:
    prefix, place, *parts = text.split(":")
    body, access = f"{prefix}:{place}", "rw"
    if parts and re.fullmatch("[rwxRWX]{1,3}", parts[0]):
        body, access = f"{body}:{parts[0]}", parts.pop(0).lower()
    start, slash, size = place.partition("/")
    address, length = parse_number(start), parse_number(size)
    if address is None or address >> 64 or (slash and length is None):
        raise SpecError(f"{quote(text)} is not a breakpoint; {_WATCH_FORM}")
    return Spec(text, body, Watch(address, length, access), _parse_mods(parts, text))


def _parse_mods(parts: Sequence[str], text: str) -> Mods:
    given: dict[str, int] = {}
    for part in parts:
        letters, equals, written = part.lower().partition("=")
        value = (parse_number if letters == "c" else parse_flag)(written) if equals else 1
        if value is None or not _MODIFIER.fullmatch(part):
            raise SpecError(f"{quote(part)} in {quote(text)} is not a modifier; {MODIFIERS}")
        for letter in letters:
            if given.setdefault(letter, value) != value:
                raise SpecError(f"{quote(text)} gives '{letter}' two values; keep one")
    mode = "".join(m for m in "uk" if given.get(m))
    if not mode and ("u" in given or "k" in given):  # libpfm's `u=0`: the other mode
        mode = "".join(m for m in "uk" if m not in given)
        if not mode:
            raise SpecError(f"{quote(text)} counts in no mode; write :u, :k or :uk")
    bare = "".join(part for part in parts if "=" not in part).replace("E", "e")
    doubtful = next((letter for letter in _IN_PERF if letter in bare), "")
    return Mods(given.get("c"), given.get("i"), given.get("e"), mode or None, doubtful)
