"""Formats with a record on each line: text and JSON Lines."""

import codecs
import json
import re
from abc import abstractmethod
from itertools import accumulate
from typing import Any, ClassVar

import msgspec

from loader.errors import FormatError
from loader.formats.parser import Boundary, Parser

_CONTAINERS = frozenset((dict, list))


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
        """Line `i` spans `offsets[i]` to `offsets[i + 1]`. Return the count of lines used."""

    def jump(self, offset: int, number: int) -> None:
        super().jump(offset, number)
        self._is_in_a_skipped_line = False

    def parse(self, data: bytes, final: bool) -> int:
        if self._is_in_a_skipped_line:
            if not (ending := self.boundary(data, 0)):
                return len(data) - data.endswith(b"\r")
            self._is_in_a_skipped_line, self.again = False, True
            return ending.at
        lines = data.splitlines(keepends=True)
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
            error = self.error(self.too_long(sizes[whole]), offsets[used], self.number)
            if used < whole:  # within a quoted field, whose end cannot be found
                raise error
            self.damaged(error)
            self._is_in_a_skipped_line = self.again = True
        return offsets[used] - self.offset

    def not_utf8(self, error: UnicodeDecodeError, offset: int, number: int) -> FormatError:
        if encoding := self.options.encoding:
            return self.error(f"not {encoding} text", offset, number)
        found = error.object[error.start : error.end]
        advice = "for another encoding, such as 'cp1252' or 'utf-16', pass encoding="
        return self.error(f"not UTF-8 text: {error.reason}, {found!r}; {advice}", offset, number)


class TextParser(LineParser):
    extensions = ("txt", "text")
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
    extensions: ClassVar[tuple[str, ...]] = ("jsonl", "ndjson", "jsonlines")
    objects_only = False

    def parse_lines(self, lines: list[bytes], offsets: list[int], final: bool) -> int:
        records, ends, numbers = self.out
        decode, too_short_to_nest = msgspec.json.decode, 2 * self.options.max_nesting
        needs_object = self.objects_only or self.options.columns
        for index, line in enumerate(lines):
            number = self.number + index + 1
            try:
                try:
                    record = decode(line)
                except (ValueError, msgspec.DecodeError, RecursionError):
                    if not line.strip():
                        continue
                    record = self._as_python_reads_it(line, offsets[index], number)
                if len(line) > too_short_to_nest and (
                    type(record) is not dict
                    or not _CONTAINERS.isdisjoint(map(type, record.values()))
                ):
                    self.check_nesting(record, line, offsets[index], number)
                if needs_object:
                    record = self.selected(record, offsets[index], number)
            except FormatError as error:
                self.damaged(error)
                continue
            records.append(record)
            ends.append(offsets[index + 1])
            numbers.append(number)
        return len(lines)

    def check_nesting(self, record: Any, text: bytes, offset: int, number: int) -> None:
        if text.count(b"[") + text.count(b"{") <= self.options.max_nesting:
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
        """Python also writes NaN, Infinity and lone surrogates, which strict JSON forbids."""
        try:
            return json.loads(line.decode().rstrip("\r\n"))
        except UnicodeDecodeError as error:
            raise self.not_utf8(error, offset, number) from None
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            if number == 1 and line.startswith(b"["):
                cause += "; if the file is one array, pass format='json'"
            elif not line.endswith((b"\n", b"\r")):
                cause += "; the file ends here, so it may be cut"
        except RecursionError:
            raise self.too_deep(offset, number) from None
        except ValueError as error:
            cause = str(error)
        raise self.invalid(cause, offset, number)

    def invalid(self, cause: str, offset: int, number: int) -> FormatError:
        return self.error(f"invalid JSON: {cause}", offset, number)
