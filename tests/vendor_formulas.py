"""The vendors' JSON, read and worked out without pmcd's code, as a check on it."""

import json
import math
import re

# As perf's jevents.py has them, since the JSON gives them no code.
FIXED = {"inst_retired.any": 0xC0, "cpu_clk_unhalted.thread": 0x3C, "cpu_clk_unhalted.core": 0x3C}
FIXED |= {"cpu_clk_unhalted.thread_any": 0x20003C, "cpu_clk_unhalted.ref": 0x300}
SHIFTS = {"umask": 8, "edge": 18, "any": 21, "inv": 23, "cmask": 24}
_FIELDS = {"UMask": "umask", "EdgeDetect": "edge", "AnyThread": "any", "Invert": "inv"}
_FIELDS |= {"CounterMask": "cmask"}


def rows(folder, architecture=None):
    """`architecture` is the folder of the standard rows that these may refer to."""
    standard = {
        row.get("EventName", row.get("MetricName", "")).lower(): row
        for row in (rows(architecture) if architecture else ())
    }
    for path in sorted(folder.glob("*.json")):
        content = json.loads(path.read_text())
        for row in content if isinstance(content, list) else ():
            yield standard.get(row.get("ArchStdEvent", "").lower(), {}) | row


def x86_words(row):
    """config and config1."""
    if row["EventName"].lower() in FIXED:
        return FIXED[row["EventName"].lower()], 0

    def number(key):
        return int(row.get(key, "0").split(",")[0], 0)

    event, mask = number("EventCode"), number("UMask")
    config = event & 0xFF | event >> 8 << 32 | (mask & 0xFF) << 8 | mask >> 8 << 40
    for key, term in _FIELDS.items():
        config |= number(key) << SHIFTS[term] if term != "umask" else 0
    return config, number("MSRValue")


def evaluate(name, formulas, count, literals):
    """A metric before its scale, by Python's own eval. `count(word)` gives an event's, or None."""

    questions = {"has_event": lambda known: known is not None, "source_count": lambda _: 1}
    questions |= {"strcmp_cpuid_str": lambda known: known}

    def word(match):
        text = match[0].replace("\\", "")
        if text in ("if", "else", "min", "max", "d_ratio") or re.fullmatch(r"[\d.]+(e\d+)?", text):
            return text
        return text if text in questions else f"value({text!r})"

    def value(text):
        if text in literals:
            return literals[text]
        if text in formulas and text != name:
            return evaluate(text, formulas, count, literals)
        return count(text)

    functions = {"value": value, "d_ratio": lambda a, b: a / b if b else 0}
    formula = re.sub(r"#?(?:\\.|[\w.:@])+", word, formulas[name])
    try:
        return eval(formula, functions | questions)
    except ZeroDivisionError:
        return math.nan


def scale_of(row):
    return float(re.match(r"[\d.]+(e-?\d+)?", row.get("ScaleUnit", "1"))[0])
