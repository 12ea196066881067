"""A shard's bytes in blocks of one size, for a reader that jumps about. This runs on the loop."""

import asyncio
from collections import OrderedDict
from contextlib import aclosing

from loader.errors import FetchError
from loader.formats.parser import refuse_a_pointer
from loader.stores.base import Bytes, ShardFile
from loader.stores.window import MIB, Window

_LARGEST_BLOCK, _MOST_HELD = 128 << 10, 32 * MIB
_RUNS_HELD = 4  # so that a few columns can be read side by side


class Blocks:
    """It keeps the blocks that were used last, and fetches more at once the longer a run is.

    A source that cannot serve ranges is read once from front to back, and more of it is kept.
    """

    def __init__(self, file: ShardFile, window: Window) -> None:
        self.block_bytes = min(window.fragment_bytes, _LARGEST_BLOCK)
        self.size: int | None = None
        self._file, self._window = file, window
        self._held: OrderedDict[int, bytes] = OrderedDict()
        self._room = max(_RUNS_HELD, min(window.share // 2, _MOST_HELD) // self.block_bytes)
        self._stream: Bytes | None = None
        self._streamed, self._rest = 0, b""  # whole blocks, and the bytes after them

    async def open(self, active: asyncio.Event) -> None:
        """Find the size and the version. Asking for the end also makes a cache copy the file."""
        self._stream = self._file.read(-self.block_bytes)
        tail = await anext(self._stream, b"")
        if tail and not self._file.seekable:
            await active.wait()  # Only the shards of the cycle may hold that much.
            self._room = max(self._room, self._window.whole_file_bytes // self.block_bytes)
            self._rest = tail
            refuse_a_pointer(tail, self._file.address.name)
            return
        tail += b"".join([fragment async for fragment in self._stream])
        if tail and self._file.size is None:
            self._stream = self._file.read(0)
            return
        self._stream, self.size = None, self._file.size or 0
        if len(tail) == self.size:
            refuse_a_pointer(tail, self._file.address.name)
        if self.size:
            last, length = divmod(self.size - 1, self.block_bytes)
            self._held[last] = tail[-length - 1 :]

    async def aclose(self) -> None:
        self._held.clear()
        if self._stream:
            await self._stream.aclose()

    async def find_size(self) -> int:
        self.size = self._file.size if self.size is None else self.size
        while self.size is None:
            await self._stream_on()
        return self.size

    def held(self, index: int) -> bytes | None:
        """Return a block that needs no fetch. Another thread may ask, while no fetch is running."""
        if (block := self._held.get(index)) is not None:
            self._held.move_to_end(index)
        elif self.size is not None and index * self.block_bytes >= self.size:
            return b""
        return block

    async def fetch(self, index: int, needed: int) -> bytes:
        """Return a block, to a reader that is sure to want `needed` blocks from there on."""
        if not self._stream:
            await self._fetch_run(index, needed)
        while (block := self.held(index)) is None:
            if index < self._streamed:
                raise FetchError(
                    "its source cannot serve ranges, and the reader went back further than its "
                    f"share of the budget holds ({self._room * self.block_bytes} bytes); "
                    "pass cache=DIR, or raise max_buffer_bytes",
                    self._file.address.name,
                    f"byte {index * self.block_bytes}",
                )
            await self._stream_on()
        return block

    async def _fetch_run(self, index: int, needed: int) -> None:
        assert self.size is not None
        most = self._room // _RUNS_HELD
        behind = next((n for n in range(most) if index - n - 1 not in self._held), most)
        length = min(most, max(needed, 2 * behind))
        length = next((n for n in range(1, length) if index + n in self._held), length)
        start, rest = index * self.block_bytes, b""
        stop = min(self.size, start + length * self.block_bytes)
        async with aclosing(self._file.read(start, stop)) as fragments:
            async for fragment in fragments:
                index, rest = self._keep_whole_blocks(index, rest + fragment)
        if index * self.block_bytes + len(rest) != stop:
            raise self._file.changed()
        if rest:
            self._keep(index, rest)

    async def _stream_on(self) -> None:
        assert self._stream
        fragment = await anext(self._stream, b"")
        self._streamed, self._rest = self._keep_whole_blocks(self._streamed, self._rest + fragment)
        if not fragment:
            self.size = self._streamed * self.block_bytes + len(self._rest)
            self._keep(self._streamed, self._rest)

    def _keep_whole_blocks(self, index: int, data: bytes) -> tuple[int, bytes]:
        count, step = len(data) // self.block_bytes, self.block_bytes
        for n in range(count):
            self._keep(index + n, data[n * step : (n + 1) * step])
        return index + count, data[count * step :]

    def _keep(self, index: int, block: bytes) -> None:
        self._held[index] = block
        if len(self._held) > self._room:
            self._held.popitem(last=False)
