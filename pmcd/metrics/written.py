"""A program as a formula again, with the brackets that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from pmcd.metrics.program import CONDITIONALS, OPERATORS, Token, fold

_Text = tuple[str, int]  # with how tightly it binds
_RANKS = {"if": 0, "<": 1, ">": 1, "+": 2, "-": 2, "*": 3, "/": 3}
_WHOLE = 4


def written(program: Sequence[Token], events: Sequence[str]) -> str:
    def leaf(token: Token) -> _Text:
        if isinstance(token, int):
            return f"'{events[token]}'" if "/" in events[token] else events[token], _WHOLE
        return f"{token:.15g}" if isinstance(token, float) else token, _WHOLE

    return fold(program, leaf, {op: partial(_joined, op) for op in OPERATORS + CONDITIONALS})[0]


def _joined(sign: str, *operands: _Text) -> _Text:
    if sign not in _RANKS:
        name = "d_ratio" if sign == "ratio" else sign
        return f"{name}({operands[0][0]}, {operands[1][0]})", _WHOLE
    rank = _RANKS[sign]
    texts = [text if own > rank else f"({text})" for text, own in operands]
    if sign == "if":
        return "{} if {} else {}".format(*texts), rank
    if operands[0][1] == rank and sign not in CONDITIONALS:  # arithmetic runs from the left
        texts[0] = operands[0][0]
    return f" {sign} ".join(texts), rank
