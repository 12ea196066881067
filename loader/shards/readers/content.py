"""A shard's bytes with any compression undone, and text in UTF-8."""

import asyncio
import codecs
from collections.abc import Callable
from contextlib import aclosing

from loader.errors import FetchError, FormatError
from loader.formats.compression import (
    MAGIC_BYTES,
    NONE,
    Damaged,
    Inflater,
    compression_of,
    skippable_bytes,
    sniff,
    split_suffix,
)
from loader.formats.parser import LFS_POINTER, refuse_a_pointer
from loader.stores.base import Baton, Bytes, ShardFile
from loader.stores.window import Window
from loader.util.tasks import TimedThreads

HEAD_BYTES = 512  # enough for any format to recognise itself
_MOST_SKIPPED = 1 << 20  # in search of a frame that tells lz4 from zstd
_WORTH_A_THREAD = 16 << 10
_INPUT_BYTES = 256 << 10
_LONGEST_HEADER = 20  # A decompressor has refused a wrong magic number by this byte.
_MARK = "shardloader.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", error.end))


class Content:
    """A shard's content. If `compression` is None, the first read that starts at 0 finds it."""

    def __init__(
        self,
        file: ShardFile,
        compression: str | None,
        is_plain: Callable[[bytes], bool],
        threads: TimedThreads,
        window: Window,
        encoding: str | None = None,
    ) -> None:
        self.compression = compression
        self._file, self._is_plain = file, is_plain
        self._threads, self._fragment_bytes = threads, window.fragment_bytes
        self._budget, self._encoding = window.limit, encoding

    def read(self, start: int) -> Bytes:
        if self._encoding:
            return _as_utf8(self._read(0), self._encoding, start)
        return self._read(start)

    async def _read(self, start: int) -> Bytes:
        offset, baton = start if self.compression == NONE else 0, Baton()
        async with aclosing(self._file.read(offset)) as stored:
            fragments = stored if offset else await self._peeked(stored)
            if self.compression != NONE:
                fragments = self._decompressed(fragments, start)
            async with aclosing(fragments):
                async for baton.fragment in fragments:
                    yield baton.passed()

    async def _peeked(self, stored: Bytes) -> Bytes:
        """Refuse a pointer and find the compression. Return all of `stored`, its error included."""
        head, failure, named = b"", None, split_suffix(self._file.address.path)[1]
        try:
            async for fragment in stored:
                head += fragment
                if LFS_POINTER.startswith(head):
                    continue  # A pointer must be found before any of it can pass for a record.
                enough = MAGIC_BYTES if sniff(head) == (named or NONE) else HEAD_BYTES
                enough += min(skippable_bytes(head), _MOST_SKIPPED)
                if self.compression or len(head) >= enough:
                    break
        except FetchError as error:
            failure = error
        refuse_a_pointer(head, self._file.address.name)
        if not self.compression:
            self.compression = compression_of(head, named, self._is_plain(head[:HEAD_BYTES]))
        return _chained(Baton(head), failure, stored)

    async def _decompressed(self, stored: Bytes, start: int) -> Bytes:
        """Inflate from `start` on. On damage, read again and go through that stretch byte by byte.

        A decompressor that meets damage drops the good output of the same call. The second pass
        yields every good record, however the bytes were cut, and finds the exact offset.
        """
        careful_from = None
        while True:
            fragments, offset = self._inflate(stored, careful_from), 0
            try:
                async with aclosing(stored), aclosing(fragments):
                    async for fragment in fragments:
                        if offset + len(fragment) > start:
                            yield fragment[max(0, start - offset) :]
                        offset += len(fragment)
                return
            except Damaged as damage:
                if careful_from is not None or damage.offset == self._file.size:
                    cause, position = str(damage), f"byte {damage.offset}"
                    if damage.offset < _LONGEST_HEADER and damage.offset != self._file.size:
                        cause += "; if the file is not compressed, pass compression='none'"
                    raise FormatError(cause, self._file.address.name, position) from None
                stored, careful_from, start = self._file.read(0), damage.offset, max(start, offset)

    async def _inflate(self, stored: Bytes, careful_from: int | None) -> Bytes:
        assert self.compression
        inflater, offset = Inflater(self.compression, self._budget), 0
        async for fragment in stored:
            at = 0
            while at < len(fragment):
                step = _INPUT_BYTES
                if careful_from is not None:
                    step = max(1, min(step, careful_from - offset - at))
                data = fragment[at : at + step]
                at += len(data)
                inflater.feed(data)
                output = b""
                while not inflater.hungry:
                    if len(data) >= _WORTH_A_THREAD or len(output) == self._fragment_bytes:
                        output = await self._threads.call(inflater.read, self._fragment_bytes)
                    else:
                        output = inflater.read(self._fragment_bytes)
                    if output:
                        yield output
                if at % 1024 == 0:
                    await asyncio.sleep(0)
            offset += len(fragment)
        inflater.finish()


async def _as_utf8(fragments: Bytes, encoding: str, start: int) -> Bytes:
    """Transcode. `start` counts in the result. What does not decode becomes 0xFF, for parsers."""
    decoder, offset = codecs.getincrementaldecoder(encoding)(_MARK), 0
    async with aclosing(fragments):
        while True:
            fragment = await anext(fragments, b"")
            try:
                data = decoder.decode(fragment, not fragment).encode(errors="surrogateescape")
            except UnicodeError:  # UTF-16 with no byte-order mark
                data, fragment = b"\xff\n", b""
            if offset + len(data) > start:
                yield data[max(0, start - offset) :]
            offset += len(data)
            if not fragment:
                return


async def _chained(baton: Baton, failure: FetchError | None, rest: Bytes) -> Bytes:
    async with aclosing(rest):
        if baton.fragment:
            yield baton.passed()
        if failure:
            raise failure
        async for baton.fragment in rest:
            yield baton.passed()
