"""The tables that `load_dataset` builds, and keeps for as long as their files are unchanged.

Each source has a folder, which holds the table for the latest versions of its files.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from loader.errors import FormatError
from loader.records import Block
from loader.runtime import counting
from loader.runtime.iterators import chunks_of
from loader.runtime.loop_thread import wait_for
from loader.shards.listing import LOOK_UPS_AT_ONCE, Shard
from loader.shards.media_folders import addresses_in
from loader.shards.source import Files
from loader.stores import Stores
from loader.tables.table import Table, store
from loader.util import seeds, tasks
from loader.util.atomic import appearing_whole
from loader.util.locks import locked
from loader.util.progress_bar import progress_bar

# We write the first. A reader of format 1 would take a column of JSON for text.
_FORMATS = 2, 1
# A partial file grows without a pause, so nobody is still writing one that is this old.
_ABANDONED_SECONDS = 24 * 3600
# The other options are in the signature, and only if given, so a new one renames no table.
_ALWAYS_IN_THE_NAME = (
    *("columns", "max_record_bytes", "delimiter", "quotechar", "types", "encoding", "skip_rows"),
    *("decimal", "key_ends_at", "max_nesting", "skips_damage"),
)


async def _identified(files: Files) -> tuple[Files, list[str], list[object] | None]:
    """Return the listed files, their names, and their versions if a change would show in those."""

    async def identify(shard: Shard) -> tuple[str, str | None]:
        file = files.file(stores, shard, None)
        if shard.address.scheme != "pipe":
            await file.identify()
        return file.cache_key or shard.address.path, file.version if file.tagged else None

    listed = await files.listed()
    async with Stores(files.store_options) as stores:
        attached = [replace(s, address=a) for s in listed.shards for a in addresses_in(s.attached)]
        found = await tasks.in_parallel(identify, [*listed.shards, *attached], LOOK_UPS_AT_ONCE)
    names = [name for name, _ in found[: len(listed.shards)]]
    versions = [version for _, version in found]
    fields = [repr(shard.fields) for shard in listed.shards]
    fields += [repr(shard.attached) for shard in listed.shards if shard.attached]
    fields += [repr(shard.partition) for shard in listed.shards if shard.partition]
    return listed, names, [versions, fields] if all(versions) else None


def built(files: Files, cache_dir: str | os.PathLike[str] | None, title: str) -> Table:
    if cache_dir is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardloader")
    else:
        cache = Path(cache_dir).expanduser()
    listed, names, versions = wait_for(lambda: _identified(files))
    options = {name: getattr(listed.format_options, name) for name in _ALWAYS_IN_THE_NAME}
    settings = listed.signature(), listed.compression, options
    source = seeds.digest([names, settings])
    name = f"{seeds.digest(versions or os.urandom(8).hex())}.arrow"
    folders = [cache.absolute() / f"table-{number}-{source}" for number in _FORMATS]
    # Tables that appear from now on are of jobs beside this one, which are using them.
    outdated = [path for each in folders for path in each.glob("*.arrow") if path.name != name]
    path = folders[0] / name
    while True:
        for folder in folders:
            with suppress(FileNotFoundError):
                return Table.mapped(str(folder / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(".lock")):
            if not path.exists():
                _build(listed, path, title)
                _tidy(path.parent, outdated)


def _tidy(folder: Path, outdated: list[Path]) -> None:
    """Remove what is of no more use. Others may be doing the same, or may own the files."""
    for path in outdated:
        with suppress(OSError):
            path.unlink()
    for path in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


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
        with bar as advance:
            # On NFS, replacing a table would take it from the machines that have it mapped.
            store(blocks(), appearing_whole(path, replaces=False), path.parent)
    except TypeError as error:
        cause = f"{error}; streaming=True has no need of column types"
        raise FormatError(cause, position=origin and f"at or just after {origin}") from None
