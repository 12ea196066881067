"""What a reader is given to read one shard."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from loader.errors import FetchError, FormatError
from loader.formats import FORMATS, parser_for
from loader.formats.compression import split_suffix
from loader.formats.parser import FormatOptions, Parser
from loader.shards.readers.content import Content
from loader.stages.parts.cues import Cues
from loader.stats.tally import Tally
from loader.stores.base import ShardFile
from loader.stores.window import LARGEST_FRAGMENT, Window
from loader.util.tasks import CORES, Threads, TimedThreads

if TYPE_CHECKING:
    from loader.formats.parquet import ParquetShard

# Each thread grows a heap of its own, so there are no more than can be busy.
_MOST_THREADS = 8
_MOST_SHORT_READS = 64

# glibc would give each freed fragment back to the system, which then has to clear its pages again.
# It keeps twice the size of the largest block that it has seen freed, so we free a large one.
bytes(8 * LARGEST_FRAGMENT)


@dataclass
class Footer:
    """The first piece of a Parquet shard to get here parses it for the others."""

    nbytes: int
    parsing: asyncio.Lock = field(default_factory=asyncio.Lock)
    shard: "ParquetShard | None" = None


class SharedByReaders(AsyncExitStack):
    """What all the readers of one iteration share."""

    def __init__(self) -> None:
        super().__init__()
        # Interleaving keeps the loop busy, so it needs a core. With a sole shard, it mostly waits.
        self.beside_the_loop = self.enter_context(Threads(min(_MOST_THREADS, max(1, CORES - 1))))
        self.on_all_cores = self.enter_context(Threads(min(_MOST_THREADS, CORES)))
        self.short_reads = asyncio.Semaphore(_MOST_SHORT_READS)
        self.footers: dict[Hashable, Footer] = {}  # the last used comes last


@dataclass(frozen=True)
class Reading:
    file: ShardFile
    uncached: ShardFile
    format: str
    compression: str | None
    options: FormatOptions
    threads: TimedThreads
    tally: Tally
    cues: Cues
    footers: dict[Hashable, Footer]

    @classmethod
    def alone(
        cls,
        file: ShardFile,
        format: str,
        compression: str | None,
        options: FormatOptions,
        threads: Threads,
    ) -> "Reading":
        """Make one for a look at a shard that is no part of an interleave."""
        cues, untimed = Cues.outside_a_ring(), TimedThreads(threads, lambda seconds: None)
        return cls(file, file, format, compression, options, untimed, Tally(), cues, {})

    @property
    def window(self) -> Window:
        return self.uncached.window

    async def tail(self, nbytes: int, what: str) -> bytes:
        """Return the file's last bytes, or all of it from a source that cannot serve ranges."""
        file, fragments, held = self.file, [], 0
        async with aclosing(file.read(-nbytes)) as source:
            async for fragment in source:
                held += len(fragment)
                if not file.seekable:
                    await self.cues.active.wait()  # Only the cycle's shards may hold that much.
                    if max(held, file.size or 0) > (most := self.window.whole_file_bytes):
                        raise FetchError(
                            f"its source cannot serve ranges, and this {what} is too large "
                            f"to hold in its share of the budget ({most} bytes); "
                            "pass cache=DIR, or raise max_buffer_bytes",
                            file.address.name,
                        )
                fragments.append(fragment)
        return b"".join(fragments)

    def parser(self) -> Parser:
        address = self.file.address
        parser = parser_for(self.format, address.name, address.path, self.options)
        if self.options.columns and not parser.has_fields:
            cause = f"columns= does not apply to {self.format} files"
            raise FormatError(cause, address.name).unskippable()
        return parser

    @property
    def named_compression(self) -> str | None:
        return self.compression or split_suffix(self.file.address.path)[1]

    def content(self, found_before: str | None, is_plain: Callable[[bytes], bool]) -> Content:
        compression = found_before or self.compression
        encoding = self.options.encoding if FORMATS[self.format].is_text else None
        return Content(self.file, compression, is_plain, self.threads, self.window, encoding)
