"""Parquet: which bytes a row group needs, and how to decode them."""

import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from loader.errors import FormatError
from loader.formats import parquet_times
from loader.formats.arrow_block import ArrowBlock
from loader.formats.arrow_filters import ArrowFilters
from loader.formats.arrow_schemas import selected, with_features
from loader.formats.filters import Filters
from loader.formats.parquet_sizes import PAGE_HEAD_BYTES, fixed_size, strings_size
from loader.formats.parser import refuse_a_pointer
from loader.formats.sparse_file import ByteRange, Fragment, SparseFile, merged
from loader.records import CHUNK_RECORDS

_MAGIC, _ENCRYPTED = b"PAR1", b"PARE"
_NO_KEYS = "is encrypted; decrypt the file first, as pyarrow can with its keys"
_TRAILER_BYTES = 8
_MOST_BLOCK_ROWS, _SCAN_ROWS = 4 * CHUNK_RECORDS, 16
_MOST_DIGITS = 76  # of a decimal
_PARQUET_MR = re.compile(r"parquet-mr(?: version ([\d.]*)|\s*$)")


def footer_length(shard: str, tail: bytes, size: int) -> int:
    """Return how many final bytes of the file its metadata takes up."""
    refuse_a_pointer(tail[-size:], shard)
    position = f"byte {max(0, size - _TRAILER_BYTES)}"
    if tail.endswith(_ENCRYPTED):
        raise FormatError(f"this Parquet file {_NO_KEYS}", shard, position).unskippable()
    if size < _TRAILER_BYTES + len(_MAGIC) or not tail.endswith(_MAGIC):
        raise FormatError("cut, or not Parquet: the file does not end in PAR1", shard, position)
    length = int.from_bytes(tail[-_TRAILER_BYTES : -len(_MAGIC)], "little") + _TRAILER_BYTES
    if length > size - len(_MAGIC):
        raise FormatError(f"the footer claims {length} bytes of {size}", shard, position)
    return length


def _padding(created_by: str | None) -> int:
    """Return how far Arrow reads past a column: parquet-mr before 1.2.9 left a header uncounted."""
    if not (match := _PARQUET_MR.match(created_by or "")):
        return 0
    return 100 if [*map(int, re.findall(r"\d+", match[1] or ""))] < [1, 2, 9] else 0


class ParquetShard:
    def __init__(
        self,
        shard: str,
        footer: memoryview,
        size: int,
        columns: Sequence[str] | None,
        folder: str | None,
        filters: Filters | None = None,
    ) -> None:
        self._shard, self._size, self._columns = shard, size, columns
        position = f"byte {size - len(footer)}"
        with self._damage("the footer", position):
            self._metadata = pq.read_metadata(pa.BufferReader(_MAGIC + footer))
            self._no_bytes, self._probing = SparseFile([], size), threading.Lock()
            reader = self._probe = self._open(self._no_bytes, buffer_size=64)
            schema, paths = with_features(reader.schema_arrow, folder), reader.column_paths
            self._padding = _padding(self._metadata.created_by)
            groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
            # Row group i holds the rows from first_rows[i] up to first_rows[i + 1].
            self.first_rows = list(accumulate((group.num_rows for group in groups), initial=0))
        if self._metadata.num_rows not in (self.first_rows[-1], 0):  # Some writers give no total.
            raise FormatError("the footer's row counts do not add up", shard, position)
        self._spans: dict[int, list[ByteRange]] = {}
        self._idle: list[tuple[SparseFile, pq.ParquetReader]] = []
        self.schema = selected(schema, columns, shard)
        self._leaves = [i for i, path in enumerate(paths) if not columns or path[0] in columns]
        leaves = self._metadata.schema
        int96 = {paths[i][0] for i in self._leaves if leaves.column(i).physical_type == "INT96"}
        self._int96_leaves = [i for i in self._leaves if paths[i][0] in int96]
        # These are the row groups that have rows, and that the filters may keep some of.
        self.groups = [n for n, (a, b) in enumerate(pairwise(self.first_rows)) if a != b]
        if filters:
            tests = ArrowFilters(filters, schema, shard)
            flat = {name: paths.index([name]) for name in filters.columns if [name] in paths}
            self.groups = [group for group in self.groups if self._may_keep(group, tests, flat)]
        self._edges = list(accumulate(map(self.rows_in, self.groups), initial=0))

    def rows_in(self, group: int) -> int:
        return int(self.first_rows[group + 1] - self.first_rows[group])

    def _may_keep(self, group: int, filters: ArrowFilters, leaves: Mapping[str, int]) -> bool:
        """Damage to the footer comes again in its turn, when that row group is decoded."""
        try:
            with self._damage("the footer", f"row group {group}"):
                self._check_columns(group)
                statistics = {name: self._statistics(group, leaf) for name, leaf in leaves.items()}
                return filters.may_keep(statistics, self.rows_in(group))
        except FormatError:
            return True

    def _statistics(self, group: int, leaf: int) -> pq.Statistics | None:
        """pyarrow aborts the process if they are of another type, or shorter, than the schema's."""
        column = self._metadata.row_group(group).column(leaf)
        described = self._metadata.schema.column(leaf)
        if column.physical_type != described.physical_type:
            return None
        if described.physical_type == "FIXED_LEN_BYTE_ARRAY":
            # Only a decimal's precision can vouch for its length.
            bits = (10 ** min(max(0, described.precision), _MOST_DIGITS)).bit_length() + 1
            if described.length != -(-bits // 8):
                return None
        return column.statistics

    @contextmanager
    def _damage(self, part: str, position: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            if "Cannot decrypt" in str(error):
                raise FormatError(
                    f"a column {_NO_KEYS}", self._shard, position
                ).unskippable() from None
            cause = f"cannot decode {part}: {str(error).strip()}"
            raise FormatError(cause, self._shard, position) from None

    def rows_of(self, cuts: Iterable[tuple[int, int]]) -> ByteRange:
        """Return the rows of a piece. It is cut between row groups, unless there are too few.

        Only the rows of `groups` count, so that a filter leaves the pieces even.
        """
        low, high = 0, self._edges[-1]
        for part, parts in cuts:
            rows: Sequence[int] = self._edges
            first, last = bisect_right(rows, low) - 1, bisect_left(rows, high)
            if last - first < parts:
                rows, first, last = range(high + 1), low, high
            start, stop = (rows[first - (first - last) * at // parts] for at in (part, part + 1))
            low, high = max(low, start), min(high, stop)
        return self._in_the_file(low), self._in_the_file(high)

    def _in_the_file(self, row: int) -> int:
        if row == self._edges[-1]:
            return int(self.first_rows[-1])
        place = bisect_right(self._edges, row) - 1
        return int(self.first_rows[self.groups[place]] + row - self._edges[place])

    def _open(self, source: Any, int96: str = "us", **options: Any) -> pq.ParquetReader:
        options |= {"coerce_int96_timestamp_unit": int96, "arrow_extensions_enabled": True}
        options |= {"pre_buffer": False, "page_checksum_verification": True}
        # Arrow's default allocator is no faster here, and keeps tens of megabytes for each thread.
        reader = pq.ParquetReader(pa.system_memory_pool())
        reader.open(source, metadata=self._metadata, **options)
        return reader

    def _reader_of(self, fragments: Sequence[Fragment]) -> tuple[SparseFile, pq.ParquetReader]:
        """Opening one converts the whole schema, so a reader serves many row groups in turn."""
        try:
            source, reader = self._idle.pop()
        except IndexError:
            reader = self._open(source := SparseFile([], self._size))
        source.fragments = fragments
        return source, reader

    def drop_readers(self) -> None:
        """A shard may be kept long after it is read, and a reader is as large as its footer."""
        self._idle.clear()

    def _check_columns(self, group: int) -> None:
        """Start a reader, which raises for damage on which `column()` would abort the process."""
        with self._probing:
            self._no_bytes.was_read = False
            try:
                next(self._probe.iter_batches(1, [group], self._leaves, False), None)
            except (pa.ArrowException, OSError):
                if not self._no_bytes.was_read:
                    raise

    def spans(self, group: int) -> list[ByteRange]:
        if group not in self._spans:
            self._spans[group] = self._find_spans(group)
        return self._spans[group]

    def _find_spans(self, group: int) -> list[ByteRange]:
        spans = []
        with self._damage("the footer", f"row group {group}"):
            metadata = self._metadata.row_group(group)
            if metadata.num_rows:
                self._check_columns(group)
            for column in map(metadata.column, self._leaves if metadata.num_rows else ()):
                start = self._start_of(column)
                stop = start + column.total_compressed_size
                if not 0 <= start < stop <= self._size:
                    raise ValueError(f"column {column.path_in_schema} lies outside the file")
                spans.append((start, min(stop + self._padding, self._size)))
        return merged(spans)

    def check_spans(self) -> None:
        for group in range(len(self.first_rows) - 1):
            self.spans(group)

    def _start_of(self, column: pq.ColumnChunkMetaData) -> int:
        """Return a column's first byte. Some writers give 0 for a missing dictionary's offset."""
        return int(min(column.dictionary_page_offset or self._size, column.data_page_offset))

    def _block_rows(self, group: int, source: SparseFile, block_bytes: int) -> int:
        def scan(leaf: int, as_dictionary: bool) -> Iterator[pa.RecordBatch]:
            reader = self._open(source, read_dictionary=[leaf] * as_dictionary)
            yield from reader.iter_batches(_SCAN_ROWS, [group], [leaf], False)

        metadata, size = self._metadata.row_group(group), 1
        for leaf in self._leaves:
            column = metadata.column(leaf)
            if column.physical_type == "BYTE_ARRAY":
                source.seek(self._start_of(column))
                head = bytes(source.read(PAGE_HEAD_BYTES))
                size += strings_size(column, head, block_bytes, partial(scan, leaf))
            else:
                size += fixed_size(column, self._metadata.schema.column(leaf).length)
        return max(1, min(_MOST_BLOCK_ROWS, block_bytes * int(metadata.num_rows) // max(1, size)))

    def decode(
        self, group: int, fragments: Sequence[Fragment], block_bytes: int
    ) -> Iterator[ArrowBlock]:
        """Decode a row group bit by bit, from sorted fragments that cover its spans."""
        rows = self.rows_in(group)
        place = f"row group {group} (byte {self.spans(group)[0][0]})"
        with self._damage("the rows", place):
            source, reader = self._reader_of(fragments)
            block_rows = self._block_rows(group, source, block_bytes)
            # Arrow's own thread pool would outlive the iterator.
            batches = reader.iter_batches(block_rows, [group], self._leaves, False)
            if self._int96_leaves:
                in_ns = self._open(SparseFile(fragments, self._size), "ns")
                finer = in_ns.iter_batches(block_rows, [group], self._int96_leaves, False)
            for batch in batches:
                batch.validate(full=True)
                if (rows := rows - batch.num_rows) <= 0:  # nobody asks for more after the last
                    rows -= sum(map(len, batches))
                    if rows:
                        break
                    # The reader is through. One that has failed is never used again.
                    source.fragments = ()
                    self._idle.append((source, reader))
                arrays = (batch.select(self._columns) if self._columns else batch).columns
                batch = pa.RecordBatch.from_arrays(arrays, schema=self.schema)
                if self._int96_leaves:
                    batch = parquet_times.exact(batch, next(finer), self._shard, place)
                yield ArrowBlock(batch)
            if rows:
                raise ValueError(f"the row count is off by {rows}")
