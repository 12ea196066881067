"""What a `.json` file holds, as its beginning and its first object tell."""

import codecs
import re
from typing import Any, Literal, TypeAlias

# "objects" follow one another, and each may take many lines.
Shape: TypeAlias = Literal["array", "lines", "objects"]

_start = re.compile(rb"(?:%b)?+\s*+(\S)" % codecs.BOM_UTF8).match
_next_mark = re.compile(rb"\S").search
_NAMES_FOR_ROWS = ("data", "rows", "records", "examples", "instances", "samples", "train")
_MANY_ROWS = 1000
_TAIL_BYTES = 256  # of a line, which may be too long to copy


def shape_of(head: bytes) -> Shape | None:
    """Return None if more bytes must tell. JSON Lines with a damaged first line stay lines."""
    if codecs.BOM_UTF8.startswith(head) or not (start := _start(head)):
        return None
    if start[1] != b"{":
        return "array" if start[1] == b"[" else "lines"
    if not (ends := [at for mark in b"\r\n" if (at := head.find(mark, start.end())) >= 0]):
        return None
    end = min(ends)
    last = head[max(0, end - _TAIL_BYTES) : end].rstrip()[-1:]
    if last in (b"}", b"{", b"["):
        return "lines" if last == b"}" else "objects"
    if not (following := _next_mark(head, end)):
        return None
    return "objects" if following[0] in b'"},]' else "lines"


def key_of_rows(record: dict[str, Any]) -> str | None:
    """Return a key under which a file's sole object seems to hold the real records."""
    for key, value in record.items():
        is_list_of_objects = type(value) is list and value and type(value[0]) is dict
        if is_list_of_objects and (key in _NAMES_FOR_ROWS or len(value) >= _MANY_ROWS):
            return key
    return None
