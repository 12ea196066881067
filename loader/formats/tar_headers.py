"""Tar's 512-byte headers. Each function raises ValueError, with the cause, on a bad one."""

import struct
from typing import Any, TypeAlias
from zlib import adler32

import numpy as np
from numpy.typing import NDArray

BLOCK = 512
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 136), slice(148, 156)
_KIND, _PREFIX = 156, 345
_FIELDS = struct.Struct("100s 24x 12s 20x B 100x 6s 82x 155s 12x")  # as `any_header` names them

FILES = frozenset(b"07\0")
WITHOUT_DATA = frozenset(b"123456")  # links, devices, folders

# By byte: its value as an octal digit, or a NaN that spoils any number it is part of.
_DIGIT = np.full(256, np.nan)
_DIGIT[ord("0") : ord("8")] = range(8)
_PLACES = 8.0 ** np.arange(10, -1, -1)
_BLANK_CHECKSUM = 8 * ord(" ")
_TIMES = np.frombuffer(b" mtime=\0 atime=\0 ctime=\0", "<u8")

Header: TypeAlias = tuple[int, int, str]  # kind, size, name
Array: TypeAlias = NDArray[Any]


def text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _number(field: bytes) -> int | None:
    if field[0] == 0x80:  # base 256, for sizes from 8 GiB
        return int.from_bytes(field[1:])
    digits = field.partition(b"\0")[0].strip()
    return None if digits.strip(b"01234567") else int(digits or b"0", 8)


def checksum_is_right(block: bytes) -> bool:
    field = block[_CHECKSUM]
    # Adler-32 adds up bytes natively, and half a block stays under its modulus.
    total = (adler32(block[:256], 0) & 0xFFFF) + (adler32(block[256:], 0) & 0xFFFF)
    total += _BLANK_CHECKSUM - sum(field)
    if field == b"%06o\0 " % total or (stored := _number(field)) == total:
        return True
    others = block[: _CHECKSUM.start] + block[_CHECKSUM.stop :]
    return stored == sum(memoryview(others).cast("b")) + _BLANK_CHECKSUM  # as old tars add


def any_header(block: bytes) -> Header:
    if not checksum_is_right(block):
        raise ValueError("the header's checksum is wrong: damaged, or not a tar archive")
    name, digits, kind, magic, prefix = _FIELDS.unpack(block)
    if (size := _number(digits)) is None:
        raise ValueError(f"invalid size {digits!r}")
    if prefix[0] and magic == b"ustar\0":
        return kind, size, f"{text(prefix)}/{text(name)}"
    return kind, size, text(name)


def header_if_any(block: bytes) -> Header | None:
    try:
        return any_header(block) if _number(block[_CHECKSUM]) else None
    except ValueError:
        return None


def usual_headers(data: memoryview) -> tuple[Array, Array, Array, Array]:
    """Find the offsets, kinds, sizes and names of all sound headers in the usual spelling."""
    blocks = np.frombuffer(data, np.uint8, len(data) // BLOCK * BLOCK).reshape(-1, BLOCK)
    start = _CHECKSUM.start  # six digits and a NUL; the first is 0 unless the name is exotic
    found = ((blocks[:, start] == ord("0")) & (blocks[:, start + 6] == 0)).nonzero()[0]
    headers = blocks.take(found, axis=0)
    sizes = _DIGIT.take(headers[:, _SIZE.start : _SIZE.stop - 1]).dot(_PLACES)
    stored = _DIGIT.take(headers[:, start : start + 6]).dot(_PLACES[-6:])
    headers[:, _CHECKSUM] = ord(" ")
    # Half a header's sum fits 16 bits, which is several times faster than 32.
    halves = headers.reshape(-1, 2, BLOCK // 2).sum(axis=2, dtype=np.uint16)
    usual = (
        (stored - halves[:, 0] == halves[:, 1])
        & (sizes >= 0)
        & ((headers[:, _SIZE.stop - 1] | ord(" ")) == ord(" "))
        & (headers[:, _PREFIX] == 0)
    )
    if not usual.all():
        found, headers, sizes = found[usual], headers[usual], sizes[usual]
    return found * BLOCK, headers[:, _KIND], sizes.astype(np.int64), headers[:, _NAME]


def trimmed(names: Array) -> Array:
    """Cut the rows to a width by which all names have ended, and a NUL."""
    width = len(names[-1].tobytes().partition(b"\0")[0])
    if names[:, width : width + 1].any():  # Most names are as long as their neighbours.
        width = len(names.max(axis=0).tobytes().partition(b"\0")[0])
    cut = np.zeros((len(names), width + 1), np.uint8)
    cut[:, :width] = names[:, :width]
    return cut


def texts(names: Array) -> list[str]:
    raw = names.tolist()
    decoded = b"\0".join(raw).decode("utf-8", "surrogateescape").split("\0")
    # There are more if a writer left rubbish after a name's end.
    return decoded if len(decoded) == len(raw) else list(map(text, raw))


def have_only_times(data: memoryview, starts: Array, stops: Array) -> Array:
    """Tell which PAX bodies are just lines like "30 mtime=1700000000.123456789", as most are."""
    raw, last = np.frombuffer(data, np.uint8), len(data) - 10
    words = np.ndarray(len(data) - 7, "<u8", data, strides=1)
    is_sound: Array = stops < last
    at = np.minimum(starts, last)
    for _ in _TIMES:
        if not (has_more := is_sound & (at < stops)).any():
            break
        tens, ones = raw[at] - ord("0"), raw[at + 1] - ord("0")
        end = np.minimum(at + 10 * tens + ones, last)
        is_time = (words[at + 2] & np.uint64(2**56 - 1) == _TIMES[:, None]).any(axis=0)
        is_line = (tens - 1 < 9) & (ones < 10) & is_time & (raw[end - 1] == ord("\n"))
        is_sound &= is_line | ~has_more
        at = np.where(has_more, end, at)
    is_sound &= at == stops
    return is_sound


def pax_overrides(body: bytes) -> dict[str, str]:
    """Return the path and size that a PAX header gives to the next file."""
    overrides, at = {}, 0
    while at < len(body) and body[at]:
        length, space, _ = body[at : at + 20].partition(b" ")
        end = at + int(length) if space and length.isdigit() else at
        key, equals, value = body[at + len(length) + 1 : end].partition(b"=")
        if not equals or end > len(body) or not value.endswith(b"\n"):
            raise ValueError("invalid PAX header")
        if key.startswith(b"GNU.sparse."):
            raise ValueError("cannot read a sparse file")
        if key == b"size" and not (value[:-1].isdigit() and len(value) <= 20):
            raise ValueError("invalid size in a PAX header")
        if key in (b"path", b"size"):
            overrides[key.decode()] = text(value[:-1])
        at = end
    return overrides
