"""A file whose reads are counted and timed, whatever its store."""

from typing import Any

from loader.stats.tally import Meter, Tally
from loader.stores.base import Bytes, ShardFile


class Watched(ShardFile):
    def __init__(self, file: ShardFile, tally: Tally, meter: Meter) -> None:
        self._file, self._tally, self._meter = file, tally, meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, start: int, stop: int | None = None) -> Bytes:
        return self._tally.charged(self._meter, self._file.read(start, stop), self._count)

    def _count(self, fragment: bytes) -> None:
        self._meter.bytes += len(fragment)
