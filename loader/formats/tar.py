"""WebDataset: a tar archive (v7, ustar, GNU or PAX) whose adjacent files make up a sample.

A sample is known to be whole only when the next key or the end marker is seen. It ends where
its last file ends, which is before any long-name or PAX header of the next sample.
"""

import warnings
from collections import Counter
from typing import Any

from loader.errors import FormatError
from loader.formats import tar_headers
from loader.formats.parser import Boundary, Parser
from loader.formats.tar_alike import alike
from loader.formats.tar_headers import BLOCK, FILES, WITHOUT_DATA
from loader.formats.tar_members import Files, Unreadable, Walk

_END_MARKER_BYTES = 2 * BLOCK
_MOST_KNOWN_FIELDS = 1000
_RECENT_KEYS = 2048


class _RecentKeys:
    """Also the first few, which come back last in an archive that is packed field by field."""

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._distinct: set[str] = set()

    def repeated(self, keys: list[str]) -> str | None:
        if len(self._keys) > 3 * _RECENT_KEYS:
            del self._keys[16:-_RECENT_KEYS]
            self._distinct = set(self._keys)
        self._keys += keys
        self._distinct.update(keys)
        if len(self._distinct) == len(self._keys):
            return None
        return Counter(self._keys).most_common(1)[0][0]


class TarParser(Parser):
    unit = "sample"
    slice_bytes = 1 << 20
    has_boundaries = guesses_boundaries = True

    @staticmethod
    def recognises(head: bytes) -> bool:
        return len(head) >= BLOCK and tar_headers.checksum_is_right(head[:BLOCK])

    def boundary(self, data: bytes, offset: int) -> Boundary | None:
        """The end of the sample that follows the first file, whose long name may be out of view."""
        at = -offset % BLOCK
        while at + BLOCK <= len(data):
            kind, size, _ = tar_headers.header_if_any(data[at : at + BLOCK]) or (None, 0, "")
            at += BLOCK + (0 if kind in WITHOUT_DATA else size + BLOCK - 1 & -BLOCK)
            if kind in FILES:
                break
        scout = TarParser(self.shard, self.path, self.options)
        scout.counts_from_the_start = False
        scout.jump(offset + at, 0)
        scout._keys = None
        try:
            scout.feed(data[at:])
        except FormatError:
            if not scout.out.ends:
                raise
        return Boundary(scout.out.ends[0] - offset, len(data)) if scout.out.ends else None

    def jump(self, offset: int, number: int) -> None:
        super().jump(offset, number)
        self._start_afresh(offset)
        self._keys: _RecentKeys | None = _RecentKeys()

    def _start_afresh(self, offset: int) -> None:
        self._error_at, self._saw_end_marker = offset, False
        self._sample: dict[str, Any] = {}
        self._start = self._end = offset  # of the sample
        self._limit = self.options.max_record_bytes
        self._walk = Walk(self._limit, self.too_long)
        self._end_marker_at: int | None = None
        self._fields: dict[str, str] = {}  # by extension, so that samples share their keys

    def error(self, cause: str, offset: int, number: int | None = None) -> FormatError:
        self._error_at = offset
        return super().error(cause, offset, number)

    def parse(self, data: bytes, final: bool) -> int:
        at = self._members(data) if self._end_marker_at is None else 0
        if self._end_marker_at is not None:
            return self._padding(data, at, self._end_marker_at, final)
        if final:
            missing = "in the middle of a file" if at < len(data) else "with no end marker"
            cause = f"the archive is cut: it ends {missing}"
            if self.offset + len(data) < BLOCK:
                cause = f"cut, or not a tar archive: it has only {len(data)} bytes"
            raise self.error(cause, self.offset + at, self.number + 1)
        return at

    def _members(self, data: bytes) -> int:
        walk, first = self._walk, len(self.out.records)
        try:
            self._add(data, walk.files(data))
            if walk.error:
                raise walk.error
        except Unreadable as error:
            number = self.number + len(self.out.records) - first + 1
            raise self.error(error.args[0], self.offset + error.args[1], number) from None
        finally:
            self._finish_samples(first)
        self.wanted = walk.wanted
        if walk.is_at_zeros:
            self._end_marker_at = self.offset + walk.at
        return walk.at

    def _add(self, data: bytes, files: Files) -> None:
        done = 0
        run = alike(files.names, self._split) if len(data) <= self._limit else None
        if run:
            self._add_each(data, files, range(done := run.first))
        if run and run.keys[0] != self._sample.get("__key__"):
            self._close_sample()
            *whole, self._sample = run.samples(data, files, self.shard)
            width, last_byte, done = len(run.fields), self.offset + BLOCK - 1, run.stop
            stops = files.stops[run.first + width - 1 : done : width]
            *ends, self._end = [stop + last_byte & -BLOCK for stop in stops]
            self._start = self.offset + files.starts[done - width] - BLOCK
            self.out.records.extend(whole)
            self.out.ends.fromlist(ends)
        self._add_each(data, files, range(done, len(files.names)))

    def _add_each(self, data: bytes, files: Files, indices: range) -> None:
        for index in indices:
            name, start, stop = files.names[index], files.starts[index], files.stops[index]
            key, field = self._split(name)
            if not field:
                continue
            if key != self._sample.get("__key__"):
                self._close_sample()
                self._sample = {"__key__": key, "__url__": self.shard}
                self._start = self.offset + start - BLOCK
            if (size := self.offset + stop - self._start) > self._limit:
                raise Unreadable(self.too_long(size), start - BLOCK)
            if (end := stop + BLOCK - 1 & -BLOCK) > len(data):
                return
            if field in self._sample:
                cause = f"{name!r} repeats the field {field!r} of its sample"
                raise Unreadable(cause, start - BLOCK)
            self._sample[field], self._end = data[start:stop], self.offset + end

    def _close_sample(self) -> None:
        if self._sample:
            self.out.records.append(self._sample)
            self.out.ends.append(self._end)
            self._sample = {}

    def _split(self, name: str) -> tuple[str, str | None]:
        """A file's key and field. It has no field if it belongs to no sample."""
        key, _, extension = name.partition(".")
        if (field := self._fields.get(extension)) and key and key[0] != "_" and key[-1] != "/":
            return key, field
        folder, slash, base_name = name.rpartition("/")
        at_last_dot = self.options.key_ends_at == "last"
        stem, _, extension = base_name.rpartition(".") if at_last_dot else base_name.partition(".")
        top = folder.partition("/")[0]
        if stem[:1] in "." or not extension or top == "__MACOSX" or top[:2] == top[-2:] == "__":
            return name, None
        if len(self._fields) < _MOST_KNOWN_FIELDS:
            self._fields.setdefault(extension, extension.lower())
        return folder + slash + stem, self._fields.get(extension) or extension.lower()

    def _finish_samples(self, first: int) -> None:
        samples, _, numbers = self.out
        numbers.extend(range(self.number + 1, self.number + 1 + len(samples) - first))
        self.number += len(samples) - first
        if self._keys and (key := self._keys.repeated([s["__key__"] for s in samples[first:]])):
            self._keys = None
            warnings.warn(
                f"{self.shard}: the key {key!r} comes back after others, so its files are not "
                "adjacent and make separate samples; pack them in order, as `tar --sort=name` does",
                stacklevel=1,
            )
        if self.options.columns:
            samples[first:] = map(self.options.of_sample, samples[first:])

    def _close_last_sample(self) -> None:
        first = len(self.out.records)
        self._close_sample()
        self._finish_samples(first)

    def _padding(self, data: bytes, at: int, marker_at: int, final: bool) -> int:
        """Only zeros may follow the end marker, or records there would be lost unseen."""
        zeros_end = self.offset + len(data) - len(data[at:].lstrip(b"\0"))
        if zeros_end - marker_at >= _END_MARKER_BYTES:
            self._saw_end_marker = True
            self._close_last_sample()
        elif final and zeros_end == self.offset + len(data):
            self._close_last_sample()
            raise self.error("the archive is cut: it ends inside its end marker", zeros_end)
        if zeros_end < self.offset + len(data):
            cause = "data follows a block of zeros: damaged, or two archives joined with cat"
            raise self.error(cause, marker_at)
        return len(data)
