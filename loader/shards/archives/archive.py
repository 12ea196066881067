"""The bytes of one archive, of which its tail and a batch of small members are in hand."""

from bisect import bisect_right
from collections.abc import Iterable
from contextlib import aclosing
from operator import attrgetter, itemgetter
from typing import Self

from loader.errors import FormatError
from loader.formats.parser import refuse_a_pointer
from loader.formats.zip_directory import Member, TailTooShort, members_of
from loader.shards.readers.reading import Reading
from loader.stores.base import Bytes
from loader.util import tasks

_TAIL_BYTES = 16 << 10
_CHEAP_GAP = 32 << 10  # Fetching this much in vain costs less than another request.
_RANGES_AT_ONCE = 8


class Archive:
    def __init__(self, reading: Reading, tail: bytes) -> None:
        self.reading, self._tail = reading, tail
        self._size = reading.file.size or len(tail)
        self._held: list[tuple[int, bytes]] = []

    @classmethod
    async def opened(cls, reading: Reading) -> Self:
        """Fetch the tail, which pins the version. A source with no ranges gives all of itself."""
        return cls(reading, await reading.tail(_TAIL_BYTES, "zip archive"))

    async def members(self) -> list[Member]:
        tail, name, options = self._tail, self.reading.file.address.name, self.reading.options
        refuse_a_pointer(tail, name)
        while True:
            try:
                return await self.reading.threads.call(members_of, tail, self._size, name)
            except TailTooShort as short:
                start = short.start
            if (length := self._size - start) > max(options.max_record_bytes, 4 << 20):
                cause = f"its directory of {length} bytes is over max_record_bytes"
                raise FormatError(cause, name)
            tail = (await self._fetch((start, self._size - len(tail))))[1] + tail

    async def hold(self, members: Iterable[Member], room: int) -> None:
        """Fetch these in few ranges, in place of those before. Gaps may take `room` bytes."""
        spans: list[tuple[int, int]] = []
        for member in sorted(members, key=attrgetter("start")):
            if member.start >= self._size - len(self._tail):
                break
            if spans and (gap := member.start - spans[-1][1]) <= min(_CHEAP_GAP, room):
                spans[-1], room = (spans[-1][0], member.stop), room - max(0, gap)
            else:
                spans.append((member.start, member.stop))
        self._held = []
        self._held = await tasks.in_parallel(self._fetch, spans, _RANGES_AT_ONCE)

    def _in_hand(self, start: int, stop: int) -> bytes | None:
        at = bisect_right(self._held, start, key=itemgetter(0))
        for first, data in [*self._held[at - 1 : at], (self._size - len(self._tail), self._tail)]:
            if first <= start and stop <= first + len(data):
                return data[start - first : stop - first]
        return None

    async def read(self, start: int, stop: int) -> Bytes:
        if start >= stop:
            return
        if data := self._in_hand(start, stop):
            yield data
            return
        async with aclosing(self.reading.file.read(start, stop)) as fragments:
            async for fragment in fragments:
                yield fragment

    async def _fetch(self, span: tuple[int, int]) -> tuple[int, bytes]:
        data = b"".join([fragment async for fragment in self.reading.file.read(*span)])
        if len(data) != span[1] - span[0]:
            raise self.reading.file.changed()
        return span[0], data
