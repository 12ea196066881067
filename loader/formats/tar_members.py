"""Finding the files of a tar archive, by following its headers.

Any header can be read alone. Where files are small, that would be most of the work, so NumPy
checks all at once, and each run of plain ones is passed in one step.
"""

from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from loader.formats import tar_headers
from loader.formats.parser import FormatOptions
from loader.formats.tar_headers import BLOCK, FILES, WITHOUT_DATA, Array, Header

_ZERO_BLOCK = bytes(BLOCK)
_LONG_NAME, _PAX = frozenset(b"L"), frozenset(b"xX")
_UNSUPPORTED = {ord("S"): "a sparse file", ord("M"): "a file continued from another volume"}
_FEWEST_FOR_NUMPY = 24  # files in a slice


class BadMember(Exception):
    """It carries the cause, and the offset of the member's header."""


# A file's name, and where its content starts and stops. It may not all be there.
File: TypeAlias = tuple[str, int, int]


class PlainFiles(NamedTuple):
    """Whole files, each of which has a plain header."""

    names: Array  # a row of bytes for each
    starts: Array
    stops: Array

    def files(self, part: slice) -> Iterable[File]:
        names = map(tar_headers.text, self.names[part].view("S100")[:, 0].tolist())
        return zip(names, self.starts[part].tolist(), self.stops[part].tolist(), strict=True)


class _Headers:
    """The usual headers in some data. A plain one has no bearing on the next, which is here."""

    def __init__(self, data: memoryview, limit: int) -> None:
        offsets, kinds, sizes, names = tar_headers.usual_headers(data)
        starts = offsets + BLOCK
        stops = starts + sizes
        is_file = kinds == ord("0")
        is_plain = is_file & (sizes <= limit)
        if len(pax := np.flatnonzero((kinds == ord("x")) & (sizes <= limit))):
            is_plain[pax] = tar_headers.have_only_times(data, starts[pax], stops[pax])
        is_plain[:-1] &= (stops[:-1] + (BLOCK - 1) & -BLOCK) == offsets[1:]
        is_plain[-1:] = False
        self._offsets, self._is_plain, self._is_file = offsets, is_plain.tobytes(), is_file
        self._kinds, self._sizes, self._all = kinds, sizes, PlainFiles(names, starts, stops)

    def skim(self, at: int, may_pass: bool) -> tuple[PlainFiles | None, int, Header | None]:
        """Pass any plain headers at `at`. Return their files, and the next offset and header."""
        row, run = int(self._offsets.searchsorted(at)), None
        if row == len(self._offsets) or self._offsets[row] != at:
            return None, at, None
        if may_pass and self._is_plain[row]:
            rows = slice(row, row := self._is_plain.index(0, row))
            files = self._is_file[rows]
            ours = rows if files.all() else rows.start + np.flatnonzero(files)
            run = PlainFiles(*(column[ours] for column in self._all))
        name = tar_headers.text(self._all.names[row].tobytes())
        return run, self._offsets.item(row), (self._kinds.item(row), self._sizes.item(row), name)


class Walk:
    """After `files`, `at` is where it stopped, and `wanted` or `is_at_zeros` tells why."""

    def __init__(self, options: FormatOptions) -> None:
        self._limit, self._too_long = options.max_record_bytes, options.too_long
        self._overrides: dict[str, str] = {}  # for the next file
        self._bytes_each = 0  # for a file, lately
        self.at = 0
        self.wanted = 0  # bytes from `at`, for a whole member
        self.is_at_zeros = False

    def files(self, data: memoryview) -> Iterator[File | PlainFiles]:
        self.at = self.wanted = count = 0
        is_dense = max(self._bytes_each, BLOCK) * _FEWEST_FOR_NUMPY <= len(data)
        table, header = _Headers(data, self._limit) if is_dense else None, None
        while self.at + BLOCK <= len(data) and not (self.wanted or self.is_at_zeros):
            if table:
                run, self.at, header = table.skim(self.at, not self._overrides)
                if run:
                    count += len(run.names)
                    yield run
            try:
                count += yield from self._member(data, header)
            except ValueError as error:
                raise BadMember(str(error), self.at) from None
        if count and self.at:
            self._bytes_each = self.at // count

    def _member(self, data: memoryview, header: Header | None) -> Generator[File, None, bool]:
        """Return whether it is a whole file."""
        at, overrides = self.at, self._overrides
        start = at + BLOCK
        if not header and (block := bytes(data[at:start])) == _ZERO_BLOCK:
            self.is_at_zeros = True
            return False
        kind, size, name = header or tar_headers.any_header(block)
        if kind in FILES:
            if overrides:
                name, size = overrides.get("path", name), int(overrides.get("size", size))
            yield name, start, start + size
        elif kind in WITHOUT_DATA:
            size = 0
        if size > self._limit:
            raise ValueError(self._too_long(size))
        if (end := start + size + BLOCK - 1 & -BLOCK) > len(data):
            self.wanted = end - at
            return False
        if kind in _LONG_NAME:
            overrides["path"] = tar_headers.text(bytes(data[start : start + size]))
        elif kind in _PAX:
            overrides.update(tar_headers.pax_overrides(bytes(data[start : start + size])))
        elif kind in _UNSUPPORTED:
            raise ValueError(f"cannot read {_UNSUPPORTED[kind]}")
        elif overrides and kind not in b"Kg":  # these stand between a long name and its file
            overrides.clear()
        self.at = end
        return kind in FILES
