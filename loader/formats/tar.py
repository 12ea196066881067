"""WebDataset: a tar archive (v7, ustar, GNU or PAX) whose adjacent files make up a sample.

A sample is known to be whole only when the next key or the end marker is seen. It ends where
its last file ends, which is before any long-name or PAX header of the next sample.
"""

import warnings
from collections import Counter
from collections.abc import Iterable
from operator import lt
from typing import Any

import numpy as np

from loader.errors import FormatError
from loader.formats import tar_headers
from loader.formats.parser import Boundary, Parser
from loader.formats.tar_alike import alike
from loader.formats.tar_headers import BLOCK, FILES, WITHOUT_DATA, Array
from loader.formats.tar_hints import Hints, advice_on
from loader.formats.tar_members import BadMember, File, PlainFiles, Walk
from loader.records import Block, FieldBlock, concat

_END_MARKER_BYTES = 2 * BLOCK
_MOST_KNOWN_FIELDS = 1000
_RECENT_KEYS = 2048


class _RecentKeys:
    """It also keeps the first few, which come back last if an archive is packed field by field."""

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._distinct: set[str] = set()  # It is not needed for as long as they ascend.

    def repeated(self, keys: list[str]) -> str | None:
        if len(self._keys) > 3 * _RECENT_KEYS:
            del self._keys[16:-_RECENT_KEYS]
            self._distinct = set(self._keys if self._distinct else ())
        self._keys += keys
        latest = self._keys[-len(keys) - 1 :]
        if not self._distinct and all(map(lt, latest, latest[1:])):
            return None
        self._distinct.update(keys if self._distinct else self._keys)
        if len(self._distinct) == len(self._keys):
            return None
        return Counter(self._keys).most_common(1)[0][0]


class TarParser(Parser):
    unit = "sample"
    slice_bytes = 2 << 20
    has_boundaries = guesses_boundaries = True
    reads_in_place = True

    @staticmethod
    def recognises(head: bytes) -> bool:
        return len(head) >= BLOCK and tar_headers.checksum_is_right(head[:BLOCK])

    def boundary(self, data: bytes, offset: int) -> Boundary | None:
        """Find the end of the sample after the first file, whose long name may be out of view."""
        at = -offset % BLOCK
        while at + BLOCK <= len(data):
            kind, size, _ = tar_headers.header_if_any(data[at : at + BLOCK]) or (None, 0, "")
            at += BLOCK + (0 if kind in WITHOUT_DATA else size + BLOCK - 1 & -BLOCK)
            if kind in FILES:
                break
        scout = TarParser(self.shard, self.path, self.options)
        scout.counts_from_the_start = False
        scout.jump(offset + at, 0)
        scout._hints.is_done = True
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
        self._hints = Hints(self.shard)
        self._blocks: list[Block] = []  # of the samples before those in `out.records`
        self._new_keys: list[str] = []

    def _start_afresh(self, offset: int) -> None:
        self._error_at, self._saw_end_marker = offset, False
        self._sample: dict[str, Any] = {}
        self._start = self._end = offset  # of the sample
        self._limit = self.options.max_record_bytes
        self._walk = Walk(self.options)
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

    def feed(self, data: bytes) -> None:
        """Only the members at the edges of `data` go through the buffer, which copies them."""
        at = 0
        while self.reads_in_place and (held := self._buffer.tell()):
            if (stop := at + max(self.wanted, BLOCK) - held) >= len(data):
                break
            super().feed(data[at:stop])
            at = stop
        if at and not held and self._end_marker_at is None:
            used = self._members(data, at)
            self.offset, at = self.offset + used, at + used
        super().feed(data[at:])

    def _members(self, data: bytes, skip: int = 0) -> int:
        """Offsets count from `skip`, which is at `self.offset` in the archive."""
        walk = self._walk
        try:
            for found in walk.files(memoryview(data)[skip:]):
                if isinstance(found, PlainFiles):
                    self._add_run(data, skip, found)
                else:
                    self._add_each(data, skip, [found])
        except BadMember as error:
            raise self.error(error.args[0], self.offset + error.args[1], self.number + 1) from None
        self.wanted = walk.wanted
        if walk.is_at_zeros:
            self._end_marker_at = self.offset + walk.at
        return walk.at

    def _add_run(self, data: bytes, skip: int, run: PlainFiles) -> None:
        done = 0
        found = alike(run, self.split_name) if len(data) <= self._limit else None
        if found:
            self._add_each(data, skip, run.files(slice(done := found.first)))
        if found and found.keys[0] != self._sample.get("__key__"):
            self._close_sample()
            width, done = len(found.fields), found.stop
            samples = found.samples(data, run.starts + skip, run.stops + skip, self.shard)
            stops = run.stops[found.first + width - 1 : done : width]
            ends = self.offset + (stops + (BLOCK - 1) & -BLOCK)
            # The last one stays open, as it may yet get another file.
            self._add_block(samples.slice(0, -1), found.keys[:-1], ends[:-1])
            [self._sample], self._end = samples.slice(-1, len(samples)).rows(), ends.item(-1)
            self._start = self.offset + run.starts.item(done - width) - BLOCK
        self._add_each(data, skip, run.files(slice(done, None)))

    def _add_each(self, data: bytes, skip: int, files: Iterable[File]) -> None:
        for name, start, stop in files:
            key, field = self.split_name(name)
            if not field:
                continue
            if key != self._sample.get("__key__"):
                self._close_sample()
                self._sample = {"__key__": key, "__url__": self.shard}
                self._start = self.offset + start - BLOCK
            if (size := self.offset + stop - self._start) > self._limit:
                cause = self.options.too_long(size) + advice_on(self._sample)
                raise BadMember(cause, start - BLOCK)
            if (end := stop + BLOCK - 1 & -BLOCK) > len(data) - skip:
                return
            if field in self._sample:
                cause = f"{name!r} repeats the field {field!r} of its sample"
                raise BadMember(cause, start - BLOCK)
            self._sample[field], self._end = data[skip + start : skip + stop], self.offset + end

    def _close_sample(self) -> None:
        if sample := self._sample:
            if not self._hints.is_done:
                self._hints.see(sample)
            records, ends, numbers = self.out
            records.append(self.options.of_sample(sample) if self.options.columns else sample)
            ends.append(self._end)
            numbers.append(self.number + 1)
            self._new_keys.append(sample["__key__"])
            self._sample, self.number = {}, self.number + 1

    def _add_block(self, samples: Any, keys: list[str], ends: Array) -> None:
        if self.options.columns:
            samples = samples.with_layout(self.options.of_sample(samples.layout))
        self._keep(samples)
        self.out.ends.frombytes(ends.tobytes())
        self.out.numbers.frombytes(
            (np.arange(len(keys), dtype=np.int64) + self.number + 1).tobytes()
        )
        self._new_keys += keys
        self.number += len(keys)

    def _keep(self, samples: Block) -> None:
        self._blocks += FieldBlock.of_rows(self.out.records[:]), samples
        self.out.records.clear()

    def split_name(self, name: str) -> tuple[str, str | None]:
        """Return a file's key and field. It has no field if it belongs to no sample."""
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

    def block(self) -> Block:
        blocks = [*self._blocks, FieldBlock.of_rows(self.out.records)]
        keys, self._new_keys, self._blocks = self._new_keys, [], []
        if self._keys and (key := self._keys.repeated(keys)):
            self._keys = None
            warnings.warn(
                f"{self.shard}: the key {key!r} comes back after others, so its files are not "
                "adjacent and make separate samples; pack them in order, as `tar --sort=name` does",
                stacklevel=1,
            )
        return concat([*filter(len, blocks)] or blocks)

    def _padding(self, data: bytes, at: int, marker_at: int, final: bool) -> int:
        """Only zeros may follow the end marker, or records there would be lost unseen."""
        zeros_end = self.offset + len(data) - len(data[at:].lstrip(b"\0"))
        if zeros_end - marker_at >= _END_MARKER_BYTES:
            self._saw_end_marker = True
            self._close_sample()
        elif final and zeros_end == self.offset + len(data):
            self._close_sample()
            raise self.error("the archive is cut: it ends inside its end marker", zeros_end)
        if zeros_end < self.offset + len(data):
            cause = "data follows a block of zeros: damaged, or two archives joined with cat"
            raise self.error(cause, marker_at)
        return len(data)
