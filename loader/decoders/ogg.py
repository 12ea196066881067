"""Checking the pages of an Ogg file, since its decoders pass over a bad one in silence."""

import struct
import zlib

_PAGE = struct.Struct("<4sxB8xII4sB")
_FIRST, _LAST = 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with the bits in the other order, and with no inversions."""
    blanked = (page[:22] + bytes(4) + page[26:]).translate(_MIRRORED)
    mirrored = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_MIRRORED)


def count_streams(data: bytes) -> int:
    """Refuse a file with a page that is damaged, cut or missing.

    Recorders often leave the last page unmarked, so a file may end after any whole page.
    """
    at, streams, flags = 0, 0, 0
    numbers: dict[int, int] = {}
    while at < len(data):
        if not data.startswith(b"OggS", at) or at + _PAGE.size > len(data):
            if flags & _LAST:  # A tag follows the sound.
                break
            raise ValueError(f"the file is damaged or cut short at byte {at:,}")
        _, flags, serial, number, checksum, segments = _PAGE.unpack_from(data, at)
        body = at + _PAGE.size + segments
        end = body + sum(data[at + _PAGE.size : body])
        is_next = flags & _FIRST or numbers.get(serial) == number - 1
        if not is_next or end > len(data) or _checksum(data[at:end]) != checksum:
            raise ValueError(f"the file is damaged or cut short at byte {at:,}")
        numbers[serial], streams, at = number, streams + bool(flags & _FIRST), end
    return streams
