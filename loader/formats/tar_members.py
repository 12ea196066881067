"""Finding the files of a tar archive, by following its headers.

Any header can be read alone. Where files are small, that would be most of the work, so NumPy
checks all at once, and each run of plain ones is passed in one step.
"""

from bisect import bisect_left
from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np

from loader.formats import tar_headers
from loader.formats.tar_headers import BLOCK, FILES, WITHOUT_DATA, Header

_ZERO_BLOCK = bytes(BLOCK)
_LONG_NAME, _PAX = frozenset(b"L"), frozenset(b"xX")
_UNSUPPORTED = {ord("S"): "a sparse file", ord("M"): "a file continued from another volume"}
_FEWEST_FOR_NUMPY = 24  # files in a slice


class Unreadable(Exception):
    """Carries the cause, and the offset of the member's header."""


class Files(NamedTuple):
    """Each file's name, and where its content starts and stops. The last may not all be there."""

    names: list[str]
    starts: list[int]
    stops: list[int]


class _Table:
    """The usual headers in some data. A plain one has no bearing on the next, which is here."""

    def __init__(self, data: bytes, limit: int) -> None:
        offsets, kinds, sizes, names = tar_headers.usual_headers(data)
        starts = offsets + BLOCK
        stops = starts + sizes
        is_file = kinds == ord("0")
        is_plain = is_file & (sizes <= limit)
        if len(pax := np.flatnonzero((kinds == ord("x")) & (sizes <= limit))):
            is_plain[pax] = tar_headers.have_only_times(data, starts[pax], stops[pax])
            names[pax] = 0  # not worth decoding
        is_plain[:-1] &= (stops[:-1] + (BLOCK - 1) & -BLOCK) == offsets[1:]
        is_plain[-1:] = False
        self._offsets, self._is_plain = offsets.tolist(), is_plain.tobytes()
        self._kinds, self._sizes, self._is_file = kinds.tobytes(), sizes, is_file.tobytes()
        self._files = Files(tar_headers.texts(names), starts.tolist(), stops.tolist())

    def skim(self, at: int, files: Files | None) -> tuple[int, Header | None]:
        """Pass any plain headers at `at`, if there are `files` to add to. Then give the next."""
        row = bisect_left(self._offsets, at)
        if row == len(self._offsets) or self._offsets[row] != at:
            return at, None
        if files is not None and self._is_plain[row]:
            run = slice(row, row := self._is_plain.index(0, row))
            files.names.extend(compress(self._files.names[run], self._is_file[run]))
            files.starts.extend(compress(self._files.starts[run], self._is_file[run]))
            files.stops.extend(compress(self._files.stops[run], self._is_file[run]))
        return self._offsets[row], (self._kinds[row], self._sizes.item(row), self._files.names[row])


class Walk:
    """After `files`, `at` is where it stopped, and one of the next three tells why."""

    def __init__(self, limit: int, too_long: Callable[[int], str]) -> None:
        self._limit, self._too_long = limit, too_long
        self._overrides: dict[str, str] = {}  # for the next file
        self._bytes_each = 0  # for a file, lately
        self.at = 0
        self.wanted = 0  # bytes from `at`, for a whole member
        self.is_at_zeros = False
        self.error: Unreadable | None = None

    def files(self, data: bytes) -> Files:
        self.at = self.wanted = 0
        files, self.error = Files([], [], []), None
        is_dense = self._bytes_each * _FEWEST_FOR_NUMPY <= len(data) >= BLOCK * _FEWEST_FOR_NUMPY
        table, header = _Table(data, self._limit) if is_dense else None, None
        try:
            while self.at + BLOCK <= len(data) and not (self.wanted or self.is_at_zeros):
                if table:
                    self.at, header = table.skim(self.at, None if self._overrides else files)
                self._member(data, header, files)
        except ValueError as error:
            self.error = Unreadable(str(error), self.at)
        if files.names:
            self._bytes_each = self.at // len(files.names)
        return files

    def _member(self, data: bytes, header: Header | None, files: Files) -> None:
        at, overrides = self.at, self._overrides
        if not header and data[at : at + BLOCK] == _ZERO_BLOCK:
            self.is_at_zeros = True
            return
        kind, size, name = header or tar_headers.any_header(data[at : at + BLOCK])
        start = at + BLOCK
        if kind in FILES:
            if overrides:
                name, size = overrides.get("path", name), int(overrides.get("size", size))
            files.names.append(name)
            files.starts.append(start)
            files.stops.append(start + size)
        elif kind in WITHOUT_DATA:
            size = 0
        if size > self._limit:
            raise ValueError(self._too_long(size))
        if (end := start + size + BLOCK - 1 & -BLOCK) > len(data):
            self.wanted = end - at
            return
        if kind in _LONG_NAME:
            overrides["path"] = tar_headers.text(data[start : start + size])
        elif kind in _PAX:
            overrides.update(tar_headers.pax_overrides(data[start : start + size]))
        elif kind in _UNSUPPORTED:
            raise ValueError(f"cannot read {_UNSUPPORTED[kind]}")
        elif overrides and kind not in b"Kg":  # these stand between a long name and its file
            overrides.clear()
        self.at = end
