"""The directory at the end of a zip archive, which says where each member lies."""

import io
import posixpath
import stat
import struct
import zipfile
from contextlib import suppress
from operator import attrgetter

from msgspec import Struct

from loader.errors import FormatError

HEADER_BYTES = 30
_LONGEST_HEADER = HEADER_BYTES + 2 * 0xFFFF  # with its name and its extra fields
_END = b"PK\5\6"
_ENCRYPTED, _UTF8 = 0x1, 0x800
_SPLIT = "split zip archives are not supported; join the parts with `zip -s 0 a.zip --out b.zip`"


class Member(Struct, frozen=True, gc=False):
    name: str
    start: int  # of its header
    stop: int  # Its bytes end by here.
    packed: int
    size: int
    crc: int
    method: int
    is_encrypted: bool
    is_link: bool


class TailTooShort(Exception):
    """The directory needs the archive's bytes from `start` on."""

    def __init__(self, start: int) -> None:
        self.start = start


class _Tail(io.BytesIO):
    """A file of which only the end is in hand, since `zipfile` cannot wait for a fetch."""

    def __init__(self, tail: bytes, size: int) -> None:
        self._tail, self._size, self._offset = tail, size, 0

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        offset += (0, self._offset, self._size)[whence]
        if offset < 0:
            raise OSError("an offset lies before the start of the file")
        self._offset = offset
        return offset

    def read(self, size: int | None = -1) -> bytes:
        if (at := self._offset - self._size + len(self._tail)) < 0:
            raise TailTooShort(self._offset)
        data = self._tail[at : None if size is None or size < 0 else at + size]
        self._offset += len(data)
        return data


def members_of(tail: bytes, size: int, shard: str) -> list[Member]:
    """Return the files, in the order in which they are stored. Folders are left out."""
    end = tail.rfind(_END)
    if end >= 0 and tail[end + 4 : end + 6] not in (b"\0\0", b"\xff\xff", b""):
        raise FormatError(_SPLIT, shard).unskippable()
    try:
        with zipfile.ZipFile(_Tail(tail, size)) as archive:
            entries = sorted(archive.infolist(), key=attrgetter("header_offset"))
            starts = [*(entry.header_offset for entry in entries), archive.start_dir]
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, struct.error) as error:
        cause = f"its directory is damaged: {error}"
        if end < 0:
            cause = "cut, not a zip archive, or a part of a split one: it ends with no directory"
        raise FormatError(cause, shard) from None
    members = []
    for entry, following in zip(entries, starts[1:], strict=True):
        name, start, packed = _name_of(entry), entry.header_offset, entry.compress_size
        if start < 0 or start + HEADER_BYTES + packed > following:
            raise FormatError(f"damaged, or a zip bomb: {name!r} overlaps what follows it", shard)
        if not entry.orig_filename.endswith(("/", "\\")):
            members.append(
                Member(
                    name=name,
                    start=start,
                    stop=min(following, start + _LONGEST_HEADER + packed),
                    packed=packed,
                    size=entry.file_size,
                    crc=entry.CRC,
                    method=entry.compress_type,
                    is_encrypted=bool(entry.flag_bits & _ENCRYPTED),
                    is_link=stat.S_ISLNK(entry.external_attr >> 16 & 0xFFFF),
                )
            )
    return members


def _name_of(entry: zipfile.ZipInfo) -> str:
    name = entry.orig_filename
    if not (entry.flag_bits & _UTF8 or name.isascii()):
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
            name = name.encode("cp437").decode()
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
