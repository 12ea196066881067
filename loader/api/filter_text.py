"""Filters as plain text, such as `lang == en and year >= 2020`, for flags and configs."""

import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from typing import Any, TypeAlias

_Condition: TypeAlias = tuple[str, str, Any]

_WORD = r"""'[^']*'|"[^"]*"|[^\s'"=!<>,()\[\]]+"""
_WORDS = rf"(?:{_WORD})(?:\s*,\s*(?:{_WORD}))*"
_CONDITION = re.compile(
    rf"""\s*(?P<field>{_WORD})
    (?: \s*(?P<comparison>[=!<>]=|[=<>])\s*(?P<value>{_WORD})
      | \s+(?P<membership>in|not\s+in)\b\s*(?P<values>{_WORDS}|\[\s*{_WORDS}\s*]|\(\s*{_WORDS}\s*\))
    )(?:\s+(?P<joint>and|or)\s|\s*\Z)""",
    re.VERBOSE,
)
_CONSTANTS = {"true": True, "false": False, "null": None}


def parse_filters(texts: Iterable[str]) -> list[list[_Condition]]:
    """Return the `filters` of `read` that keep the records for which all the texts hold."""
    choices = itertools.product(*map(_alternatives, texts))
    return [list(itertools.chain(*choice)) for choice in choices]


def _alternatives(text: str) -> list[list[_Condition]]:
    alternatives: list[list[_Condition]] = [[]]
    position = 0
    while found := _CONDITION.match(text, position):
        alternatives[-1].append(_condition(found))
        if not found["joint"]:
            return alternatives
        if found["joint"] == "or":
            alternatives.append([])
        position = found.end()
    raise ValueError(
        "filters must look like 'lang == en', 'year >= 2020 and lang in en,de' or "
        f"""'city == "New York"', not {text!r}"""
    )


def _condition(found: re.Match[str]) -> _Condition:
    field = _unquoted(found["field"])
    if found["membership"]:
        values = list(map(_value, re.findall(_WORD, found["values"])))
        return field, " ".join(found["membership"].split()), values
    comparison, value = found["comparison"], _value(found["value"])
    if value is not None:
        return field, comparison, value
    if comparison not in ("=", "==", "!="):
        raise ValueError(f"filters must compare null by == or !=, not by {comparison}")
    # A null passes no comparison, so the user can only mean membership.
    return field, "not in" if comparison == "!=" else "in", [None]


def _unquoted(word: str) -> str:
    return word[1:-1] if word[0] in "'\"" else word


def _value(word: str) -> Any:
    if word.lower() in _CONSTANTS:
        return _CONSTANTS[word.lower()]
    if re.fullmatch(r"[-+]?[0-9]+", word):
        return int(word)
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", word):
        return float(word)
    if re.match(r"\d{4}-\d\d-\d\d(T|$)", word):
        with suppress(ValueError):
            return datetime.fromisoformat(word) if "T" in word else date.fromisoformat(word)
    return _unquoted(word)
