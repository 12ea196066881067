"""`loader inspect`: what the shards hold, from a small part of a few."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from loader.cli import common
from loader.cli.common import in_units, say
from loader.cli.source import SourceArguments
from loader.runtime import counting
from loader.runtime.loop_thread import wait_for
from loader.shards.filtering import left_for
from loader.shards.layouts.listing import size_of
from loader.shards.source import Files
from loader.shards.survey import Survey, survey
from loader.stores import Stores
from loader.util import tasks
from loader.util.progress_bar import progress_bar

T = TypeVar("T")

_SHARDS_READ, _SIZES_ASKED, _SHARDS_SHOWN = 3, 64, 10


def inspect(
    source: SourceArguments,
    as_json: common.AsJson = False,
) -> None:
    """Show the shards, their fields and an estimate of their records, fetching little."""
    files = source.whole_shards()
    # A sample cannot tell how many records pass, so a filter only rules out whole shards.
    is_unfiltered = any(left_for(shard, files.format_options.filters) for shard in files.shards)
    files = replace(files, format_options=replace(files.format_options, filters=None))
    if not files.shards:
        raise ValueError("no shard's folders pass --filter")
    sizes, surveys = wait_for(lambda: _look(files))
    known = [size for size in sizes if size is not None]
    total = round(sum(known) * len(sizes) / len(known)) if known else None
    records, is_exact = _records(files, surveys, total)
    names = [shard.address.name for shard in files.shards]
    fields = _fields(surveys)
    if columns := files.format_options.columns:  # A footer has them all.
        fields = {name: kind for name, kind in fields.items() if name in columns}
    facts = {
        "format": ", ".join(files.formats),
        "shards": len(names),
        "bytes": total,
        "bytes_are_exact": len(known) == len(sizes),
        "records": records,
        "records_are_exact": is_exact and not is_unfiltered,
        "fields": fields,
        "files": [{"name": name, "bytes": size} for name, size in zip(names, sizes, strict=True)],
    }
    if as_json:
        return common.say_json(facts)
    about = "" if len(known) in (0, len(sizes)) else "about "
    say(f"{len(names):,} shard(s) of {facts['format']}, {about}{in_units(total)}")
    for name, size in zip(names[:_SHARDS_SHOWN], sizes, strict=False):
        say(f"  {name}  {in_units(size)}")
    if len(names) > _SHARDS_SHOWN:
        say(f"  and {len(names) - _SHARDS_SHOWN:,} more")
    count = "unknown" if records is None else f"{'about ' * (not is_exact)}{records:,}"
    say(f"Records: {count}{', before the filter' * is_unfiltered}")
    say("Fields:")
    for name, kind in fields.items():
        say(f"  {name:{max(map(len, fields))}}  {kind}")


def _spread(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


async def _look(files: Files) -> tuple[list[int | None], list[Survey]]:
    sizes = files.shard_sizes()
    asked = _spread([index for index, size in enumerate(sizes) if size is None], _SIZES_ASKED)
    read = _spread(files.shards, _SHARDS_READ)
    with progress_bar("Sampling", len(read)) as advance:
        async with Stores(files.store_options) as stores:
            shards = [files.shards[index] for index in asked]
            found = await tasks.in_parallel(partial(size_of, stores), shards, 16)
            for index, size in zip(asked, found, strict=True):
                sizes[index] = size
            surveys = []
            for shard in read:
                surveys.append(await survey(files, stores, shard))
                advance(len(surveys[-1].samples), len(surveys))
    return sizes, surveys


def _records(files: Files, surveys: list[Survey], total: int | None) -> tuple[int | None, bool]:
    if all(shard.is_whole_file for shard in files.shards):
        return len(files.shards), True
    if (count := counting.if_cheap(files)) is not None:
        return count, True
    if any(each.records is None for each in surveys):
        return None, False
    counted, size = sum(each.records or 0 for each in surveys), sum(s.size or 0 for s in surveys)
    if len(surveys) == len(files.shards):
        return counted, all(each.is_exact for each in surveys)
    scale = total / size if total and size else len(files.shards) / len(surveys)
    return round(counted * scale), False


def _fields(surveys: list[Survey]) -> dict[str, str]:
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for each in surveys:
        for fields in (each.columns, *map(_types_in, each.samples)):
            for name, kind in fields.items():
                kinds[name][kind] = None
    return {name: " or ".join(found) for name, found in kinds.items()}


def _types_in(record: Any) -> dict[str, str]:
    record = common.features_or_bytes(record)
    fields = record if isinstance(record, Mapping) else {"(the record)": record}
    return {str(name): _type_of(value) for name, value in fields.items()}


def _type_of(value: Any) -> str:
    if isinstance(value, list) and value:
        return f"list of {_type_of(value[0])}"
    if hasattr(value, "dtype"):
        return f"array of {value.dtype}"
    return "null" if value is None else type(value).__name__
