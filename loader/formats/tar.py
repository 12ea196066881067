"""WebDataset: a tar archive (v7, ustar, GNU or PAX) whose adjacent files make up a sample.

A sample is known to be whole only when the next key or the end marker is seen. It ends where
its last file ends, which is before any long-name or PAX header of the next sample.
"""

import struct
from typing import Any, TypeVar

from isal.isal_zlib import adler32

from loader.formats.parser import Parser

T = TypeVar("T")

_MEMO_ENTRIES = 2048
_BLOCK = 512
_ZERO_BLOCK = bytes(_BLOCK)
_END_MARKER_BYTES = 2 * _BLOCK
# name, size, checksum, type, and the first byte of the name's prefix
_HEADER = struct.Struct("100s24x12s12x8sB188xB166x")

_FILES = frozenset(b"07\0")
_WITHOUT_DATA = frozenset(b"123456")  # links, devices, folders
_LONG_NAME, _PAX = frozenset(b"L"), frozenset(b"xX")
_UNSUPPORTED = {ord("S"): "a sparse file", ord("M"): "a file continued from another volume"}


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # base 256, for sizes from 8 GiB
        return int.from_bytes(field[1:])
    digits = field.partition(b"\0")[0].strip()
    if digits and not digits.isdigit():
        raise ValueError(digits)
    return int(digits or b"0", 8)


def _checksum_is_right(header: bytes) -> bool:
    summed = header[:148] + b" " * 8 + header[156:]
    try:
        stored = _number(header[148:156])
    except ValueError:
        return False
    return stored == sum(summed) or stored == sum(memoryview(summed).cast("b"))


def _pax_fields(body: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while at < len(body) and body[at]:
        space = body.index(b" ", at)
        end = at + int(body[at:space])
        if not space < end <= len(body) or body[end - 1] != ord("\n"):
            raise ValueError(body)
        key, value = body[space + 1 : end - 1].split(b"=", 1)
        if key == b"size" and not (value.isdigit() and len(value) < 20):
            raise ValueError(value)
        if key in (b"path", b"size"):
            fields[key] = value
        at = end
    return fields


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _is_metadata(key: bytes) -> bool:
    top, slash, _ = key.partition(b"/")
    return bool(slash) and (top.endswith(b"__") or top == b"__MACOSX")


def _remember(memo: dict[bytes, T], key: bytes, value: T) -> T:
    if len(memo) >= _MEMO_ENTRIES:
        memo.clear()
    memo[key] = value
    return value


class TarParser(Parser):
    extensions = ("tar",)
    unit = "sample"
    slice_bytes = 1 << 20

    @staticmethod
    def recognises(head: bytes) -> bool:
        return len(head) >= _BLOCK and _checksum_is_right(head[:_BLOCK])

    def jump(self, offset: int, number: int) -> None:
        super().jump(offset, number)
        self._sample: dict[str, Any] = {}
        self._key: bytes | None = None
        self._start = self._end = offset  # of the sample
        self._overrides: dict[bytes, bytes] | None = None  # for the next file, by PAX keyword
        self._end_marker_at: int | None = None
        # Headers repeat themselves, and a look-up is much faster than working these out.
        # Adler-32 holds a header's sum: `_sums` has it for each checksum field verified.
        self._sums: dict[bytes, int] = {}
        self._sizes: dict[bytes, int] = {}
        self._fields: dict[bytes, str] = {}

    def parse(self, data: bytes, final: bool) -> int:
        at = self._members(data) if self._end_marker_at is None else 0
        if self._end_marker_at is not None:
            return self._padding(data, at, self._end_marker_at, final)
        if final:
            missing = "in the middle of a file" if at < len(data) else "with no end marker"
            cause = f"the archive is cut: it ends {missing}"
            if self.offset + len(data) < _BLOCK:
                cause = f"cut, or not a tar archive: it has only {len(data)} bytes"
            raise self.error(cause, self.offset + at, self.number + 1)
        return at

    def _members(self, data: bytes) -> int:
        """The hot loop. Whatever is not a plain file with a short name leaves it by a call."""
        unpack, sums, sizes, fields = _HEADER.unpack, self._sums, self._sizes, self._fields
        base, length, limit, at = self.offset, len(data), self.options.max_record_bytes, 0
        while (body := at + _BLOCK) <= length:
            header = data[at:body]
            name, size_text, checksum, kind, prefixed = unpack(header)
            if sums.get(checksum) != adler32(header) & 0xFFFF:
                if header == _ZERO_BLOCK:
                    self._end_marker_at = base + at
                    break
                self._verify(header, checksum, base + at)
            size = sizes.get(size_text) or self._size(size_text, base + at)

            field = None
            if kind in _FILES:
                name = name.partition(b"\0")[0]
                if prefixed or self._overrides:
                    name, size = self._in_full(header, name, size)
                folder, slash, base_name = name.rpartition(b"/")
                stem, dot, extension = base_name.partition(b".")
                key = folder + slash + stem if slash else stem
                if stem and dot and (key == self._key or self._begin_sample(key, base + at)):
                    field = fields.get(extension) or self._field(extension)
            elif kind in _WITHOUT_DATA:
                size = 0

            end = body + (size + _BLOCK - 1 & -_BLOCK)
            if size > limit or (field is not None and base + body + size - self._start > limit):
                raise self.too_long(size, base + at, self.number + 1)
            if end > length:
                self.wanted = end - at
                break
            if field is None:
                self._other_member(kind, data[body : body + size], base + at)
            elif field in self._sample:
                cause = f"{_text(name)!r} repeats the field {field!r} of its sample"
                raise self.error(cause, base + at, self.number + 1)
            else:
                self._sample[field] = data[body : body + size]
                self._end, self._overrides = base + end, None
            at = end
        return at

    def _verify(self, header: bytes, checksum: bytes, offset: int) -> None:
        if not _checksum_is_right(header):
            cause = "the header's checksum is wrong: damaged, or not a tar archive"
            raise self.error(cause, offset, self.number + 1)
        _remember(self._sums, checksum, adler32(header) & 0xFFFF)

    def _size(self, text: bytes, offset: int) -> int:
        try:
            return _remember(self._sizes, text, _number(text))
        except ValueError:
            raise self.error(f"invalid size {text!r}", offset, self.number + 1) from None

    def _field(self, extension: bytes) -> str:
        return _remember(self._fields, extension, _text(extension).lower())

    def _in_full(self, header: bytes, name: bytes, size: int) -> tuple[bytes, int]:
        """A file's name and size, where they do not fit in their fields."""
        if header[257:263] == b"ustar\0" and (prefix := header[345:500].partition(b"\0")[0]):
            name = prefix + b"/" + name
        overrides = self._overrides or {}
        return overrides.get(b"path", name), int(overrides.get(b"size", size))

    def _begin_sample(self, key: bytes, offset: int) -> bool:
        """Return False for a key that belongs to no sample."""
        if key[:2] == b"__" and _is_metadata(key):
            return False
        self._close_sample()
        self._key, self._start = key, offset
        self._sample = {"__key__": key.decode("utf-8", "surrogateescape"), "__url__": self.shard}
        return True

    def _other_member(self, kind: int, body: bytes, offset: int) -> None:
        unsupported = _UNSUPPORTED.get(kind)
        if kind in _LONG_NAME:
            self._overrides = {**(self._overrides or {}), b"path": body.partition(b"\0")[0]}
        elif kind in _PAX:
            try:
                self._overrides = {**(self._overrides or {}), **_pax_fields(body)}
            except ValueError:
                raise self.error("invalid PAX header", offset, self.number + 1) from None
            if b"GNU.sparse." in body:
                unsupported = _UNSUPPORTED[ord("S")]
        elif kind not in b"Kg":  # these stand between a long name and its file
            self._overrides = None
        if unsupported:
            raise self.error(f"cannot read {unsupported}", offset, self.number + 1)

    def _close_sample(self) -> None:
        if sample := self._sample:
            if columns := self.options.columns:
                kept = ("__key__", "__url__", *columns)
                sample = {name: sample[name] for name in kept if name in sample}
            records, ends, numbers = self.out
            self.number += 1
            records.append(sample)
            ends.append(self._end)
            numbers.append(self.number)
            self._sample = {}

    def _padding(self, data: bytes, at: int, marker_at: int, final: bool) -> int:
        """Only zeros may follow the end marker, or records there would be lost unseen."""
        zeros_end = self.offset + len(data) - len(data[at:].lstrip(b"\0"))
        if zeros_end - marker_at >= _END_MARKER_BYTES:
            self._close_sample()
        elif final and zeros_end == self.offset + len(data):
            self._close_sample()
            raise self.error("the archive is cut: it ends inside its end marker", zeros_end)
        if zeros_end < self.offset + len(data):
            cause = "data follows a block of zeros: damaged, or two archives joined with cat"
            raise self.error(cause, marker_at)
        return len(data)
