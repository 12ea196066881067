"""Tar's 512-byte headers. Each function raises ValueError, with the cause, on a bad one."""

from typing import TypeAlias

import numpy as np

BLOCK = 512
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 136), slice(148, 156)
_KIND, _MAGIC, _PREFIX = 156, slice(257, 263), slice(345, 500)

# By byte: its value as an octal digit, or a NaN that spoils any number it is part of.
_DIGIT = np.full(256, np.nan)
_DIGIT[ord("0") : ord("8")] = range(8)
_PLACES = 8.0 ** np.arange(10, -1, -1)

Header: TypeAlias = tuple[int, int, str]  # kind, size, name


def text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _number(field: bytes) -> int | None:
    if field[0] == 0x80:  # base 256, for sizes from 8 GiB
        return int.from_bytes(field[1:])
    digits = field.partition(b"\0")[0].strip()
    return None if digits.strip(b"01234567") else int(digits or b"0", 8)


def checksum_is_right(block: bytes) -> bool:
    summed = block[: _CHECKSUM.start] + b" " * 8 + block[_CHECKSUM.stop :]
    stored = _number(block[_CHECKSUM])
    return stored == sum(summed) or stored == sum(memoryview(summed).cast("b"))


def any_header(block: bytes) -> Header:
    if not checksum_is_right(block):
        raise ValueError("the header's checksum is wrong: damaged, or not a tar archive")
    size, name = _number(block[_SIZE]), text(block[_NAME])
    if size is None:
        raise ValueError(f"invalid size {block[_SIZE]!r}")
    if block[_MAGIC] == b"ustar\0" and (prefix := text(block[_PREFIX])):
        name = f"{prefix}/{name}"
    return block[_KIND], size, name


def header_if_any(block: bytes) -> Header | None:
    try:
        return any_header(block) if _number(block[_CHECKSUM]) else None
    except ValueError:
        return None


def usual_headers(data: bytes) -> dict[int, Header]:
    """By offset, the blocks that are sound headers as the common writers spell them.

    Checking all at once is far faster than `any_header`, which gets the rest.
    """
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
        & (headers[:, _PREFIX.start] == 0)
    )
    if not usual.all():
        found, headers, sizes = found[usual], headers[usual], sizes[usual]
    raw_names = headers[:, _NAME].view("S100")[:, 0].tolist()
    names = b"\0".join(raw_names).decode("utf-8", "surrogateescape").split("\0")
    if len(names) != len(found):  # a writer left rubbish after a name's end
        names = list(map(text, raw_names))
    fields = zip(headers[:, _KIND].tolist(), sizes.astype(np.int64).tolist(), names, strict=True)
    return dict(zip((found * BLOCK).tolist(), fields, strict=True))


def pax_overrides(body: bytes) -> dict[str, str]:
    """The path and size that a PAX header gives to the next file."""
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
