"""TFRecord: a length, its checksum, the payload and its checksum, over and over."""

import io
import struct
import sys
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from loader.formats.parser import Boundary, Parser

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_HEADER_BYTES, _FOOTER_BYTES = _HEADER.size, _FOOTER.size
_MOST_KNOWN_HEADERS = 8192


def _masked(crc: Any) -> Any:
    """Mask a checksum, or an array of them."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _masked_crc(data: bytes) -> int:
    return int(_masked(crc32c(data)))


def _words(data: bytes) -> Any:
    """Return the four bytes at every offset."""
    return np.ndarray(len(data) - 3, "<u4", data, strides=1)


class _Lengths(dict[bytes, int | None]):
    """By header: its length, or None if it is not sound. Among small records, the same recur."""

    def __missing__(self, header: bytes) -> int | None:
        if len(header) < _HEADER_BYTES:
            return None
        length, crc = _HEADER.unpack(header)
        if len(self) >= _MOST_KNOWN_HEADERS:
            self.clear()
        found = self[header] = min(length, sys.maxsize) if crc == _masked_crc(header[:8]) else None
        return found


_LENGTHS = _Lengths()


def framed(payload: bytes) -> bytes:
    header = _HEADER.pack(len(payload), _masked_crc(len(payload).to_bytes(8, "little")))
    return header + payload + _FOOTER.pack(_masked_crc(payload))


class TFRecordParser(Parser):
    has_fields = False
    slice_bytes = 512 << 10
    has_boundaries = guesses_boundaries = True
    _is_lost = False  # after a skipped header, until the next sound one

    @staticmethod
    def recognises(head: bytes) -> bool:
        return _LENGTHS[head[:_HEADER_BYTES]] is not None

    def boundary(self, data: bytes, offset: int) -> Boundary | None:
        if len(data) < _HEADER_BYTES:
            return None
        # A header has a length below 2**40, and a checksum that is not mere padding.
        words = _words(data)
        for at in np.flatnonzero((words[4:-4] < 256) & (words[8:] != 0)).tolist():
            if self.recognises(data[at : at + _HEADER_BYTES]):
                return Boundary(at, at)
        return None

    def _damaged(self, cause: str, at: int) -> None:
        self.number += 1
        self.damaged(self.error(cause, self.offset + at, self.number))

    def parse(self, data: bytes, final: bool) -> int:
        if self._is_lost:
            found = self.boundary(data, 0)
            self._is_lost, self.again = not found, bool(found)
            return found.at if found else max(0, len(data) - _HEADER_BYTES)
        file, payloads = io.BytesIO(data), []
        read = file.read
        while (length := _LENGTHS[read(_HEADER_BYTES)]) is not None:
            payloads.append(read(length))
            read(_FOOTER_BYTES)
        at = self._add(data, payloads)
        if at + _HEADER_BYTES <= len(data):
            length = _LENGTHS[data[at : at + _HEADER_BYTES]]
            if length is None or length > self.options.max_record_bytes:
                cause = "the checksum of the length is wrong: damaged, or not a TFRecord file"
                self._damaged(cause if length is None else self.options.too_long(length), at)
                self._is_lost = self.again = True
                return at + 1
            self.wanted = _HEADER_BYTES + length + _FOOTER_BYTES
        if final and at < len(data):
            self._damaged(f"the file is cut: it ends {len(data) - at} bytes into a record", at)
        return at

    def _add(self, data: bytes, payloads: list[bytes]) -> int:
        """Add those before one that is cut or too long, and return the bytes that they take."""
        lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
        edges = np.append(0, np.cumsum(lengths + (_HEADER_BYTES + _FOOTER_BYTES)))
        is_unfit = (edges[1:] > len(data)) | (lengths > self.options.max_record_bytes)
        if not (count := int(np.append(is_unfit, True).argmax())):
            return 0
        crcs = np.fromiter(map(crc32c, payloads), np.uint32, count)
        is_damaged = _masked(crcs) != _words(data)[edges[1 : count + 1] - _FOOTER_BYTES]
        (records, ends, numbers), done = self.out, 0
        for stop in (*np.flatnonzero(is_damaged).tolist(), count):
            records += payloads[done:stop]
            ends.frombytes((edges[done + 1 : stop + 1] + self.offset).tobytes())
            numbers.frombytes((np.arange(stop - done, dtype=np.int64) + self.number + 1).tobytes())
            self.number, done = self.number + stop - done, stop + 1
            if stop < count:
                self._damaged("the checksum of the payload is wrong", int(edges[stop]))
        return int(edges[count])
