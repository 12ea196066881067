"""The library's messages name Python's arguments. Here they get the names that the user has.

An argument is known by the words around it, and never within quotes or a name that was typed.
"""

import ast
import json
import re
import shlex
from collections.abc import Collection
from typing import Any

from loader.cli.flags import spelled
from loader.errors import LoaderError

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_LITERAL = rf"{_QUOTED}|\{{(?:{_QUOTED}): \w+\}}|True|False|None|DIR|\d+"
# These speak of arguments in plain words. Each has its form for flags, and that for a config.
_PHRASES = {
    "loader.Tokens(dtype, length)": (
        "--dtype and --length for token files",
        "a table of dtype and length for token files",
    ),
    "as in Tokens(dtype, length)": ("as --dtype and --length", "as a table of dtype and length"),
    "or False to keep": ("or --no-skipinitialspace to keep", "or false to keep"),
    "a function as format": ("a function as --format", None),
    "so compression and encoding do": ("so --compression and --encoding do", None),
    "filters and partitioning need": ("--filter and --partitioning need", None),
    "the dtype or header_bytes is": ("--dtype or --header-bytes is", None),
}
# A name such as max_nesting is no English word, so any of these before it marks the argument.
_LEADS = ("over", "than", "raise", "repeats", "in", "and", "or", "ignore", "but")
_END = r"(?=[,;.]?(?:\s|$)|\))"


class Wording:
    def __init__(self, flags: Collection[str], keys: Collection[str], typed: list[str]) -> None:
        """`flags` are the arguments that flags set, and `keys` those that a config sets."""
        self._flags = flags
        names = "|".join([*flags, *keys])
        coined = "|".join(name for name in (*flags, *keys) if "_" in name)
        leads = "|".join(rf"(?<=\b{word} )" for word in _LEADS)
        phrases = "|".join(map(re.escape, _PHRASES))
        theirs = "|".join(re.escape(name) for name in sorted(typed, key=len, reverse=True))
        self._pattern = re.compile(
            rf"(?<![^\s(])(?:(?:{theirs})(?=[,:]\s|$)|b?(?:{_QUOTED})"
            rf"|(?P<phrase>{phrases})"
            rf"|(?P<set>{names})=(?:(?:, such as )?(?P<value>{_LITERAL}))?{_END}"
            rf"|^(?P<subject>{names})(?:\[(?P<item>{_QUOTED})\])?(?= (?:must|needs|takes) )"
            rf"|(?P<coined>(?:{leads}|(?<=\())(?:{coined}){_END}|(?:{coined})(?= \(\d)))"
        )

    def __call__(self, message: str) -> str:
        return self._pattern.sub(self._reworded, message)

    def of_error(self, error: BaseException) -> str:
        if isinstance(error, LoaderError):
            return str(LoaderError(self(error.cause), error.shard, error.position))
        if isinstance(error, OSError):
            return f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return self(str(error.args[0] if isinstance(error, KeyError) and error.args else error))

    def _reworded(self, found: re.Match[str]) -> str:
        if found["phrase"]:
            for_flags, for_keys = _PHRASES[found["phrase"]]
            return for_flags if "format" in self._flags else for_keys or found[0]
        name = found["set"] or found["subject"] or found["coined"]
        if name not in self._flags:
            return _as_key(name, found["value"]) if found["set"] else found[0]
        if found["item"]:
            return f"{spelled(name)} for {found['item']}"
        return _as_flag(name, found["value"])


def _value(text: str) -> Any:
    if text.startswith("{"):
        column, _, kind = text[1:-1].rpartition(": ")
        return {ast.literal_eval(column): kind}
    return text if text == "DIR" else ast.literal_eval(text)


def _as_flag(name: str, text: str | None) -> str:
    flag = spelled(name)
    if text in (None, "True", "False"):
        return f"--no-{flag[2:]}" if text == "False" else flag
    value = _value(str(text))
    if isinstance(value, dict):
        value = "=".join(*value.items())
    text = "none" if value is None else str(value)
    # A bare comma or dot would be lost among those of the sentence.
    return f"{flag} {repr(text) if text in (',', '.') else shlex.quote(text)}"


def _as_key(name: str, text: str | None) -> str:
    if text is None:
        return f"the key {name}"
    value = _value(text)
    toml = json.dumps(
        False if value is None else value, ensure_ascii=False, separators=(",", " = ")
    )
    return f"{name} = {toml}"
