"""WebDataset: a tar archive (v7, ustar, GNU or PAX) whose adjacent files make up a sample.

A sample is known to be whole only when the next key or the end marker is seen. It ends where
its last file ends, which is before any long-name or PAX header of the next sample.
"""

import struct
from typing import Any
from zlib import adler32

from loader.formats.parser import Parser

_BLOCK = 512
_ZERO_BLOCK = bytes(_BLOCK)
_END_MARKER_BYTES = 2 * _BLOCK
# name, size, checksum, type, magic, and the first byte of the name's prefix
_HEADER = struct.Struct("100s24x12s12x8sB100x6s82xB166x")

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
        fields[key], at = value, end
    return fields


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
        self._key: str | None = None
        self._sample_start = self._sample_end = offset
        self._next_name: bytes | None = None
        self._next_size: int | None = None
        self._end_marker_at: int | None = None
        # Adler-32 holds the sum of the bytes and is ten times faster than sum(). This maps a
        # checksum field to the Adler sum of a header that was verified with it.
        self._verified: dict[bytes, int] = {}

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
        unpack, verified, limit = _HEADER.unpack, self._verified, self.options.max_record_bytes
        base, length, at = self.offset, len(data), 0
        while (body := at + _BLOCK) <= length:
            header = data[at:body]
            name, size_field, checksum, kind, magic, prefixed = unpack(header)
            if verified.get(checksum) != adler32(header) & 0xFFFF:
                if header == _ZERO_BLOCK:
                    self._end_marker_at = base + at
                    break
                if not _checksum_is_right(header):
                    cause = "the header's checksum is wrong: damaged, or not a tar archive"
                    raise self.error(cause, base + at, self.number + 1)
                verified[checksum] = adler32(header) & 0xFFFF
            size = self._size(size_field, kind, base + at)

            field = None
            if kind in _FILES:
                if self._next_name is not None:
                    name = self._next_name
                else:
                    name = name.partition(b"\0")[0]
                    if prefixed and magic == b"ustar\0":
                        name = header[345:500].partition(b"\0")[0] + b"/" + name
                path = name.decode("utf-8", "surrogateescape")
                base_name = path.rfind("/") + 1
                dot = path.find(".", base_name)
                if dot > base_name and not (path.startswith("__") and _is_metadata(path)):
                    key, field = path[:dot], path[dot + 1 :].lower()
                    if key != self._key:
                        self._close_sample()
                        self._key, self._sample_start = key, base + at
                        self._sample = {"__key__": key, "__url__": self.shard}

            held = size if field is None else base + at + size - self._sample_start
            if held > limit:
                raise self.too_long(held, base + at, self.number + 1)
            end = body + (size + _BLOCK - 1 & -_BLOCK)
            if end > length:
                self.wanted = end - at
                break
            if field is not None:
                if field in self._sample:
                    cause = f"{path!r} repeats the field {field!r} of its sample"
                    raise self.error(cause, base + at, self.number + 1)
                self._sample[field] = data[body : body + size]
                self._sample_end = base + end
                self._next_name = self._next_size = None
            else:
                self._other_member(kind, data[body : body + size], base + at)
            at = end
        return at

    def _size(self, field: bytes, kind: int, offset: int) -> int:
        if kind in _WITHOUT_DATA:
            return 0
        if self._next_size is not None and kind in _FILES:
            return self._next_size
        try:
            return _number(field)
        except ValueError:
            raise self.error(f"invalid size {field!r}", offset, self.number + 1) from None

    def _other_member(self, kind: int, body: bytes, offset: int) -> None:
        unsupported = _UNSUPPORTED.get(kind)
        if kind in _LONG_NAME:
            self._next_name = body.partition(b"\0")[0]
        elif kind in _PAX:
            try:
                fields = _pax_fields(body)
                if b"size" in fields:
                    self._next_size = abs(int(fields[b"size"]))
            except ValueError:
                raise self.error("invalid PAX header", offset, self.number + 1) from None
            self._next_name = fields.get(b"path", self._next_name)
            if b"GNU.sparse." in body:
                unsupported = _UNSUPPORTED[ord("S")]
        elif kind not in b"Kg":  # these stand between a long name and its file
            self._next_name = self._next_size = None
        if unsupported:
            raise self.error(f"cannot read {unsupported}", offset, self.number + 1)

    def _close_sample(self) -> None:
        if sample := self._sample:
            if columns := self.options.columns:
                kept = ("__key__", "__url__", *columns)
                sample = {name: sample[name] for name in kept if name in sample}
            self.number += 1
            self.out.records.append(sample)
            self.out.ends.append(self._sample_end)
            self.out.numbers.append(self.number)
            self._sample, self._key = {}, None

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


def _is_metadata(path: str) -> bool:
    top = path.partition("/")[0]
    return top.endswith("__") or top == "__MACOSX"
