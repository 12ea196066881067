"""Files that are one record each, with labels from their folders and rows from a metadata file."""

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
from loader.shards.listing import Shard, is_metadata

_NAME_COLUMN = "file_name"


def classes_of(paths: Iterable[str]) -> list[str]:
    """Return the names of the files' folders, if there are several, all equally deep."""
    folders = {posixpath.dirname(path) for path in paths}
    names = sorted(set(map(posixpath.basename, folders)))
    return names if len(names) > 1 and len({f.count("/") for f in folders}) == 1 else []


async def described(
    shards: Sequence[Shard],
    classes: Sequence[str] | None,
    rows_of: Callable[[Shard], Awaitable[list[Any]]],
) -> list[Shard]:
    """Drop the metadata files, and give fields to each file that is a record."""
    rows: dict[str, Mapping[str, Any]] = {}
    kept = []
    for shard in shards:
        if is_metadata(path := shard.address.path):
            rows |= _by_path(shard, await rows_of(replace(shard, format=path.rpartition(".")[2])))
        else:
            kept.append(shard)
    if not (paths := [shard.address.path for shard in kept if shard.is_whole_file]):
        cause = "there is metadata, but no file that it describes"
        raise FormatError(cause, shards[0].address.name)
    blank = {name: None for row in rows.values() for name in row}
    if hidden := blank and blank.keys() & set(map(_field_of, paths)):
        cause = f"the metadata column {min(hidden)!r} is hidden by the file itself; rename it"
        warnings.warn(cause, stacklevel=1)
    numbers = {name: n for n, name in enumerate(classes_of(paths) if classes is None else classes)}
    root = posixpath.commonprefix(paths).rfind("/") + 1
    _warn_of_strays(paths, rows, paths[0][:root])

    def fields(path: str) -> dict[str, Any]:
        folder = posixpath.basename(posixpath.dirname(path))
        found: dict[str, Any] = {"__key__": posixpath.splitext(path[root:])[0]}
        if folder in numbers and "label" not in blank:
            found.update(label=numbers[folder], label_name=folder)
        return {**found, **blank, **rows.get(path, {})}

    return [replace(s, fields=fields(s.address.path)) if s.is_whole_file else s for s in kept]


def _field_of(path: str) -> str:
    return (media_kind(split_suffix(path)[0]) or "file").lower()


def _by_path(metadata: Shard, rows: list[Any]) -> dict[str, Mapping[str, Any]]:
    found, folder = {}, posixpath.dirname(metadata.address.path)
    for number, row in enumerate(rows, 1):
        name = row.pop(_NAME_COLUMN, None) if isinstance(row, dict) else None
        path = posixpath.normpath(posixpath.join(folder, str(name).replace("\\", "/")))
        if name is None or path in found:
            cause = f"it has no {_NAME_COLUMN}" if name is None else f"{name!r} has a row already"
            raise FormatError(cause, metadata.address.name, f"row {number}")
        found[path] = row
    return found


def _warn_of_strays(paths: list[str], rows: Mapping[str, Any], root: str) -> None:
    near = {path for path in rows if path.startswith(root)}  # other splits may share the file
    problems = {
        "file(s) have no row of metadata, and get None": set(paths) - rows.keys() if rows else (),
        "row(s) of metadata name no listed file": near - set(paths),
    }
    for problem, strays in problems.items():
        if strays:
            warnings.warn(f"{len(strays)} {problem}, such as {min(strays)}", stacklevel=1)


async def as_records(shard: Shard, options: FormatOptions, contents: Chunks) -> Chunks:
    address, fields = shard.address, shard.fields or {}
    path = address.name.rpartition(".")[0] if split_suffix(address.path)[1] else address.name
    field = _field_of(address.path)
    async with aclosing(contents):
        async for chunk in contents:
            record = {"__key__": None, "__url__": address.name, **copy.deepcopy(fields)}
            record[field] = {"bytes": chunk.block.rows()[0], "path": path}
            yield Chunk(ListBlock([options.of_sample(record)]), chunk.trail, chunk.nbytes)
