"""What the first bytes of an MP3 file say about its length."""

import re

# This also matches the frames of raw AAC.
_FRAME = re.compile(rb"\xff[\xe0-\xff]")
_COUNTS = re.compile(rb"(?:Xing|Info)\0\0\0(.)(....)(....)", re.DOTALL)
_HAS_FRAMES, _HAS_BYTES = 1, 2


def without_tags(data: bytes) -> bytes:
    """Drop the ID3 tags at the start, which programs also put before other formats."""
    at = 0
    while data.startswith(b"ID3", at) and len(header := data[at : at + 10]) == 10:
        size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(header[:5:-1]))
        at += size + (20 if header[5] & 0x10 else 10)
    return data[at:]


def is_uncounted(data: bytes) -> bool:
    """Tell whether these are MPEG frames, with no header that counts them all."""
    if not _FRAME.match(data):
        return False
    if not (found := _COUNTS.search(data, 0, 56)):
        return True
    flags, frames, size = (int.from_bytes(field, "big") for field in found.groups())
    is_joined = flags & _HAS_BYTES and _FRAME.match(without_tags(data[size:]))
    return bool(is_joined or not (flags & _HAS_FRAMES and frames))
