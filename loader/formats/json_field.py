"""Walking through a JSON object to the array under one of its keys, and from there to its end.

The other values are never held, so only their quotes and brackets are checked.
"""

import codecs
import json
import re

_TEXT = rb'(?:[^"\\]++|\\.)*+'
_rest_of_string = re.compile(_TEXT, re.DOTALL).match
_key = re.compile(rb'\s*+("%b")\s*+:\s*+(?=.)' % _TEXT, re.DOTALL).match
_space = re.compile(rb"\s*+").match
_up_to_a_bracket = re.compile(rb'(?:[^"\[\]{}]++|"%b")*+' % _TEXT, re.DOTALL).match
_up_to_a_comma = re.compile(rb'[^"\[\]{},]*+').match
_LONGEST_KEY, _KEYS_SHOWN = 64 << 10, 20


class Misfit(Exception):
    """The object is not as expected at byte `at` of the data. The file may still be sound."""

    def __init__(self, cause: str, at: int, *, is_damage: bool = False) -> None:
        super().__init__(cause)
        self.at, self.is_damage = at, is_damage


class FieldFinder:
    """With `is_found`, it begins just after the array."""

    def __init__(self, field: str, *, is_found: bool) -> None:
        self._field, self.is_found = field, is_found
        self._depth = int(is_found)
        self._is_in_string = self._expects_key = self._has_ended = False
        self._keys: list[str] = []

    def walk(self, data: bytes, final: bool) -> int:
        """Return the bytes used. It stops before the array's bracket, and sets `is_found`."""
        at, was_found = 0, self.is_found
        while at < len(data) and (end := self._step(data, at)) > at:
            at = end
            if self.is_found != was_found:
                return at
        if final and not self._has_ended:
            cause = "the file ends before the object does, so it may be cut"
            raise Misfit(cause, len(data), is_damage=True)
        return at

    def _step(self, data: bytes, at: int) -> int:
        if self._is_in_string:
            at = _end(_rest_of_string(data, at))
            self._is_in_string = data[at : at + 1] != b'"'
            return at + (not self._is_in_string)
        if not self._depth:
            return self._outside(data, at)
        if self._expects_key:
            return self._member(data, at)
        at = _end((_up_to_a_bracket if self._depth > 1 else _up_to_a_comma)(data, at))
        if not (mark := data[at : at + 1]):
            return at
        self._is_in_string, self._expects_key = mark == b'"', mark == b","
        self._depth += (mark in b"[{") - (mark in b"]}")
        self._has_ended = not self._depth
        if self._has_ended and not self.is_found:
            keys = ", ".join(map(repr, self._keys)) or "none"
            raise Misfit(f"it has no such key; its keys include {keys}", at)
        return at + 1

    def _outside(self, data: bytes, at: int) -> int:
        if (end := _end(_space(data, at))) > at:
            return end
        if self._has_ended:
            raise Misfit("more follows the object", at)
        if codecs.BOM_UTF8.startswith(start := data[at : at + 3]):
            return at + 3 if len(start) == 3 else at
        if not start.startswith(b"{"):
            raise Misfit("the file does not begin with '{'; for an array, leave out field=", at)
        self._depth, self._expects_key = 1, True
        return at + 1

    def _member(self, data: bytes, at: int) -> int:
        if (end := _end(_space(data, at))) > at:
            return end
        if data[at : at + 1] == b"}":
            self._expects_key = False
            return self._step(data, at)
        if not (found := _key(data, at)):
            if data[at : at + 1] == b'"' and len(data) - at <= _LONGEST_KEY:
                return at
            raise Misfit("expecting a key and ':'", at, is_damage=True)
        try:
            key = json.loads(found[1].decode())
        except ValueError:
            raise Misfit("a key is not a valid UTF-8 string", at, is_damage=True) from None
        self._expects_key, at = False, found.end()
        if key != self._field:
            self._keys = [*self._keys, key][:_KEYS_SHOWN]
        elif self.is_found:
            raise Misfit("it has that key twice", found.start())
        elif data[at : at + 1] != b"[":
            raise Misfit("the value under that key is not an array", at)
        else:
            self.is_found = True
        return at


def _end(match: re.Match[bytes] | None) -> int:
    assert match  # These patterns match the empty string too.
    return match.end()
