"""Hive folders, whose names give columns: `lang=en/year=2024/part-0.parquet`."""

import re
import warnings
from collections.abc import Collection, Sequence
from posixpath import commonprefix
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from loader.shards.layouts.names import folder_of
from loader.shards.listing import Shard
from loader.stores import Stores, scheme_of
from loader.stores.base import Address

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?0*[0-9]{1,10}")


def root_of(stores: Stores, pattern: str | Address | Shard) -> str:
    if not isinstance(pattern, str):
        return ""
    return stores[scheme_of(pattern)].address(pattern).path.rstrip("/") + "/"


def partitioned(shards: Sequence[Shard], roots: Sequence[str]) -> list[Shard]:
    """Give each shard the columns of all. A folder that the user has named gives none.

    As in pyarrow, a column holds integers if all its values fit int32.
    """
    pairs = zip(shards, roots, strict=True)
    folders = [shard.address.path.removeprefix(root).rpartition("/")[0] for shard, root in pairs]
    texts = {folder: _texts_in(folder) for folder in folders}
    names = dict.fromkeys(name for found in texts.values() for name in found)
    columns: dict[str, dict[str, Any]] = {folder: {} for folder in texts}
    for name in names:
        values = [found.get(name) for found in texts.values()]
        kind = int if all(value is None or _is_int32(value) for value in values) else str
        for own, value in zip(columns.values(), values, strict=True):
            own[name] = None if value is None else kind(value)
    return [replace(s, partition=columns[f]) for s, f in zip(shards, folders, strict=True)]


def has_columns(shards: Sequence[Shard]) -> bool:
    return any("=" in folder_of(shard.address.path) for shard in shards)


def warn_of_lost_columns(
    shards: Sequence[Shard], roots: Sequence[str], wanted: Collection[str] | None
) -> None:
    """A folder that the user has spelled out, and that all files share, is no loss."""
    paths = [shard.address.path for shard in shards]
    shared = folder_of(commonprefix([*paths, *filter(None, roots)]))
    pairs = zip(paths, roots, strict=True)
    folders = {folder_of(p.removeprefix(r if r and p.startswith(r) else shared)) for p, r in pairs}
    names = {name for folder in folders for name in _texts_in(folder)}
    if lost := sorted(name for name in names if not wanted or name in wanted):
        warnings.warn(
            f"{shards[0].address.name}: the folders' names hold the column(s) {', '.join(lost)}, "
            'which the files may lack; partitioning="hive" adds them',
            stacklevel=1,
        )


def _texts_in(folder: str) -> dict[str, str | None]:
    pairs = (map(unquote, part.split("=", 1)) for part in folder.split("/") if "=" in part[1:])
    return {name: None if value == _NULL else value for name, value in pairs}


def _is_int32(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and -(2**31) <= int(text) < 2**31
