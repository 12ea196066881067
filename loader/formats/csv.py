"""CSV and TSV. The first rows are held back until they have settled the column types."""

import csv
import reprlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

from loader.errors import FormatError
from loader.formats import csv_ambiguity as doubts
from loader.formats import csv_types
from loader.formats.compression import split_suffix
from loader.formats.csv_long_rows import RowCutter
from loader.formats.lines import LineParser
from loader.formats.parser import LONG_RECORD, FormatOptions

SAMPLE_ROWS = 1000
_LARGEST_C_LONG = 2**31 - 1
_OPEN_QUOTE = "the file ends inside a quoted field"


class _Row(NamedTuple):
    cells: list[str]
    offset: int
    line: int
    end: int
    last_line: int


class _Column(NamedTuple):
    name: str
    place: int
    kind: str
    convert: Callable[[str], Any]


def _split(
    lines: list[str], first: int, delimiter: str, options: FormatOptions
) -> Iterator[tuple[int, int, list[str] | str]]:
    """Yield each row's lines, and its cells or fault. A faulty row loses only its first line."""
    quoting: Final = csv.QUOTE_MINIMAL if options.quotechar else csv.QUOTE_NONE
    while (start := first) < len(lines):
        rest = map(lines.__getitem__, range(start, len(lines)))
        rows = csv.reader(
            rest,
            delimiter=delimiter,
            quotechar=options.quotechar,
            quoting=quoting,
            skipinitialspace=bool(options.skipinitialspace),
            strict=True,
        )
        try:
            for cells in rows:
                yield first, start + rows.line_num, cells
                first = start + rows.line_num
        except csv.Error as error:
            is_open = str(error) == "unexpected end of data"
            yield first, start + rows.line_num, _OPEN_QUOTE if is_open else f"invalid CSV: {error}"
            first += 1


class CsvParser(LineParser):
    has_boundaries = False  # a newline may stand between quotes
    slice_bytes = 32 << 10

    def __init__(self, shard: str, path: str, options: FormatOptions) -> None:
        super().__init__(shard, path, options)
        # The module's own limit, 128 KiB, is less than many documents, and is process-wide.
        if csv.field_size_limit() < options.max_record_bytes:
            csv.field_size_limit(min(options.max_record_bytes, _LARGEST_C_LONG))
        is_tsv = split_suffix(path)[0].endswith(".tsv")
        self._delimiter = options.delimiter or ("\t" if is_tsv else None)
        self._header: list[str] = []
        self._header_row, self._width = _Row([], 0, 0, 0, 0), 0  # unnamed last columns count
        self._sample: list[_Row] = []
        self._columns: list[_Column] = []
        self._wide_rows: list[FormatError] = []  # skipped, among the first
        self._trusts_quotes = False  # until the first row of several lines has been looked at

    @property
    def needs_head(self) -> bool:
        return not self._columns

    def parse(self, data: bytes, final: bool) -> int:
        try:
            if len(data) > LONG_RECORD and (used := self._long_rows(data, final)) is not None:
                return used
            used = super().parse(data, final)
            if len(data) - used > self.options.max_record_bytes and not self.again:
                cause = self.options.too_long(len(data) - used)
                raise self.error(cause, self.offset + used, self.number + 1)
        except FormatError as error:
            if error.skippable:
                self._settle_types()
            raise
        if final and not self.again:
            if not (self._header or self.options.column_names):
                raise self.error("the file is empty: a CSV file needs a header row", 0)
            self._settle_types()
        return used

    def _long_rows(self, data: bytes, final: bool) -> int | None:
        """Return the bytes used, or None if the first row must go the usual way."""
        marks = f"{self._delimiter}{self.options.quotechar}"
        if not (self._header and self._delimiter and marks.isascii()) or self.is_in_a_skipped_line:
            return None
        skips_spaces = bool(self.options.skipinitialspace)
        cutter, at = RowCutter(self._delimiter, self.options.quotechar, skips_spaces), 0
        while at < len(data) and (found := cutter.find(data, at)):
            if (end := found[-1].end()) - at > self.options.max_record_bytes:
                break
            if not final and end == len(data) and not found[-1]["end"].endswith(b"\n"):
                return at
            try:
                cells = list(map(cutter.text, found))
            except ValueError:
                break
            feeds, returns, both = (data.count(mark, at, end) for mark in (b"\n", b"\r", b"\r\n"))
            line = self.number + 1
            self.number += feeds + returns - both + (not found[-1]["end"])
            if any(cells) or (len(cells) == 1 and found[0].start("end") > at):
                self._add(_Row(cells, self.offset + at, line, self.offset + end, self.number))
            at = end
        self.again = at > 0
        return at or None

    def abandon(self) -> None:
        super().abandon()
        self._settle_types()

    def parse_lines(self, lines: list[bytes], offsets: list[int], final: bool) -> int:
        title = max(0, (self.options.skip_rows or 0) - self.number)
        if not self._delimiter:
            header = next((line for line in lines[title:] if line.strip()), None)
            if header is None:
                return len(lines)
            text, names = header.decode(errors="replace"), self.options.column_names
            self._delimiter = (
                doubts.delimiter_for(text, len(names)) if names else doubts.sniff_delimiter(text)
            )
            if cause := names and doubts.another_delimiter(
                lines[title:], len(names), self._delimiter
            ):
                self.doubt("delimiter", cause, offsets[title], self.number + title + 1)
        texts, misread = self._decoded(lines, offsets)
        limit = self.options.max_record_bytes
        for first, stop, cells in _split(texts, title, self._delimiter, self.options):
            start, end, line = offsets[first], offsets[stop], self.number + first + 1
            if end - start > limit:
                size = offsets[bisect_right(offsets, start + limit)] - start
                raise self.error(self.options.too_long(size), start, line)
            if cells is _OPEN_QUOTE and not final:
                return first
            if misread and (errors := [misread[i] for i in range(first, stop) if i in misread]):
                self._damaged_row(errors[0])
            elif isinstance(cells, str):
                self._damaged_row(self.error(f"{cells}; {doubts.QUOTE_ADVICE}", start, line))
            elif any(cells) or len(cells) == 1:  # spreadsheets save an empty row as ",,,"
                self._add(_Row(cells, start, line, end, self.number + stop))
        return len(lines)

    def _decoded(
        self, lines: list[bytes], offsets: list[int]
    ) -> tuple[list[str], dict[int, FormatError]]:
        """Decode the lines. One that is not UTF-8 has an error, and text for its quotes' sake."""
        texts, misread = [], {}
        for index, line in enumerate(lines):
            try:
                texts.append(line.decode())
            except UnicodeDecodeError as error:
                misread[index] = self.not_utf8(error, offsets[index], self.number + index + 1)
                texts.append(line.decode(errors="replace"))
        return texts, misread

    def _damaged_row(self, error: FormatError) -> None:
        if not (self._header or self.options.column_names):
            raise error
        self.damaged(error)

    def _add(self, row: _Row) -> None:
        if not self._header:
            self._read_header(row)
            if not self.options.column_names:
                return
        if len(row.cells) != self._width:
            if "".join(row.cells).strip():
                names = "column_names" if self.options.column_names else "the header"
                cause = (
                    f"the row has {len(row.cells)} fields but {names} has {self._width}; the "
                    f"delimiter was taken to be {self._delimiter!r} (set it with delimiter=); "
                    f"{doubts.QUOTE_ADVICE if row.last_line > row.line else doubts.TITLE_ADVICE}"
                )
                if spaces := self._spaces([row]):
                    cause += f"; {spaces}"
                self.damaged(error := self.error(cause, row.offset, row.line))
                if len(row.cells) > self._width and not self._columns:
                    self._wide_rows.append(error)
                    if len(self._wide_rows) >= SAMPLE_ROWS:
                        self._refuse_a_title()
        elif self._width > len(self._header) and any(row.cells[len(self._header) :]):
            cause = f"the row has a value in a column with no name; {doubts.TITLE_ADVICE}"
            error = self.error(f"{cause}; skip_rows=0 keeps one such column", row.offset, row.line)
            if not (self._sample or self._columns):
                raise error.unskippable()
            self.damaged(error)
        elif self._columns:
            self._emit(row)
        else:
            self._sample.append(row)
            if len(self._sample) == SAMPLE_ROWS:
                self._settle_types()

    def _read_header(self, row: _Row) -> None:
        if any("\0" in cell for cell in row.cells):
            cause = "the header has NUL characters; for UTF-16, pass encoding='utf-16-le'"
            raise self.error(cause, row.offset, row.line)
        if names := self.options.column_names:
            if tuple(row.cells) == names:
                cause = "the first row repeats column_names; if it is a header, pass skip_rows=1"
                self.doubt("header", cause, row.offset, row.line)
            row = row._replace(cells=list(names))
        header = list(row.cells)
        # Spreadsheets save columns that were once used. A title has such cells beside it too.
        if self.options.skip_rows is None or header.count("") > 1:
            while len(header) > 1 and not header[-1]:
                header.pop()
        counts = Counter(header)
        for name in (*(self.options.columns or header), *self.options.types):
            if counts[name] != 1:
                problem = "more than one column" if counts[name] else "no column"
                cause = f"{problem} is named {name!r}; the header is {reprlib.repr(row.cells)}"
                advice = "" if names else f"; {doubts.NAMES_ADVICE}; {doubts.TITLE_ADVICE}"
                if spaces := self._spaces([row]):
                    advice += f"; {spaces}"
                error = self.error(cause + advice, row.offset, row.line)
                raise error if counts[name] else error.unskippable()
        self._header, self._width, self._header_row = header, len(row.cells), row

    def _settle_types(self) -> None:
        if self._columns or not self._header:
            return
        self._refuse_a_title()
        sample, self._sample, columns = self._sample, [], []
        places = {name: place for place, name in enumerate(self._header)}
        for name in self.options.columns or self._header:
            cells = [row.cells[places[name]] for row in sample]
            declared = self.options.types.get(name)
            kind = declared or csv_types.infer(cells, self.options.decimal)
            if kind == "str" and not declared:
                self._refuse_doubts(name, cells)
            if sample and not declared:
                self._compare_with_other_shards(name, kind)
            convert = csv_types.converter(kind, self.options.decimal, declared=bool(declared))
            columns.append(_Column(name, places[name], kind, convert))
        self._columns = columns
        names = self.options.column_names
        rows = sample if names else [self._header_row]
        if sample and (cause := self._spaces(rows)):
            self.doubt("spaces", cause, rows[0].offset, rows[0].line)
        is_known = names or self.options.columns or self.options.types
        if self.options.skip_rows is None and not is_known:
            kinds = {column.name: column.kind for column in columns}
            if cause := doubts.header_of_data(kinds, self.options.decimal):
                self.doubt("header", cause, self._header_row.offset, self._header_row.line)
        for row in sample:
            self._emit(row)

    def _spaces(self, rows: list[_Row]) -> str | None:
        is_open = self.options.skipinitialspace is None
        return doubts.spaces_after_delimiters([row.cells for row in rows]) if is_open else None

    def _compare_with_other_shards(self, name: str, kind: str) -> None:
        other, shard = self.options.types_seen.setdefault(name, (kind, self.shard))
        if shard == self.shard:
            self.options.types_seen[name] = kind, shard
        elif other != kind and {other, kind} != {"int", "float"}:
            cause = (
                f"column {name!r} is read as {kind} here, but as {other} in {shard}; to give it "
                f"one type, pass types=, such as {{{name!r}: str}}"
            )
            self.doubt(("type", name), cause, self._header_row.offset, self._header_row.line)

    def _doubt_quotes(self, row: _Row) -> None:
        """One such row settles it: a file with real line breaks in its cells quotes properly."""
        assert self._delimiter
        self._trusts_quotes = True
        if doubts.has_swallowed_rows(row.cells, self._delimiter, self._fits):
            cause = (
                f"quotes join lines {row.line} to {row.last_line} into one row, though each of "
                f"them looks like a row; {doubts.QUOTE_ADVICE}"
            )
            self.doubt(("quotes", self.shard), cause, row.offset, row.line)

    def _fits(self, cells: list[str]) -> bool:
        try:
            for column in self._columns:
                column.convert(cells[column.place])
        except ValueError:
            return False
        return True

    def _refuse_a_title(self) -> None:
        """Raise if most rows are too wide: the header is at fault, and skipping would lose all."""
        if len(self._wide_rows) > max(1, len(self._sample)):
            self.skipped.clear()
            raise self._wide_rows[0].unskippable()

    def _refuse_doubts(self, name: str, cells: list[str]) -> None:
        cause = None if self.options.decimal else doubts.numbers_with_commas(name, cells)
        if self._width == 1 and not self.options.delimiter and self._delimiter == ",":
            cause = cause or doubts.hidden_table(cells)
        if cause:
            raise self.error(cause, self._header_row.offset, self._header_row.line).unskippable()

    def _emit(self, row: _Row) -> None:
        record, cells, last_line = {}, row.cells, row.last_line
        if last_line != row.line and not self._trusts_quotes:
            self._doubt_quotes(row)
        for name, place, kind, convert in self._columns:
            try:
                record[name] = convert(cells[place])
            except ValueError:
                cause = (
                    f"{reprlib.repr(cells[place])} does not fit column {name!r}, of type {kind}; "
                    f"to read the column as text, pass types={{{name!r}: str}}"
                )
                if "," in cells[place]:
                    cause += "; for numbers with commas, pass decimal="
                return self.damaged(self.error(cause, row.offset, row.line))
        self.out.records.append(record)
        self.out.ends.append(row.end)
        self.out.numbers.append(last_line)
