"""TFRecord: a length, its checksum, the payload and its checksum, over and over."""

import struct

import numpy as np
from google_crc32c import value as crc32c

from loader.formats.parser import Boundary, Parser

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


def _masked_crc(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def framed(payload: bytes) -> bytes:
    header = _HEADER.pack(len(payload), _masked_crc(len(payload).to_bytes(8, "little")))
    return header + payload + _FOOTER.pack(_masked_crc(payload))


class TFRecordParser(Parser):
    extensions = ("tfrecord", "tfrecords", "tfrec")
    has_fields = False
    has_boundaries = guesses_boundaries = True

    @staticmethod
    def recognises(head: bytes) -> bool:
        return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _masked_crc(head[:8])

    def boundary(self, data: bytes, offset: int) -> Boundary | None:
        if len(data) < _HEADER.size:
            return None
        # At every offset: a length below 2**40, with a checksum that is not mere padding.
        words = np.ndarray(len(data) - 3, "<u4", data, strides=1)
        for at in np.flatnonzero((words[4:-4] < 256) & (words[8:] != 0)).tolist():
            if self.recognises(data[at : at + _HEADER.size]):
                return Boundary(at, at)
        return None

    def jump(self, offset: int, number: int) -> None:
        super().jump(offset, number)
        self._is_lost = False  # after a skipped header, until the next sound one

    def _damaged(self, cause: str, at: int) -> None:
        self.number += 1
        self.damaged(self.error(cause, self.offset + at, self.number))

    def parse(self, data: bytes, final: bool) -> int:
        if self._is_lost:
            found = self.boundary(data, 0)
            self._is_lost, self.again = not found, bool(found)
            return found.at if found else max(0, len(data) - _HEADER.size)
        records, ends, numbers = self.out
        at, limit = 0, self.options.max_record_bytes
        while at + _HEADER.size <= len(data):
            length, length_crc = _HEADER.unpack_from(data, at)
            is_sound = length_crc == _masked_crc(data[at : at + 8])
            if not is_sound or length > limit:
                cause = "the checksum of the length is wrong: damaged, or not a TFRecord file"
                self._damaged(self.too_long(length) if is_sound else cause, at)
                self._is_lost = self.again = True
                return at + 1
            payload_end = at + _HEADER.size + length
            end = payload_end + _FOOTER.size
            if end > len(data):
                self.wanted = end - at
                break
            payload = data[at + _HEADER.size : payload_end]
            if _FOOTER.unpack_from(data, payload_end)[0] == _masked_crc(payload):
                self.number += 1
                records.append(payload)
                ends.append(self.offset + end)
                numbers.append(self.number)
            else:
                self._damaged("the checksum of the payload is wrong", at)
            at = end
        if final and at < len(data):
            self._damaged(f"the file is cut: it ends {len(data) - at} bytes into a record", at)
        return at
