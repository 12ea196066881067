"""`.json`: one array, read an element at a time, or else JSON Lines of objects."""

import codecs
import json
import re
from typing import Any

from loader.errors import FormatError
from loader.formats.lines import JsonLinesParser
from loader.formats.parser import LONG_RECORD, FormatOptions

_SPACE = re.compile(r"[ \t\r\n]*")
_decode = json.JSONDecoder().raw_decode
# An error this near the end of the text may only mean that a token is not whole yet.
_LONGEST_TOKEN = 12


def _first_byte(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8).lstrip()[:1]


class JsonParser(JsonLinesParser):
    """In an array, a record ends just after its value, before the comma."""

    objects_only = True

    def __init__(self, shard: str, path: str, options: FormatOptions) -> None:
        super().__init__(shard, path, options)
        self._is_array: bool | None = None

    @property
    def needs_head(self) -> bool:
        return self._is_array is None

    def can_split(self, head: bytes) -> bool:
        return super().can_split(head) and _first_byte(head) not in b"["

    def jump(self, offset: int, number: int) -> None:
        super().jump(offset, number)
        self._is_closed = False

    def invalid(self, cause: str, offset: int, number: int) -> FormatError:
        expected = "one array" if self._is_array else "one array, or one JSON object on each line"
        return self.error(f"expected {expected}: {cause}", offset, number)

    def parse(self, data: bytes, final: bool) -> int:
        if self._is_array is None and self.offset == 0:
            is_blank = codecs.BOM_UTF8.startswith(data) or not _first_byte(data)
            if is_blank and not final and len(data) <= self.options.max_record_bytes:
                return 0
            if _first_byte(data) == b"[":
                self._is_array, self.unit = True, "element"
        if not self._is_array:
            self._is_array = False
            return super().parse(data, final)
        try:
            (text, decoded), failure = codecs.utf_8_decode(data, "strict", final), None
        except UnicodeDecodeError as error:
            text, decoded, failure = data[: error.start].decode(), len(data), error
        size, rest = len(data), data[decoded:]
        del data  # or a long element would be held as bytes, as text and as a value
        self.hold(b"")
        at, used = self._elements(text, final and not failure)
        if failure:
            raise self.not_utf8(failure, self.offset + failure.start, self.number + 1)
        if size - used > self.options.max_record_bytes:
            raise self.error(self.too_long(size - used), self.offset + used, self.number + 1)
        text = text[at:]
        self.hold(text.encode(), rest)
        self.offset += used
        return 0

    def _elements(self, text: str, final: bool) -> tuple[int, int]:
        """Return the characters and the bytes used."""
        records, ends, numbers = self.out
        at = used = 0
        while not self._is_closed:
            try:
                end, record = self._next_element(text, at, final)
            except json.JSONDecodeError as error:
                is_open = error.pos >= len(text) - _LONGEST_TOKEN or "Unterminated" in error.msg
                if is_open and not final:
                    return at, used
                cause = (
                    error.msg.removesuffix(" at")
                    + "; the file ends here, so it may be cut" * is_open
                )
                offset = self.offset + used + _size(text, at, error.pos)
                raise self.invalid(cause, offset, self.number + 1) from None
            except RecursionError:
                raise self.too_deep(self.offset + used, self.number + 1) from None
            except ValueError as error:
                raise self.invalid(str(error), self.offset + used, self.number + 1) from None
            size = _size(text, at, end)
            if not self._is_closed:
                if size > self.options.max_record_bytes:
                    raise self.error(self.too_long(size), self.offset + used, self.number + 1)
                place = self.offset + used, self.number + 1
                brackets = text.count("[", at, end) + text.count("{", at, end)
                self.check_nesting(record, brackets, *place)
                records.append(self.selected(record, *place) if self.options.columns else record)
                self.number += 1
                ends.append(self.offset + used + size)
                numbers.append(self.number)
            at, used = end, used + size
        if text[at:].strip(" \t\r\n"):
            cause = "more follows it; for an array on each line, pass format='jsonl'"
            raise self.invalid(cause, self.offset + used, self.number + 1)
        return len(text), used + len(text) - at

    def _next_element(self, text: str, at: int, final: bool) -> tuple[int, Any]:
        at = _skip(text, at) if self.number else _skip(text, text.index("[") + 1)
        if text[at : at + 1] == "]":
            self._is_closed = True
            return at + 1, None
        if self.number:
            if text[at : at + 1] != ",":
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
            at = _skip(text, at + 1)
        record, end = _decode(text, at)
        if text[end - 1].isdigit() and text[end : end + 1] not in (",", "]", *" \t\r\n"):
            raise json.JSONDecodeError("Expecting ',' or ']'", text, end)  # the number may go on
        return end, record


def _size(text: str, start: int, stop: int) -> int:
    """In bytes, with no copy of a long text."""
    if text.isascii():
        return stop - start
    if stop - start <= LONG_RECORD:
        return len(text[start:stop].encode())
    middle = (start + stop) // 2
    return _size(text, start, middle) + _size(text, middle, stop)


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
