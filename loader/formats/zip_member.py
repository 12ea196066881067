"""One member of a zip archive: its header, its compression and its checksum."""

import struct
import zlib
from typing import Any

from loader.formats import compression
from loader.formats.zip_directory import HEADER_BYTES, Member

STORED = 0
_LZMA = 14
_CODECS = {8: "deflate", 12: "bz2", 93: "zstd"}
_UNSUPPORTED = {1: "Shrink", 6: "Implode", 9: "Deflate64", 95: "xz", 98: "PPMd"}


class DamagedMember(Exception):
    """The member's bytes do not agree with the directory."""


def refusal(member: Member) -> str | None:
    """Say why a member cannot be read, though it may be sound."""
    if member.is_encrypted:
        return "it is encrypted, which is not supported; pack it again with no password"
    if member.method in (STORED, _LZMA, *_CODECS):
        return None
    method = _UNSUPPORTED.get(member.method, f"method {member.method}")
    return f"it is compressed with {method}, which is not supported; pack it again with Deflate"


def data_start(member: Member, header: bytes) -> int:
    """Only the lengths are taken from the header, since its sizes may follow the data."""
    if len(header) < HEADER_BYTES or not header.startswith(b"PK\3\4"):
        raise DamagedMember("its header is damaged")
    start: int = member.start + HEADER_BYTES + sum(struct.unpack_from("<HH", header, 26))
    if start + member.packed > member.stop:
        raise DamagedMember("its header is damaged: it overlaps the next member")
    return start


class Unpacker:
    """`feed` it a block, `read` until nothing comes, and `finish` at the end.

    It never gives more than the size that the directory tells.
    """

    def __init__(self, member: Member, budget: int) -> None:
        self._member, self._budget = member, budget
        self._decompressor: Any = None
        self._input, self._left, self._crc = b"", member.size, 0

    def feed(self, data: bytes) -> None:
        self._input = data

    def read(self, max_bytes: int) -> bytes:
        data, self._input = self._input, b""
        if self._member.method != STORED and self._left:
            data = self._decompress(data, min(max_bytes, self._left))
        data = data[: self._left]
        self._left, self._crc = self._left - len(data), zlib.crc32(data, self._crc)
        return data

    def finish(self) -> None:
        if self._left:
            raise DamagedMember(f"it is damaged: its data ends {self._left} bytes early")
        if self._crc != self._member.crc:
            raise DamagedMember("it is damaged: its CRC is wrong")

    def _decompress(self, data: bytes, max_bytes: int) -> bytes:
        try:
            if self._decompressor is None and self._member.method == _LZMA:
                self._decompressor, data = self._lzma(data[4:9]), data[9:]
            elif self._decompressor is None:
                codec = _CODECS[self._member.method]
                self._decompressor = compression.decompressor(codec, self._budget)
            if self._decompressor.eof:
                return b""
            output: bytes = self._decompressor.decompress(data, max_bytes)
        except MemoryError:
            raise
        except Exception as error:  # Each library has a class of its own.
            raise DamagedMember(f"it cannot be decompressed: {error}") from None
        return output

    def _lzma(self, properties: bytes) -> Any:
        import lzma

        bits, history = struct.unpack("<BI", properties)
        history = min(history, max(self._member.size, 4096))
        if history > compression.most_history(self._budget):
            raise ValueError("LZMA would hold more than max_buffer_bytes of its output")
        settings = {"lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45, "dict_size": history}
        filters = [{"id": lzma.FILTER_LZMA1, **settings}]
        return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=filters)
