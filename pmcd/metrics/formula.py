"""A formula's text becomes a program. simpleeval walks it, with operators that write postfix."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce

from simpleeval import InvalidExpression, SimpleEval

from pmcd.errors import UsageError
from pmcd.events.spec import quote
from pmcd.metrics.model import MAX_TOKENS, WIDTH, Definition, check_name, check_spec, definition_of
from pmcd.metrics.program import SECONDS, Terms

MAX_TEXT = 2048
MAX_DEPTH = 16

# Event names hold hyphens and colons, so each word is replaced by a variable before parsing.
_WORD = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?(?![\w.]))
      | (?P<syntax>[-+*/(),] | (?:min|max)(?=\s*\())
      | (?P<name>[a-z_](?:[\w.:=-]*\w)?)
      | (?P<quoted>'[^']*' | "[^"]*")
      | \S""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_FORM = (
    "use numbers, events, seconds, + - * /, min(a, b), max(a, b) and brackets, and put an event "
    "that has a slash in quotes"
)


def parse(text: str, names: Mapping[str, Terms]) -> Terms:
    """`names`, in lower case, stand for formulas."""
    if len(text) > MAX_TEXT:
        raise UsageError(f"the formula is longer than {MAX_TEXT} characters")
    words: list[str] = []
    variables: dict[str, Terms] = {}
    depth = 0
    for match in _WORD.finditer(" ".join(text.split())):
        if match["syntax"]:
            words.append(match[0].lower())
            depth += (match[0] == "(") - (match[0] == ")")
        else:
            words.append(f"v{len(words)}")
            variables[words[-1]] = _operand(match, names)
        if depth > MAX_DEPTH:
            raise UsageError(f"the formula's brackets are more than {MAX_DEPTH} deep")
        if len(words) > MAX_TOKENS:
            raise UsageError(f"the formula has more than {MAX_TOKENS} parts")
    try:
        terms: Terms = _evaluator(variables).eval(" ".join(words))
    except (InvalidExpression, SyntaxError, RecursionError):
        raise UsageError(f"{quote(text)} is not a formula; {_FORM}") from None
    return terms


def define(name: str, terms: Terms, unit: str = "", *, optional: bool = False) -> Definition:
    if not any(isinstance(term, tuple) for term in terms):
        raise UsageError("the formula names no event")
    return definition_of(check_name(name), terms, unit)._replace(optional=optional)


def _operand(match: re.Match[str], names: Mapping[str, Terms]) -> Terms:
    word = match[0]
    if match["number"]:
        if not math.isfinite(float(word)):
            raise UsageError(f"{quote(word)} is too large")
        return (float(word),)
    if match["quoted"]:
        return ((check_spec(word[1:-1].strip()),),)
    if not match["name"]:
        raise UsageError(f"{quote(match.string[match.start() :])} cannot be read; {_FORM}")
    if word.lower() in (SECONDS, WIDTH):
        return (word.lower(),)
    if "=" in word.partition(":")[0]:  # a term, of an event that lacks its quotes
        raise UsageError(f"{quote(word)} is not an event; {_FORM}")
    return names.get(word.lower()) or ((check_spec(word),),)


def _apply(operator: str, *operands: Terms) -> Terms:
    if len(operands) < 2:
        raise UsageError(f"{operator} takes two or more values")
    terms = reduce(lambda left, right: (*left, *right, operator), operands)
    if len(terms) > MAX_TOKENS:
        raise UsageError(f"the formula has more than {MAX_TOKENS} parts, with those of its names")
    return terms


def _evaluator(variables: Mapping[str, Terms]) -> SimpleEval:
    binary = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
    operators: dict[type, Callable[..., Terms]] = {
        **{node: partial(_apply, sign) for node, sign in binary.items()},
        ast.USub: partial(_apply, "-", (0.0,)),
        ast.UAdd: lambda terms: terms,
    }
    functions = {name: partial(_apply, name) for name in ("min", "max")}
    evaluator = SimpleEval(operators, functions, variables)
    allowed = (ast.Expr, ast.Name, ast.UnaryOp, ast.BinOp, ast.Call)
    evaluator.nodes = {node: evaluator.nodes[node] for node in allowed}
    return evaluator
