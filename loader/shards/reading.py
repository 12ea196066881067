"""What a reader is given to read one shard."""

import asyncio
from dataclasses import dataclass

from loader.formats.parser import FormatOptions
from loader.stores.base import ShardFile
from loader.stores.window import Window
from loader.tasks import Threads


@dataclass(frozen=True)
class Reading:
    file: ShardFile
    format: str
    compression: str | None
    options: FormatOptions
    threads: Threads
    window: Window
    whole_file_bytes: int  # the most that it may hold once `seated`
    seated: asyncio.Event  # set when the interleave has a place for this shard
