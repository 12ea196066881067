"""Whole-file compression: recognising it, undoing it a bounded fragment at a time, and doing it."""

import re
import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple


def _isal_decompressor(flag: str) -> Any:
    from isal import igzip_lib

    return igzip_lib.IgzipDecompressor(getattr(igzip_lib, flag))


def _zstd_module() -> ModuleType:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def _zstd_compressor() -> Any:
    zstd = _zstd_module()
    return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: True})


def _zstd_decompressor(limit: int) -> Any:
    zstd = _zstd_module()
    window = {zstd.DecompressionParameter.window_log_max: min(31, limit.bit_length() - 1)}
    return zstd.ZstdDecompressor(options=window)


_SKIPPABLE = rb"[\x50-\x5f]\x2a\x4d\x18"  # Both zstd and lz4 may begin with such frames.


class _Codec(NamedTuple):
    """Its compressors and decompressors have the interfaces of those in the `bz2` module."""

    magic: bytes  # a regular expression
    suffixes: tuple[str, ...]
    compressor: Callable[[], Any]
    decompressor: Callable[[int], Any]  # for one member, given the most history that it may hold


_CODECS = {
    "gzip": _Codec(
        rb"\x1f\x8b\x08",
        ("gz", "gzip", "tgz"),
        lambda: zlib.compressobj(wbits=zlib.MAX_WBITS + 16),
        lambda _: _isal_decompressor("DECOMP_GZIP"),
    ),
    "zlib": _Codec(
        rb"\x78[\x01\x5e\x9c\xda]",
        ("zlib", "zz"),
        zlib.compressobj,
        lambda _: _isal_decompressor("DECOMP_ZLIB"),
    ),
    "zstd": _Codec(
        rb"\x28\xb5\x2f\xfd|" + _SKIPPABLE,
        ("zst", "zstd", "tzst"),
        _zstd_compressor,
        _zstd_decompressor,
    ),
    "bz2": _Codec(
        rb"BZh[1-9]",
        ("bz2", "tbz2", "tbz"),
        lambda: import_module("bz2").BZ2Compressor(),
        lambda _: import_module("bz2").BZ2Decompressor(),
    ),
    "xz": _Codec(
        rb"\xfd7zXZ\x00",
        ("xz", "txz"),
        lambda: import_module("lzma").LZMACompressor(),
        lambda limit: import_module("lzma").LZMADecompressor(memlimit=limit),
    ),
    "lz4": _Codec(
        rb"\x04\x22\x4d\x18|" + _SKIPPABLE,
        ("lz4",),
        lambda: import_module("loader.formats.lz4_frames").Compressor(),
        lambda _: import_module("lz4.frame").LZ4FrameDecompressor(),
    ),
}
_BY_SUFFIX = {suffix: name for name, codec in _CODECS.items() for suffix in codec.suffixes}
NONE = "none"
COMPRESSIONS = (*_CODECS, NONE)
MAGIC_BYTES = 6
_USUAL_HISTORY = 128 << 20  # what a decompressor may hold, however small the budget


def split_suffix(path: str) -> tuple[str, str | None]:
    """Return a file's lower-case name without its compression suffix, and that compression."""
    name = path.rpartition("/")[2].lower()
    stem, _, suffix = name.rpartition(".")
    if stem and suffix in _BY_SUFFIX:
        return (f"{stem}.tar" if suffix.startswith("t") else stem), _BY_SUFFIX[suffix]
    return name, None


class _Stored:
    def compress(self, data: bytes) -> bytes:
        return data

    def flush(self) -> bytes:
        return b""


def compressor(compression: str | None) -> Any:
    return _CODECS[compression].compressor() if compression else _Stored()


def most_history(budget: int) -> int:
    return max(budget, _USUAL_HISTORY)


def decompressor(compression: str, budget: int) -> Any:
    """Make one for a single stream. "deflate" has no header, as in a zip archive."""
    if compression == "deflate":
        return _isal_decompressor("DECOMP_DEFLATE")
    return _CODECS[compression].decompressor(most_history(budget))


def skippable_bytes(head: bytes) -> int:
    """Return where the skippable frames that begin in `head` end."""
    at = 0
    while re.match(_SKIPPABLE, head[at : at + 4]):
        at += 8 + int.from_bytes(head[at + 4 : at + 8], "little")
    return at


def sniff(head: bytes) -> str:
    if (at := skippable_bytes(head)) and sniff(head[at : at + MAGIC_BYTES]) == "lz4":
        return "lz4"
    return next((name for name, codec in _CODECS.items() if re.match(codec.magic, head)), NONE)


def compression_of(head: bytes, named: str | None, is_plain: bool) -> str:
    """Believe the bytes over the name, since a download may inflate a file and keep its name.

    Bytes that are neither compressed nor in the format are damage to what the name says.
    """
    if named and (len(head) < MAGIC_BYTES or re.match(_CODECS[named].magic, head)):
        return named
    if is_plain:
        return NONE
    return found if (found := sniff(head)) != NONE else named or NONE


class Damaged(Exception):
    """The compressed data is wrong somewhere from byte `offset` on."""

    def __init__(self, cause: str, offset: int) -> None:
        super().__init__(cause)
        self.offset = offset


class Inflater:
    """`feed` it a fragment, `read` until it is `hungry` again, and `finish` at the end."""

    def __init__(self, compression: str, budget: int) -> None:
        self._name, self._new_member = compression, _CODECS[compression].decompressor
        self._most_history = most_history(budget)
        self._member: Any = None
        self._input = b""
        self._fragment_start = self._fed = 0
        self.hungry = True

    def feed(self, data: bytes) -> None:
        self._input, self.hungry = data, False
        self._fragment_start, self._fed = self._fed, self._fed + len(data)

    def read(self, max_bytes: int) -> bytes:
        """Inflate some of what was fed, perhaps to nothing. Releases the GIL."""
        parts = []
        while max_bytes and not self.hungry:  # some files have a member for each record
            parts.append(self._read_member(max_bytes))
            max_bytes -= len(parts[-1])
        return b"".join(parts)

    def _read_member(self, max_bytes: int) -> bytes:
        data, self._input = self._input, b""
        if not self._member:
            if self._fed > len(data):
                data = data.lstrip(b"\0")  # padding may follow a member
            if not data:
                self.hungry = True
                return b""
            self._member = self._new_member(self._most_history)
        try:
            output: bytes = self._member.decompress(data, max_bytes)
        except MemoryError:
            raise
        except Exception as error:  # each library has a class of its own
            cause = f"damaged, or not {self._name} data: {error}"
            if re.search("too much memory|usage limit", cause):
                cause = f"{self._name} would hold more than max_buffer_bytes of its output: {error}"
            raise Damaged(cause, self._fragment_start) from None
        if self._member.eof:
            self._input, self._member = self._member.unused_data or b"", None
        else:
            self.hungry = self._member.needs_input and len(output) < max_bytes
        return output

    def finish(self) -> None:
        if self._member:
            raise Damaged(f"the file is cut: the {self._name} data has no end", self._fed)
