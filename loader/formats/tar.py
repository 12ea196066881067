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
from loader.formats.tar_headers import BLOCK

_ZERO_BLOCK = bytes(BLOCK)
_END_MARKER_BYTES = 2 * BLOCK
_MOST_KNOWN_FIELDS = 1000
_RECENT_KEYS = 2048

_FILES = frozenset(b"07\0")
_WITHOUT_DATA = frozenset(b"123456")  # links, devices, folders
_LONG_NAME, _PAX = frozenset(b"L"), frozenset(b"xX")
_UNSUPPORTED = {ord("S"): "a sparse file", ord("M"): "a file continued from another volume"}


class _RecentKeys:
    """Also the first few, which come back last in an archive that is packed field by field."""

    def __init__(self) -> None:
        self._first: set[str] = set()
        self._older: set[str] = set()
        self._newer: set[str] = set()

    def repeated(self, keys: list[str]) -> str | None:
        new = set(keys)
        if len(new) < len(keys):
            return Counter(keys).most_common(1)[0][0]
        if back := new & self._first or new & self._older or new & self._newer:
            return min(back)
        self._first = self._first or set(keys[:16])
        self._newer |= new
        if len(self._newer) >= _RECENT_KEYS:
            self._older, self._newer = self._newer, set()
        return None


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
            at += BLOCK + (0 if kind in _WITHOUT_DATA else size + BLOCK - 1 & -BLOCK)
            if kind in _FILES:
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
        self._overrides: dict[str, str] = {}  # for the next file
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
        """The hot loop: a plain file with a familiar extension takes next to no calls."""
        usual, fields, overrides = tar_headers.usual_headers(data), self._fields, self._overrides
        base, length, limit, at = self.offset, len(data), self.options.max_record_bytes, 0
        sample, current, shard = self._sample, self._sample.get("__key__"), self.shard
        samples, ends = self.out.records, self.out.ends
        start, sample_end, first = self._start - base, self._end - base, len(samples)
        try:
            while (body := at + BLOCK) <= length:
                if not (header := usual.get(at)) and data[at:body] == _ZERO_BLOCK:
                    self._end_marker_at = base + at
                    break
                kind, size, name = header or tar_headers.any_header(data[at:body])

                field = None
                if kind in _FILES:
                    if overrides:
                        name, size = overrides.get("path", name), int(overrides.get("size", size))
                    key, _, extension = name.partition(".")
                    field = fields.get(extension)
                    if not field or key != current:
                        if not field or not key or key[0] == "_" or key[-1] == "/":
                            key, field = self._split(name)
                        if field and key != current:
                            if sample:
                                samples.append(sample)
                                ends.append(base + sample_end)
                            sample, current, start = {"__key__": key, "__url__": shard}, key, at
                elif kind in _WITHOUT_DATA:
                    size = 0

                stop = body + size
                if (held := stop - start if field else size) > limit:
                    raise ValueError(self.too_long(held))
                if (end := stop + BLOCK - 1 & -BLOCK) > length:
                    self.wanted = end - at
                    break
                if not field:
                    self._other_member(kind, data[body:stop])
                elif field in sample:
                    raise ValueError(f"{name!r} repeats the field {field!r} of its sample")
                else:
                    sample[field], sample_end = data[body:stop], end
                    if overrides:
                        overrides.clear()
                at = end
        except ValueError as error:
            number = self.number + len(samples) - first + 1
            raise self.error(str(error), base + at, number) from None
        finally:
            self._sample, self._start, self._end = sample, base + start, base + sample_end
            self._finish_samples(first)
        return at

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

    def _other_member(self, kind: int, body: bytes) -> None:
        if kind in _LONG_NAME:
            self._overrides["path"] = tar_headers.text(body)
        elif kind in _PAX:
            self._overrides.update(tar_headers.pax_overrides(body))
        elif kind in _UNSUPPORTED:
            raise ValueError(f"cannot read {_UNSUPPORTED[kind]}")
        elif kind not in b"Kg":  # these stand between a long name and its file
            self._overrides.clear()

    def _finish_samples(self, first: int) -> None:
        samples, _, numbers = self.out
        numbers += range(self.number + 1, self.number + 1 + len(samples) - first)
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
            self.out.ends.append(self._end)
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
