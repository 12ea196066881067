"""Formats with a record on each line: text and JSON Lines."""

import codecs
import gc
import io
import json
import re
from abc import abstractmethod
from contextlib import suppress
from itertools import accumulate, compress, count
from typing import Any

import msgspec

from loader.errors import FormatError
from loader.formats.parser import LONG_SLICE, Boundary, Parser

_decode = msgspec.json.Decoder().decode


class LineParser(Parser):
    """Lines end in LF, CRLF or CR, as in a file that Python opens as text."""

    unit = "line"
    has_boundaries = True

    @staticmethod
    def recognises(head: bytes) -> bool:
        try:
            codecs.getincrementaldecoder("utf-8")().decode(head)
        except UnicodeDecodeError:
            return False
        return b"\0" not in head

    def boundary(self, data: bytes, offset: int) -> Boundary | None:
        ending = re.search(rb"\n|\r(?=[^\n])", data)
        return ending and Boundary(ending.end(), ending.end())

    @abstractmethod
    def parse_lines(self, lines: list[bytes], offsets: list[int], final: bool) -> int:
        """Return the count of lines used. Line `i` spans `offsets[i]` to `offsets[i + 1]`."""

    def jump(self, offset: int, number: int) -> None:
        super().jump(offset, number)
        self.is_in_a_skipped_line = False

    def parse(self, data: bytes, final: bool) -> int:
        if self.is_in_a_skipped_line:
            if not (ending := self.boundary(data, 0)):
                return len(data) - data.endswith(b"\r")
            self.is_in_a_skipped_line, self.again = False, True
            return ending.at
        # `readlines` is five times as fast, but knows only LF, and would copy a huge sole line.
        is_usual = len(data) <= 2 * LONG_SLICE * self.slice_bytes and b"\r" not in data
        lines = io.BytesIO(data).readlines() if is_usual else data.splitlines(keepends=True)
        sizes = list(map(len, lines))
        limit = self.options.max_record_bytes
        whole = len(lines) - (not final and bool(data) and not data.endswith(b"\n"))
        if len(data) > limit:
            whole = next((index for index, size in enumerate(sizes) if size > limit), whole)
        offsets = list(accumulate(sizes, initial=self.offset))
        if lines and self.offset == 0:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        used = self.parse_lines(lines[:whole], offsets, final and whole == len(lines))
        self.number += used
        if whole < len(lines) and sizes[whole] > limit:
            self.number += 1
            error = self.error(self.options.too_long(sizes[whole]), offsets[used], self.number)
            if used < whole:  # within a quoted field, whose end cannot be found
                raise error
            self.damaged(error)
            self.is_in_a_skipped_line = self.again = True
        return offsets[used] - self.offset

    def not_utf8(self, error: UnicodeDecodeError, offset: int, number: int) -> FormatError:
        if encoding := self.options.encoding:
            return self.error(f"not {encoding} text", offset, number)
        found = error.object[error.start : error.end]
        advice = "for another encoding, such as 'cp1252' or 'utf-16', pass encoding="
        return self.error(f"not UTF-8 text: {error.reason}, {found!r}; {advice}", offset, number)


class TextParser(LineParser):
    has_fields = False
    slice_bytes = 128 << 10

    def parse_lines(self, lines: list[bytes], offsets: list[int], final: bool) -> int:
        records, ends, numbers = self.out
        for index, line in enumerate(lines):
            try:
                records.append({"text": line.decode().rstrip("\r\n")})
            except UnicodeDecodeError as error:
                self.damaged(self.not_utf8(error, offsets[index], self.number + index + 1))
                continue
            ends.append(offsets[index + 1])
            numbers.append(self.number + index + 1)
        return len(lines)


def _containers_in(value: Any) -> list[Any]:
    items = value.values() if type(value) is dict else value if type(value) is list else ()
    return [item for item in items if type(item) is dict or type(item) is list]


class JsonLinesParser(LineParser):
    objects_only = False

    def parse_lines(self, lines: list[bytes], offsets: list[int], final: bool) -> int:
        rest, done = iter(lines), 0
        while done < len(lines):
            values: list[Any] = []
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                values.extend(map(_decode, rest))
            self._add(values, done, lines, offsets)
            done += len(values)
            if done < len(lines) and lines[done].strip():  # it has been refused
                number = self.number + done + 1
                try:
                    value = self._as_python_reads_it(lines[done], offsets[done], number)
                except FormatError as error:
                    self.damaged(error)
                else:
                    self._add([value], done, lines, offsets)
            done += 1
        return len(lines)

    def _add(self, values: list[Any], first: int, lines: list[bytes], offsets: list[int]) -> None:
        """Check and add the values of the lines from `first` on."""
        number, kept = self.number + first + 1, 0
        needs_object = self.objects_only or self.options.columns
        # Only a value that holds containers can be too deep, and the collector tracks all those.
        doubtful = compress(count(), map(gc.is_tracked, values))
        for index in range(len(values)) if needs_object else doubtful:
            line, offset = lines[first + index], offsets[first + index]
            try:
                if len(line) > 2 * self.options.max_nesting and gc.is_tracked(values[index]):
                    brackets = line.count(b"[") + line.count(b"{")
                    self.check_nesting(values[index], brackets, offset, number + index)
                if needs_object:
                    values[index] = self.selected(values[index], offset, number + index)
            except FormatError as error:
                self._keep(values[kept:index], first + kept, offsets)
                self.damaged(error)
                kept = index + 1
        self._keep(values[kept:], first + kept, offsets)

    def _keep(self, values: list[Any], first: int, offsets: list[int]) -> None:
        records, ends, numbers = self.out
        records += values
        ends.fromlist(offsets[first + 1 : first + 1 + len(values)])
        numbers.extend(range(self.number + first + 1, self.number + first + 1 + len(values)))

    def check_nesting(self, record: Any, brackets: int, offset: int, number: int) -> None:
        if brackets <= self.options.max_nesting:
            return
        level = _containers_in([record])
        for _ in range(self.options.max_nesting):
            if not (level := [inner for each in level for inner in _containers_in(each)]):
                return
        raise self.too_deep(offset, number)

    def too_deep(self, offset: int, number: int) -> FormatError:
        limits = f"max_nesting ({self.options.max_nesting}) or Python's recursion limit"
        return self.error(f"the value is nested deeper than {limits}", offset, number)

    def selected(self, record: Any, offset: int, number: int) -> Any:
        if type(record) is not dict:
            raise self.invalid("the value is not an object", offset, number)
        columns = self.options.columns
        return {name: record[name] for name in columns if name in record} if columns else record

    def _as_python_reads_it(self, line: bytes, offset: int, number: int) -> Any:
        """Accept NaN, Infinity and lone surrogates, which Python writes and JSON forbids."""
        try:
            return json.loads(line.decode().rstrip("\r\n"))
        except UnicodeDecodeError as error:
            raise self.not_utf8(error, offset, number) from None
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            if number == 1 and line.startswith(b"["):
                cause += "; if the file is one array, pass format='json'"
            elif number == 1 and line.strip() == b"{":
                cause += "; if an object takes several lines, pass format='json'"
            elif not line.endswith((b"\n", b"\r")):
                cause += "; the file ends here, so it may be cut"
        except RecursionError:
            raise self.too_deep(offset, number) from None
        except ValueError as error:
            cause = str(error)
        raise self.invalid(cause, offset, number)

    def invalid(self, cause: str, offset: int, number: int) -> FormatError:
        return self.error(f"invalid JSON: {cause}", offset, number)
