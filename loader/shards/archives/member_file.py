"""A member of an archive as a file of its own, for the readers of the other formats."""

import asyncio
from contextlib import aclosing

from loader.errors import FormatError
from loader.formats.zip_directory import HEADER_BYTES, Member
from loader.formats.zip_member import STORED, DamagedMember, Unpacker, data_start
from loader.shards.archives.archive import Archive
from loader.stores.base import Address, Bytes, ShardFile

# These are fixed, so that which records come before damage does not depend on the budget.
_STEP, SMALL_MEMBER = 128 << 10, 1 << 20
_WORTH_A_THREAD = 64 << 10


class MemberFile(ShardFile):
    """A small member is checked before any of it is given, and a large one at its end."""

    def __init__(self, archive: Archive, address: Address, member: Member) -> None:
        super().__init__(address, archive.reading.file.version)
        self._archive, self._member = archive, member
        self._data_start: int | None = None
        self._whole: bytes | None = None
        self.size, self.window = member.size, archive.reading.window
        self.seekable = can_seek_in(member)

    async def identify(self) -> None:
        """The directory has told all."""

    async def read(self, start: int, stop: int | None = None) -> Bytes:
        size = self._member.size
        if start < 0:
            start = max(0, size + start) if self.seekable else 0
        stop = size if stop is None else min(stop, size)
        try:
            if size <= SMALL_MEMBER:
                if self._whole is None:
                    self._whole = b"".join([part async for part in self._unpacked(0, size)])
                if start < stop:
                    yield self._whole[start:stop]
                return
            is_a_range = self.seekable and (start, stop) != (0, size)
            async with aclosing(
                (self._stored if is_a_range else self._unpacked)(start, stop)
            ) as it:
                async for fragment in it:
                    yield fragment
        except DamagedMember as damage:
            raise FormatError(str(damage), self.address.name) from None

    async def _stored(self, start: int, stop: int) -> Bytes:
        if (first := self._data_start) is None:
            header = self._archive.read(self._member.start, self._member.start + HEADER_BYTES)
            first = data_start(self._member, b"".join([part async for part in header]))
            self._data_start = first
        stop = min(stop, self._member.packed)
        async with aclosing(self._archive.read(first + start, first + stop)) as fragments:
            async for fragment in fragments:
                yield fragment

    async def _unpacked(self, start: int, stop: int) -> Bytes:
        member, threads = self._member, self._archive.reading.threads
        unpacker, offset = Unpacker(member, self.window.limit), 0
        is_slow = member.method != STORED and member.size >= _WORTH_A_THREAD
        async with aclosing(_in_steps(self._stored(0, member.packed))) as blocks:
            async for block in blocks:
                unpacker.feed(block)
                while offset < member.size and (
                    data := await threads.call(unpacker.read, 4 * _STEP)
                    if is_slow
                    else unpacker.read(4 * _STEP)
                ):
                    if wanted := data[max(0, start - offset) : stop - offset]:
                        yield wanted
                    offset += len(data)
                    if offset >= stop != member.size:
                        return
        unpacker.finish()


def can_seek_in(member: Member) -> bool:
    return member.method == STORED or member.size <= SMALL_MEMBER


async def _in_steps(fragments: Bytes) -> Bytes:
    rest = b""
    async with aclosing(fragments):
        async for fragment in fragments:
            data = rest + fragment
            whole = len(data) - len(data) % _STEP
            for at in range(0, whole, _STEP):
                yield data[at : at + _STEP]
                await asyncio.sleep(0)
            rest = data[whole:]
    if rest:
        yield rest
