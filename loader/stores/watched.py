"""A file whose reads are counted and timed, whatever its store."""

from contextlib import aclosing
from typing import Any

from loader.stats.tally import Meter, Tally
from loader.stores.base import Bytes, ShardFile


class Watched(ShardFile):
    def __init__(self, file: ShardFile, tally: Tally, meter: Meter) -> None:
        self._file, self._tally, self._meter = file, tally, meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    async def read(self, start: int, stop: int | None = None) -> Bytes:
        async with aclosing(self._file.read(start, stop)) as fragments:
            while True:
                try:
                    fragment = await self._tally.timed(self._meter, anext(fragments))
                except StopAsyncIteration:
                    return
                self._meter.bytes += len(fragment)
                yield fragment
