"""Files that are one record each, with labels from their folders and fields from other files."""

import copy
import posixpath
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from loader.decoders import media_kind
from loader.errors import FormatError
from loader.formats.compression import split_suffix
from loader.formats.parser import FormatOptions
from loader.records import Chunk, Chunks, ListBlock
from loader.shards.layouts.metadata import Row, rows_of_table, rows_of_transcript
from loader.shards.layouts.names import folder_of, is_metadata, is_transcript
from loader.shards.listing import Shard
from loader.stores.base import Address, ShardFile
from loader.util.tasks import in_parallel

_TABLES_AT_ONCE = 8
_NO_ROW = Row({}, {})


def classes_of(paths: Iterable[str]) -> list[str]:
    """Return the names of the files' folders, if there are several, all equally deep."""
    folders = {posixpath.dirname(path) for path in paths}
    names = sorted(set(map(posixpath.basename, folders)))
    return names if len(names) > 1 and len({f.count("/") for f in folders}) == 1 else []


def describes(shard: Shard) -> bool:
    path = shard.address.path
    return is_metadata(path) or (not shard.has_class and is_transcript(path))


async def described(
    shards: Sequence[Shard],
    classes: Sequence[str] | None,
    rows_of: Callable[[Shard], Awaitable[list[Any]]],
) -> list[Shard]:
    """Drop the metadata files, and give fields to each file that is a record."""

    async def rows_in(shard: Shard) -> dict[str, Row]:
        file = shard.address
        if is_transcript(file.path):
            return rows_of_transcript(file, await rows_of(Shard(file, "text")), stems)
        return rows_of_table(file, await rows_of(Shard(file, file.path.rpartition(".")[2])), listed)

    kept = [shard for shard in shards if not describes(shard)]
    if not (listed := {s.address.path: s.address for s in kept if s.is_whole_file}):
        cause = "there is metadata, but no file that it describes"
        raise FormatError(cause, shards[0].address.name)
    stems = {path.rpartition(".")[0]: path for path in listed}
    tables = await in_parallel(rows_in, [*filter(describes, shards)], _TABLES_AT_ONCE)
    rows = {path: row for table in tables for path, row in table.items()}
    used = {file.path for row in rows.values() for file in addresses_in(row.attached)}
    used -= rows.keys()  # These are fields of other records, and no records themselves.
    kept = [shard for shard in kept if shard.address.path not in used]
    paths = [shard.address.path for shard in kept if shard.is_whole_file]
    blank = {name: None for row in rows.values() for name in row.fields}
    unattached = {name: None for shard in kept for name in shard.attached or ()}
    unattached |= {name: None for row in rows.values() for name in row.attached}
    if hidden := blank and blank.keys() & {*map(_field_of, paths), *unattached}:
        cause = f"the metadata column {min(hidden)!r} is hidden by the file itself; rename it"
        warnings.warn(cause, stacklevel=1)
    # Classes from the listing of all splits would count a folder of masks too.
    if classes is None or (classes and set(map(folder_of, used)) - set(map(folder_of, paths))):
        classes = classes_of(paths)
    numbers = {name: number for number, name in enumerate(classes)}
    root = posixpath.commonprefix(paths).rfind("/") + 1
    _warn_of_strays(paths, rows, paths[0][:root])

    def as_record(shard: Shard) -> Shard:
        path = shard.address.path
        folder, row = posixpath.basename(posixpath.dirname(path)), rows.get(path, _NO_ROW)
        fields: dict[str, Any] = {"__key__": posixpath.splitext(path[root:])[0]}
        if folder in numbers and shard.has_class and "label" not in blank:
            fields.update(label=numbers[folder], label_name=folder)
        attached = {**unattached, **(shard.attached or {}), **row.attached}
        fields |= blank | row.fields
        return replace(shard, fields=fields, attached=attached or None, is_attached=row.is_attached)

    return [as_record(shard) if shard.is_whole_file else shard for shard in kept]


def addresses_in(attached: Mapping[str, Any] | None) -> list[Address]:
    cells = (cell if isinstance(cell, list) else [cell] for cell in (attached or {}).values())
    return [file for cell in cells for file in cell if file]


def _field_of(path: str) -> str:
    return (media_kind(split_suffix(path)[0]) or "file").lower()


def _warn_of_strays(paths: list[str], rows: Mapping[str, Any], root: str) -> None:
    near = {path for path in rows if path.startswith(root)}  # other splits may share the file
    problems = {
        "file(s) have no row of metadata, and get None": set(paths) - rows.keys() if rows else (),
        "row(s) of metadata name no listed file": near - set(paths),
    }
    for problem, strays in problems.items():
        if strays:
            warnings.warn(f"{len(strays)} {problem}, such as {min(strays)}", stacklevel=1)


async def as_records(
    shard: Shard, options: FormatOptions, contents: Chunks, file_at: Callable[[Address], ShardFile]
) -> Chunks:
    address, attached = shard.address, shard.attached or {}
    path = address.name.rpartition(".")[0] if split_suffix(address.path)[1] else address.name
    nbytes = 0

    async def value_of(cell: Any) -> Any:
        nonlocal nbytes
        if not isinstance(cell, Address):
            return cell and [await value_of(each) for each in cell]
        if cell == address:
            return own
        data = b"".join([p async for p in file_at(cell).read(0, options.max_record_bytes + 1)])
        if len(data) > options.max_record_bytes:
            raise FormatError(options.too_long(len(data)), cell.name, "byte 0")
        nbytes += len(data)
        return {"bytes": data, "path": cell.name} if media_kind(cell.path) else data

    async with aclosing(contents):
        async for chunk in contents:
            own, nbytes = {"bytes": chunk.block.rows()[0], "path": path}, chunk.nbytes
            record = {"__key__": None, "__url__": address.name, **copy.deepcopy(shard.fields or {})}
            if not shard.is_attached:
                record[_field_of(address.path)] = own
            for name, cell in attached.items():
                if not options.columns or name in options.columns:
                    record[name] = await value_of(cell)
            yield Chunk(ListBlock([options.of_sample(record)]), chunk.trail, nbytes)
