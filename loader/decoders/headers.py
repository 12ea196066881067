"""Holding a sound or a video to the length in its header.

Both libsndfile and FFmpeg take what is there of a file that was cut, and say nothing.
"""

import re
from collections.abc import Callable, Iterator
from typing import Literal

Order = Literal["little", "big"]

# A program that writes to a pipe cannot go back to the header, and leaves 0 or some huge size.
_STREAMED = 0x7E000000
_CHUNK_NAME = re.compile(rb"[A-Za-z][\w ]{3}")
_SPHERE_FIELD = re.compile(rb"^(sample_count|channel_count|sample_n_bytes) -\w+ (\d+)", re.M)
_MPEG_LAYER_3 = 0x55
_SAMPLE_COUNT = re.compile(rb"stsz\0{4}....|trun[\0\1]\0[\0-\x0f][\0\1\4\5]", re.DOTALL)
_SAMPLES_PER_BYTE = 8  # QuickTime's old sound codecs count each sample as a frame.


def checked(data: bytes) -> bytes:
    """Refuse a file that was cut. Return it in the form that its decoder reads in full."""
    if data[:4] in (b"RIFF", b"RIFX", b"RF64", b"BW64") and data[8:12] == b"WAVE":
        return _wave(data)
    _check(data, _END.get(data[:4], _boxes_end)(data))
    return data


def _check(data: bytes, end: int) -> None:
    if end > len(data):
        raise ValueError(f"the file is cut short: it has {len(data):,} of at least {end:,} bytes")


def _number(data: bytes, at: int, width: int = 4, order: Order = "big") -> int:
    return int.from_bytes(data[at : at + width], order)


def _end(start: int, size: int) -> int:
    return start + size if size < _STREAMED else 0


def _chunks(data: bytes, order: Order) -> Iterator[tuple[bytes, int, int]]:
    """Give the name, start and size of each chunk of a RIFF or IFF file."""
    at = 12
    while at + 8 <= len(data) and any(name := data[at : at + 4]):
        size = _number(data, at + 4, 4, order)
        yield name, at + 8, size
        at += 8 + size + size % 2


def _wave(data: bytes) -> bytes:
    order: Order = "big" if data.startswith(b"RIFX") else "little"
    whole, long_size_at, codec = _number(data, 4, 4, order) + 8, 0, 0
    for name, start, size in _chunks(data, order):
        if name == b"ds64":
            whole, long_size_at = _number(data, start, 8, order) + 8, start + 8
        elif name == b"fmt ":
            codec = _number(data, start, 2, order)
        elif name == b"data":
            size_at, width = (long_size_at, 8) if long_size_at else (start - 4, 4)
            size, rest = _number(data, size_at, width, order), len(data) - start
            is_open = size >> 62 if long_size_at else size >= _STREAMED and size > rest
            if is_open or (size == 0 and rest and not _is_chunk(data, start, order)):
                size = rest
                data = data[:size_at] + size.to_bytes(width, order) + data[size_at + width :]
            elif whole != len(data):  # Some programs get only the size of the samples wrong.
                _check(data, start + size)
            return data[start : start + size] if codec == _MPEG_LAYER_3 else data
    _check(data, _end(0, whole))
    return data


def _is_chunk(data: bytes, at: int, order: Order) -> bool:
    fits = at + 8 + _number(data, at + 4, 4, order) <= len(data)
    return fits and bool(_CHUNK_NAME.match(data, at))


def _riff_end(data: bytes) -> int:
    """An AVI file of over a gigabyte has several parts."""
    at = 0
    while data.startswith(b"RIFF", at) and (
        end := _end(at + 8, _number(data, at + 4, 4, "little"))
    ):
        at = end
    return at


def _aiff_end(data: bytes) -> int:
    ends = (_end(at, size) for name, at, size in _chunks(data, "big") if name == b"SSND")
    return next(ends, 0)


def _wave64_end(data: bytes) -> int:
    at = 40
    while 24 <= (size := _number(data, at + 16, 8, "little")) < 1 << 62:
        if data.startswith(b"data", at):
            return at + size
        at += size + -size % 8
    return 0


def _caf_end(data: bytes) -> int:
    at = 8
    while 0 < (size := _number(data, at + 4, 8)) < 1 << 62:
        if data.startswith(b"data", at):
            return at + 12 + size
        at += 12 + size
    return 0


def _sphere_end(data: bytes) -> int:
    start = int(data[8:16]) if data[8:16].strip().isdigit() else 0
    fields = dict(_SPHERE_FIELD.findall(data, 0, start))
    if data.find(b"embedded-", 0, start) >= 0:  # The samples are compressed.
        return 0
    count, width = int(fields.get(b"sample_count", 0)), int(fields.get(b"sample_n_bytes", 0))
    return start + count * width * int(fields.get(b"channel_count", 1))


def _matroska_end(data: bytes) -> int:
    """A recorder leaves the sizes of the segment and its clusters open, but not those within."""
    at = 0
    while at + 1 < len(data) and data[at] >= 0x10:
        at += 9 - data[at].bit_length()
        if at >= len(data) or not data[at]:
            break
        width = 9 - data[at].bit_length()
        unknown = (1 << 7 * width) - 1
        size, is_segment = _number(data, at, width) & unknown, data[at - 4 : at] == b"\x18S\x80g"
        at += width + (0 if size == unknown else size)
        if is_segment and size != unknown:
            break
    return at


def _boxes_end(data: bytes) -> int:
    """MP4 and its kin are a row of boxes. Any other file claims nothing."""
    at = 0
    if data[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        while (size := _number(data, at)) and _CHUNK_NAME.match(data, at + 4):
            size = _number(data, at + 8, 8) if size == 1 else size
            if at + size > len(data) and data[at + 4 : at + 8] not in (b"mdat", b"moov", b"moof"):
                break  # Phones and editors append notes that are no boxes.
            if data[at + 4 : at + 8] in (b"moov", b"moof"):
                _check_counts(data, at, min(at + size, len(data)))
            at += max(size, 8)
    return at


def _check_counts(data: bytes, start: int, end: int) -> None:
    """FFmpeg makes an index of this length as it opens the file, before any limit can apply."""
    for found in _SAMPLE_COUNT.finditer(data, start, end):
        if (count := _number(data, found.end())) > _SAMPLES_PER_BYTE * len(data):
            raise ValueError(f"the file is too short for its {count:,} frames")


_END: dict[bytes, Callable[[bytes], int]] = {
    b"RIFF": _riff_end,
    b"FORM": _aiff_end,
    b"riff": _wave64_end,
    b"caff": _caf_end,
    b"NIST": _sphere_end,
    b".snd": lambda data: _end(_number(data, 4), _number(data, 8)),
    b"dns.": lambda data: _end(_number(data, 4, 4, "little"), _number(data, 8, 4, "little")),
    b"\x1aE\xdf\xa3": _matroska_end,
}
