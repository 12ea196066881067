"""The tables that `load_dataset` builds, and keeps for as long as their files are unchanged.

Each source has a folder, which holds the table for the latest versions of its files.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loader.errors import FormatError
from loader.records import Block
from loader.runtime import counting
from loader.runtime.iterators import chunks_of
from loader.runtime.loop_thread import wait_for
from loader.shards.listing import LOOK_UPS_AT_ONCE, Shard
from loader.shards.source import Files
from loader.stores import Stores
from loader.tables.table import Table, store
from loader.util import seeds, tasks
from loader.util.atomic import appearing_whole
from loader.util.progress_bar import progress_bar

_FORMAT = 1
_IN_THE_SIGNATURE = ("spec", "filters")  # where they count only if they are given


async def _identified(files: Files) -> tuple[Files, list[str], list[object] | None]:
    """Return the listed files, their names, and their versions if a change would show in those."""

    async def identify(shard: Shard) -> tuple[str, str | None]:
        file = files.file(stores, shard, None)
        if shard.address.scheme != "pipe":
            await file.identify()
        return file.cache_key or shard.address.path, file.version if file.tagged else None

    listed = await files.listed()
    async with Stores(files.store_options) as stores:
        found = await tasks.in_parallel(identify, listed.shards, LOOK_UPS_AT_ONCE)
    names, versions = [name for name, _ in found], [version for _, version in found]
    fields = [repr(shard.fields) for shard in listed.shards]
    fields += [repr(shard.partition) for shard in listed.shards if shard.partition]
    return listed, names, [versions, fields] if all(versions) else None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder, so that one rank builds while the others wait."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may hold the descriptor too.
        os.close(descriptor)


def built(files: Files, cache_dir: str | os.PathLike[str] | None, title: str) -> Table:
    if cache_dir is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardloader")
    else:
        cache = Path(cache_dir).expanduser()
    listed, names, versions = wait_for(lambda: _identified(files))
    options = {n: v for n, v in vars(listed.format_options).items() if n not in _IN_THE_SIGNATURE}
    settings = listed.signature(), listed.compression, options
    folder = cache.absolute() / f"table-{_FORMAT}-{seeds.digest([names, settings])}"
    path = folder / f"{seeds.digest(versions or os.urandom(8).hex())}.arrow"
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        if not path.exists():
            _build(listed, path, title)
            for other in {*folder.glob("*.arrow"), *folder.glob(".*.partial")} - {path}:
                other.unlink()
        return Table.mapped(str(path))


def _build(listed: Files, path: Path, title: str) -> None:
    origin = ""

    def blocks() -> Iterator[Block]:
        nonlocal origin
        for chunk in chunks_of(listed):
            origin = chunk.trail.origin(0)
            advance(len(chunk), chunk.trail.progress(0).opened - 1)
            yield chunk.block
        origin = ""

    bar = progress_bar(title, len(listed.shards), counting.if_cheap(listed))
    try:
        with bar as advance, appearing_whole(path) as file:
            store(blocks(), file, path.parent)
    except TypeError as error:
        cause = f"{error}; streaming=True has no need of column types"
        raise FormatError(cause, position=origin and f"at or just after {origin}") from None
