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

    def parse(self, data: bytes, final: bool) -> int:
        records, ends, numbers = self.out
        at = 0
        while at + _HEADER.size <= len(data):
            length, length_crc = _HEADER.unpack_from(data, at)
            if length_crc != _masked_crc(data[at : at + 8]):
                cause = "the checksum of the length is wrong: damaged, or not a TFRecord file"
                raise self.error(cause, self.offset + at, self.number + 1)
            if length > self.options.max_record_bytes:
                raise self.error(self.too_long(length), self.offset + at, self.number + 1)
            payload_end = at + _HEADER.size + length
            end = payload_end + _FOOTER.size
            if end > len(data):
                self.wanted = end - at
                break
            payload = data[at + _HEADER.size : payload_end]
            if _FOOTER.unpack_from(data, payload_end)[0] != _masked_crc(payload):
                cause = "the checksum of the payload is wrong"
                raise self.error(cause, self.offset + at, self.number + 1)
            self.number += 1
            records.append(payload)
            ends.append(self.offset + end)
            numbers.append(self.number)
            at = end
        if final and at < len(data):
            cause = f"the file is cut: it ends {len(data) - at} bytes into a record"
            raise self.error(cause, self.offset + at, self.number + 1)
        return at
