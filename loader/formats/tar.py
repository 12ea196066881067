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
from loader.formats.tar_headers import BLOCK, FILES, WITHOUT_DATA
from loader.formats.tar_members import Files, TooLong, Walk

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
    extensions = ("tar",)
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
        self._start = self._stop = offset  # of the sample's content
        self._walk = Walk(self.options.max_record_bytes)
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
        except ValueError as error:
            cause = self.too_long(*error.args) if isinstance(error, TooLong) else str(error)
            number = self.number + len(self.out.records) - first + 1
            raise self.error(cause, self.offset + walk.at, number) from None
        finally:
            self._finish_samples(first)
        self.wanted = walk.wanted
        if walk.is_at_zeros:
            self._end_marker_at = self.offset + walk.at
        return walk.at

    def _add(self, data: bytes, files: Files) -> None:
        """The hot loop: a file with a familiar extension takes next to no calls."""
        fields, base, shard = self._fields, self.offset, self.shard
        sample, current, samples = self._sample, self._sample.get("__key__"), self.out.records
        room, whole = self.options.max_record_bytes - BLOCK, len(data) & -BLOCK
        sample_start, sample_stop, stops = self._start - base, self._stop - base, []
        bound = min(sample_start + room, whole)
        try:
            for name, start, stop in zip(*files, strict=True):
                key, _, extension = name.partition(".")
                field = fields.get(extension)
                if not field or key != current:
                    if not field or not key or key[0] == "_" or key[-1] == "/":
                        key, field = self._split(name)
                        if not field:
                            continue
                    if key != current:
                        if sample:
                            samples.append(sample)
                            stops.append(sample_stop)
                        sample = {"__key__": key, "__url__": shard}
                        current, sample_start = key, start
                if stop > bound or field in sample:
                    if stop > sample_start + room:
                        raise TooLong(stop - sample_start + BLOCK)
                    if stop > whole:
                        break
                    if field in sample:
                        raise ValueError(f"{name!r} repeats the field {field!r} of its sample")
                    bound = min(sample_start + room, whole)
                sample[field], sample_stop = data[start:stop], stop
        except ValueError:
            self._walk.at = start - BLOCK
            raise
        finally:
            self._sample, self._start, self._stop = sample, base + sample_start, base + sample_stop
            last_byte = base + BLOCK - 1
            self.out.ends.fromlist([stop + last_byte & -BLOCK for stop in stops])

    def _split(self, name: str) -> tuple[str, str | None]:
        """A file's key and field. It has no field if it belongs to no sample."""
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
            samples[first:] = map(self._selected, samples[first:])

    def _selected(self, sample: dict[str, Any]) -> dict[str, Any]:
        kept = ("__key__", "__url__", *(self.options.columns or sample))
        return {name: sample[name] for name in kept if name in sample}

    def _close_last_sample(self) -> None:
        if self._sample:
            self.out.records.append(self._sample)
            self.out.ends.append(self._stop + BLOCK - 1 & -BLOCK)
            self._finish_samples(len(self.out.records) - 1)
            self._sample = {}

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
