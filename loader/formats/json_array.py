"""`.json`: one array, perhaps under a key, read an element at a time; or else objects."""

import codecs
import json
import re
from typing import Any

from loader.errors import FormatError
from loader.formats.json_field import FieldFinder, Misfit
from loader.formats.json_shapes import Shape, key_of_rows, shape_of
from loader.formats.lines import JsonLinesParser
from loader.formats.parser import LONG_RECORD, FormatOptions

_SPACE = re.compile(r"[ \t\r\n]*")
_decode = json.JSONDecoder().raw_decode
# An error this near the end of the text may only mean that a token is not whole yet.
_LONGEST_TOKEN = 12
_FIELD_ADVICE = "if the records are an array under one key, pass field="


class JsonParser(JsonLinesParser):
    """In an array, a record ends just after its value, before the comma."""

    objects_only = True

    def __init__(self, shard: str, path: str, options: FormatOptions) -> None:
        super().__init__(shard, path, options)
        self._shape: Shape | None = None  # until the first bytes have told
        self._key_of_rows: str | None = None
        if options.field is not None:
            self._shape, self.unit = "array", "element"

    @property
    def needs_head(self) -> bool:
        return self._shape is None

    def can_split(self, head: bytes) -> bool:
        is_long_line = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        shape = self._shape or shape_of(head) or ("lines" if is_long_line else None)
        return super().can_split(head) and shape == "lines"

    def jump(self, offset: int, number: int) -> None:
        super().jump(offset, number)
        self._is_closed, field = False, self.options.field
        self._finder = None if field is None else FieldFinder(field, is_found=number > 0)

    def invalid(self, cause: str, offset: int, number: int) -> FormatError:
        expected = {"array": "one array", "objects": "JSON objects"}.get(
            self._shape or "", "one array, or one JSON object on each line"
        )
        return self.error(f"expected {expected}: {cause}", offset, number)

    def parse(self, data: bytes, final: bool) -> int:
        if not self._shape:
            shape = "lines" if self.offset else shape_of(data)
            if not (shape or final) and len(data) <= self.options.max_record_bytes:
                return 0
            self._shape = shape or "lines"
            self.unit = {"array": "element", "objects": "object", "lines": "line"}[self._shape]
        if self._finder and (self._is_closed or not self._finder.is_found):
            return self._around_the_array(self._finder, data, final)
        if self._shape == "lines":
            is_first, used = not self.number, super().parse(data, final)
            self._doubt_a_sole_object(is_first, final)
            return used
        try:
            (text, decoded), failure = codecs.utf_8_decode(data, "strict", final), None
        except UnicodeDecodeError as error:
            text, decoded, failure = data[: error.start].decode(), len(data), error
        start, stop, rest = self.offset, self.offset + len(data), data[decoded:]
        del data  # or a long element would be held as bytes, as text and as a value
        self.hold(b"")
        is_first, used = not self.number, self._elements(text, final and not failure)
        if self._shape == "objects":
            self._doubt_a_sole_object(is_first, final)
        if failure:
            raise self.not_utf8(failure, start + failure.start, self.number + 1)
        if stop - self.offset > self.options.max_record_bytes and not self._is_closed:
            raise self._too_long(stop - self.offset)
        text = text[used:]
        self.hold(text.encode(), rest)
        return 0

    def _around_the_array(self, finder: FieldFinder, data: bytes, final: bool) -> int:
        try:
            used = finder.walk(data, final)
        except Misfit as misfit:
            cause = f"expected one object with an array under {self.options.field!r}: {misfit}"
            error = self.error(cause, self.offset + misfit.at)
            raise (error if misfit.is_damage else error.unskippable()) from None
        self.again = finder.is_found and not self._is_closed
        return used

    def _doubt_a_sole_object(self, is_first: bool, final: bool) -> None:
        if is_first and self.out.records and not self.options.columns:
            self._key_of_rows = key_of_rows(self.out.records[0])
        if final and self.number == 1 and (key := self._key_of_rows):
            cause = (
                f"the file is one object, which is read as one record; if the records are those "
                f"under {key!r}, pass field={key!r}, and if not, name the keys in columns="
            )
            self.doubt("field", cause, 0, 1)

    def _too_long(self, size: int) -> FormatError:
        advice = f"; {_FIELD_ADVICE}" if self._shape == "objects" else ""
        return self.error(self.options.too_long(size) + advice, self.offset, self.number + 1)

    def _elements(self, text: str, final: bool) -> int:
        """Add the whole elements, move `offset` past them, and return the characters used."""
        records, ends, numbers = self.out
        at, is_array = 0, self._shape == "array"
        following = self._next_element if is_array else self._next_object
        while not self._is_closed:
            offset, number = self.offset, self.number + 1
            try:
                end, record = following(text, at)
            except json.JSONDecodeError as error:
                is_open = error.pos >= len(text) - _LONGEST_TOKEN or "Unterminated" in error.msg
                is_blank = not is_array and _skip(text, at) == len(text)
                if is_blank or (is_open and not final):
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
                    raise self._too_long(size)
                brackets = text.count("[", at, end) + text.count("{", at, end)
                self.check_nesting(record, brackets, offset, number)
                if self.options.columns or not is_array:
                    record = self.selected(record, offset, number)
                records.append(record)
                ends.append(offset + size)
                numbers.append(number)
                self.number = number
            at, self.offset = end, offset + size
        if self._finder:
            self.again = True
            return at
        if text[at:].strip(" \t\r\n"):
            cause = "more follows it; for an array on each line, pass format='jsonl'"
            raise self.invalid(cause, self.offset, self.number + 1)
        self.offset += len(text) - at
        return len(text)

    def _next_object(self, text: str, at: int) -> tuple[int, Any]:
        record, end = _decode(text, _skip(text, at) if self.number else text.index("{"))
        return end, record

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
