"""`.json`: one array, read an element at a time, or else JSON Lines of objects."""

import codecs
import json
import re
from typing import Any

from loader.errors import FormatError
from loader.formats.lines import JsonLinesParser
from loader.formats.parser import LONG_RECORD

_SPACE = re.compile(r"[ \t\r\n]*")
_decode = json.JSONDecoder().raw_decode
# An error this near the end of the text may only mean that a token is not whole yet.
_LONGEST_TOKEN = 12


def _first_byte(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8).lstrip()[:1]


class JsonParser(JsonLinesParser):
    """In an array, a record ends just after its value, before the comma."""

    objects_only = True
    _is_array: bool | None = None  # until the first byte has told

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
        start, stop, rest = self.offset, self.offset + len(data), data[decoded:]
        del data  # or a long element would be held as bytes, as text and as a value
        self.hold(b"")
        used = self._elements(text, final and not failure)
        if failure:
            raise self.not_utf8(failure, start + failure.start, self.number + 1)
        if stop - self.offset > self.options.max_record_bytes:
            raise self.error(
                self.options.too_long(stop - self.offset), self.offset, self.number + 1
            )
        text = text[used:]
        self.hold(text.encode(), rest)
        return 0

    def _elements(self, text: str, final: bool) -> int:
        """Add the whole elements, move `offset` past them, and return the characters used."""
        records, ends, numbers = self.out
        at = 0
        while not self._is_closed:
            offset, number = self.offset, self.number + 1
            try:
                end, record = self._next_element(text, at)
            except json.JSONDecodeError as error:
                is_open = error.pos >= len(text) - _LONGEST_TOKEN or "Unterminated" in error.msg
                if is_open and not final:
                    return at
                cause = error.msg.removesuffix(" at")
                if is_open:
                    cause += "; the file ends here, so it may be cut"
                raise self.invalid(cause, offset + _size(text, at, error.pos), number) from None
            except RecursionError:
                raise self.too_deep(offset, number) from None
            except ValueError as error:
                raise self.invalid(str(error), offset, number) from None
            size = _size(text, at, end)
            if not self._is_closed:
                if size > self.options.max_record_bytes:
                    raise self.error(self.options.too_long(size), offset, number)
                brackets = text.count("[", at, end) + text.count("{", at, end)
                self.check_nesting(record, brackets, offset, number)
                if self.options.columns:
                    record = self.selected(record, offset, number)
                records.append(record)
                ends.append(offset + size)
                numbers.append(number)
                self.number = number
            at, self.offset = end, offset + size
        if text[at:].strip(" \t\r\n"):
            cause = "more follows it; for an array on each line, pass format='jsonl'"
            raise self.invalid(cause, self.offset, self.number + 1)
        self.offset += len(text) - at
        return len(text)

    def _next_element(self, text: str, at: int) -> tuple[int, Any]:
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
    """Return the size in bytes, with no copy of a long text."""
    if text.isascii():
        return stop - start
    if stop - start <= LONG_RECORD:
        return len(text[start:stop].encode())
    middle = (start + stop) // 2
    return _size(text, start, middle) + _size(text, middle, stop)


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
