"""Compiles a formula in perf's syntax, as the vendors' metrics have it.

What is known before counting is worked out here, so a branch not taken costs no counter.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Protocol

from pmcd.errors import Unavailable
from pmcd.events.spec import quote
from pmcd.metrics.program import Terms

MAX_TOKENS = 32_768  # with the metrics that it refers to; Intel's largest has 9,000

_WORD = re.compile(r"#?(?:\\.|[\w.:@?]|(?<=\de)-(?=\d))+", re.ASCII)
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e-?\d+)?", re.ASCII)
_QUESTIONS = ("has_event", "source_count", "strcmp_cpuid_str")
_FUNCTIONS = {"min": "min", "max": "max", "d_ratio": "ratio"}
_SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Lt: "<", ast.Gt: ">"},
    **{ast.Mod: "%", ast.BitOr: "|", ast.BitAnd: "&", ast.BitXor: "^"},
}
_ON_NUMBERS: dict[str, Callable[[float, float], float]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"<": operator.lt, ">": operator.gt, "min": min, "max": max},
    "ratio": lambda a, b: a / b if b else 0,
}
_ONLY_ON_NUMBERS: dict[str, Callable[[float, float], float]] = {
    "%": lambda a, b: math.fmod(int(a), int(b)),
    "|": lambda a, b: bool(a) or bool(b),
    "&": lambda a, b: bool(a) and bool(b),
    "^": lambda a, b: int(a) ^ int(b),
}


class Names(Protocol):
    """What a formula's words mean. They come without their backslashes."""

    def operand(self, word: str) -> Terms:
        """An event, another metric, or a #literal."""

    def answer(self, question: str, word: str) -> float:
        """One of `_QUESTIONS`, about an event or a CPU."""


def compile_formula(text: str, names: Names) -> Terms:
    """Raises Unavailable with the reason, if it cannot be worked out."""
    words: list[str] = []

    def hide(match: re.Match[str]) -> str:
        """Python's parser knows the syntax, but not the names."""
        if match[0] in ("if", "else", *_FUNCTIONS, *_QUESTIONS):
            return match[0]
        words.append(match[0].replace("\\", ""))
        return f" v{len(words) - 1} "

    try:
        tree = ast.parse(" ".join(_WORD.sub(hide, text).split()), mode="eval")
        return _Compiler(words, names).terms(tree.body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unavailable(f"its formula {quote(text)} is not understood") from None


def apply(sign: str, left: Terms, right: Terms) -> Terms:
    a, b = _number(left), _number(right)
    if a is not None and b is not None:
        try:
            return (float((_ON_NUMBERS | _ONLY_ON_NUMBERS)[sign](a, b)),)
        except ArithmeticError:
            raise Unavailable("its formula divides by zero on this machine") from None
    if sign in _ONLY_ON_NUMBERS:
        raise Unavailable(f"its formula applies {sign} to counts, which pmcd does not do")
    return left if sign in ("*", "/") and b == 1 else _bounded((*left, *right, sign))


class _Compiler:
    def __init__(self, words: list[str], names: Names) -> None:
        self._words = words
        self._names = names

    def terms(self, node: ast.expr) -> Terms:
        match node:
            case ast.Name():
                word = self._word(node)
                return (float(word),) if _NUMBER.fullmatch(word) else self._names.operand(word)
            case ast.UnaryOp(ast.USub(), operand):
                return apply("-", (0.0,), self.terms(operand))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _SIGNS
            ):
                return apply(_SIGNS[type(sign)], self.terms(left), self.terms(right))
            case ast.Call(ast.Name(name), [left, right], []) if name in _FUNCTIONS:
                return apply(_FUNCTIONS[name], self.terms(left), self.terms(right))
            case ast.Call(ast.Name(name), [ast.Name() as subject], []) if name in _QUESTIONS:
                return (float(self._names.answer(name, self._word(subject))),)
            case ast.IfExp(test, body, otherwise):
                condition = self.terms(test)
                if (known := _number(condition)) is not None:
                    return self.terms(body if known else otherwise)
                return _bounded((*self.terms(body), *condition, *self.terms(otherwise), "if"))
        raise SyntaxError

    def _word(self, node: ast.Name) -> str:
        return self._words[int(node.id.removeprefix("v"))]


def _number(terms: Terms) -> float | None:
    return terms[0] if len(terms) == 1 and isinstance(terms[0], float) else None


def _bounded(terms: Terms) -> Terms:
    if len(terms) > MAX_TOKENS:
        raise Unavailable(f"its formula has more than {MAX_TOKENS:,} parts")
    return terms
