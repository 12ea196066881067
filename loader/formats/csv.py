"""CSV and TSV. The first rows are held back until they have settled the column types."""

import csv
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from loader.errors import FormatError
from loader.formats import csv_types
from loader.formats.compression import split_suffix
from loader.formats.lines import LineParser
from loader.formats.parser import FormatOptions

SAMPLE_ROWS = 1000
_LARGEST_C_LONG = 2**31 - 1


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


class _OutOfLines(Exception):
    pass


class CsvParser(LineParser):
    has_boundaries = False  # a newline may stand between quotes
    extensions = ("csv", "tsv")
    slice_bytes = 32 << 10

    def __init__(self, shard: str, path: str, options: FormatOptions) -> None:
        super().__init__(shard, path, options)
        # The module's own limit, 128 KiB, is less than many documents, and is process-wide.
        if csv.field_size_limit() < options.max_record_bytes:
            csv.field_size_limit(min(options.max_record_bytes, _LARGEST_C_LONG))
        is_tsv = split_suffix(path)[0].endswith(".tsv")
        self._delimiter = options.delimiter or ("\t" if is_tsv else None)
        self._header: list[str] = []
        self._sample: list[_Row] = []
        self._columns: list[_Column] = []

    @property
    def needs_head(self) -> bool:
        return not self._columns

    def parse(self, data: bytes, final: bool) -> int:
        try:
            used = super().parse(data, final)
            if len(data) - used > self.options.max_record_bytes:
                raise self.error(
                    self.too_long(len(data) - used), self.offset + used, self.number + 1
                )
        except FormatError:
            self._settle_types()
            raise
        if final:
            if not self._header:
                raise self.error("the file is empty: a CSV file needs a header row", 0)
            self._settle_types()
        return used

    def abandon(self) -> None:
        super().abandon()
        self._settle_types()

    def parse_lines(self, lines: list[bytes], offsets: list[int], final: bool) -> int:
        if not self._delimiter:
            header = next((line for line in lines if line.strip()), None)
            if header is None:
                return len(lines)
            self._delimiter = _sniff_delimiter(header.decode(errors="replace"))

        def text() -> Iterator[str]:
            yield from map(bytes.decode, lines)
            raise _OutOfLines

        quotechar = self.options.quotechar
        reader = csv.reader(
            text(),
            delimiter=self._delimiter,
            quotechar=quotechar,
            quoting=csv.QUOTE_MINIMAL if quotechar else csv.QUOTE_NONE,
            strict=True,
        )
        used = 0
        try:
            while True:
                cells = next(reader)
                first, used = used, reader.line_num
                if any(cells) or len(cells) == 1:  # spreadsheets save an empty row as ",,,"
                    start, line = offsets[first], self.number + first + 1
                    self._add(_Row(cells, start, line, offsets[used], self.number + used))
        except _OutOfLines:
            if not final or used == len(lines):
                return used
            cause = "the file ends inside a quoted field"
        except UnicodeDecodeError as error:
            index = reader.line_num
            raise self.not_utf8(error, offsets[index], self.number + index + 1) from None
        except csv.Error as error:
            cause = f"invalid CSV: {error}"
        cause += "; if quotes are ordinary text here, pass quotechar=None"
        raise self.error(cause, offsets[used], self.number + used + 1)

    def _add(self, row: _Row) -> None:
        if not self._header:
            self._read_header(row)
        elif len(row.cells) != len(self._header):
            if not "".join(row.cells).strip():
                return
            cause = (
                f"the row has {len(row.cells)} fields but the header has {len(self._header)}; "
                f"the delimiter was taken to be {self._delimiter!r} (set it with delimiter=), "
                "and the header to be the first row"
            )
            raise self.error(cause, row.offset, row.line)
        elif self._columns:
            self._emit(row)
        else:
            self._sample.append(row)
            if len(self._sample) == SAMPLE_ROWS:
                self._settle_types()

    def _read_header(self, row: _Row) -> None:
        names = self.options.columns or row.cells
        counts = Counter(row.cells)
        for name in (*names, *self.options.types):
            if counts[name] != 1:
                problem = "more than one column" if counts[name] else "no column"
                cause = f"{problem} is named {name!r}; the header is {reprlib.repr(row.cells)}"
                raise self.error(cause, row.offset, row.line)
        self._header = row.cells

    def _settle_types(self) -> None:
        if self._columns or not self._header:
            return
        sample, self._sample = self._sample, []
        places = {name: place for place, name in enumerate(self._header)}
        for name in self.options.columns or self._header:
            declared = self.options.types.get(name)
            kind = declared or csv_types.infer(row.cells[places[name]] for row in sample)
            convert = csv_types.converter(kind, declared=bool(declared))
            self._columns.append(_Column(name, places[name], kind, convert))
        for row in sample:
            self._emit(row)

    def _emit(self, row: _Row) -> None:
        record, cells = {}, row.cells
        for name, place, kind, convert in self._columns:
            try:
                record[name] = convert(cells[place])
            except ValueError:
                cause = (
                    f"{reprlib.repr(cells[place])} does not fit column {name!r}, of type {kind}; "
                    f"to read the column as text, pass types={{{name!r}: str}}"
                )
                raise self.error(cause, row.offset, row.line) from None
        self.out.records.append(record)
        self.out.ends.append(row.end)
        self.out.numbers.append(row.last_line)


def _sniff_delimiter(header: str) -> str:
    try:
        return csv.Sniffer().sniff(header[:4096].rstrip("\r\n"), delimiters=",;\t|").delimiter
    except csv.Error:  # a single column
        return ","
