"""From what the user typed to a list of shards."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import bracex
from msgspec import Struct
from msgspec.structs import replace

from loader.decoders import media_kind
from loader.errors import FetchError, FormatError
from loader.formats import FORMATS, MEDIA_FORMAT, NAMED_FORMATS, PIPE_FORMAT, format_of
from loader.formats.compression import split_suffix
from loader.stores import Stores, scheme_of
from loader.stores.base import Address

MAX_BRACE_EXPANSION = 1_000_000
LOOK_UPS_AT_ONCE = 16

_NOT_DATA = re.compile(
    r"[._].*|(readme|licen[cs]e)(\.\w+)?|(config|dataset_infos?)\.json", re.IGNORECASE
)
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_ONLY_IF_ALONE = [name for name, format in FORMATS.items() if format.only_if_alone]
_COMPANION = re.compile(r"/(metadata\.(csv|jsonl|parquet)|state\.json)$")


class Shard(Struct, frozen=True, gc=False):
    address: Address
    format: str
    pieces: int = 1  # that `reshard` makes of it
    fields: Mapping[str, Any] | None = None  # of a file that is one record
    partition: Mapping[str, Any] | None = None  # the columns of its Hive folders

    @property
    def is_whole_file(self) -> bool:
        return FORMATS[self.format].is_whole_file


def is_bookkeeping(path: str) -> bool:
    name = path.rpartition("/")[2]
    # Cameras give their pictures names like _DSC0001.JPG.
    return bool(_NOT_DATA.fullmatch(name)) and (name[0] == "." or not media_kind(name))


def is_metadata(path: str) -> bool:
    return path.rpartition("/")[2] in _METADATA


def announced_format(path: str) -> str | None:
    return format_of(path) or (MEDIA_FORMAT if media_kind(path) else None)


async def list_shards(
    stores: Stores,
    pattern: str | Address,
    format: str | None,
    most_names: int = MAX_BRACE_EXPANSION,
) -> list[Shard]:
    """List a pattern's shards. An `Address` is never read as a pattern or a command."""
    if isinstance(pattern, Address):
        return [Shard(pattern, format or _format_of(pattern))]
    store = stores[scheme_of(pattern)]
    shards, urls = [], [pattern]
    if "{" in pattern and not store.is_literal(pattern):
        urls = _expand_braces(pattern, store.address(pattern).name, most_names)
    for url in urls:
        found, unfiltered = await store.list(url, announced_format)
        known = format
        if unfiltered:
            found, known = _data_files(found, format, store.address(url).name)
        if not found:
            name, shown = store.address(url).name, store.address(pattern).name
            part = "" if name == shown else f" {name}, which is part of"
            raise FetchError(f"no shard matches{part} {shown}")
        shards += [Shard(file, known or _format_of(file)) for file in found]
    return shards


def numbered_if_a_pipe(shard: Shard, number: int) -> Shard:
    """Name a command by its place in the list, since its text cannot be shown."""
    if shard.address.scheme != "pipe":
        return shard
    return replace(shard, address=replace(shard.address, name=f"pipe:#{number}"))


def _expand_braces(pattern: str, shown: str, most: int) -> list[str]:
    # bracex finds out only after it has produced a range's every member.
    ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)(?:\.\.-?(\d+))?\}", pattern)
    if all(abs(int(b) - int(a)) < most * max(1, int(step or 1)) for a, b, step in ranges):
        try:
            return bracex.expand(pattern, keep_escapes=True, limit=most)
        except bracex.ExpansionLimitException:
            pass
    raise ValueError(f"{shown} expands to more than {most:,} names (max_brace_expansion)")


def _format_of(file: Address) -> str:
    if found := PIPE_FORMAT if file.scheme == "pipe" else announced_format(file.path):
        return found
    choices = ", ".join([*NAMED_FORMATS, "or loader.Tokens(dtype, length)"])
    raise FormatError(f"the name does not tell the format; pass format= ({choices})", file.name)


async def size_of(stores: Stores, shard: Shard) -> int | None:
    if shard.address.size is not None or shard.address.scheme == "pipe":
        return shard.address.size
    file = stores[shard.address.scheme].file(shard.address, None)
    await file.identify()
    return file.size


def _format_of_folder(formats: Mapping[str, str | None], folder: str) -> str | None:
    """Choose a folder's format from those that its paths announce."""
    counts = Counter(filter(None, formats.values()))
    lesser = [name for name in _ONLY_IF_ALONE if counts.pop(name, 0)]
    if lesser and all(_COMPANION.search(path) for path in formats if formats[path] in counts):
        return min(lesser, key=lambda name: FORMATS[name].is_whole_file)  # a table comes first
    if len(counts) > 1:
        kinds = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        cause = f"holds files of several formats ({kinds}); choose with a glob or format="
        raise FormatError(cause, folder)
    return next(iter(counts), None)


def _data_files(
    files: list[Address], format: str | None, folder: str
) -> tuple[list[Address], str | None]:
    """Return the shards among everything that a folder holds, and their format."""
    files = [file for file in files if not is_bookkeeping(file.path)]
    formats = {file.path: announced_format(file.path) for file in files}
    if format and (usual := FORMATS[format].usual_extensions):
        formats |= {p: format for p in formats if split_suffix(p)[0].rpartition(".")[2] in usual}
    format = format or _format_of_folder(formats, folder)
    if not format or format not in formats.values():
        return files, format
    shards, strays = [], []
    has_metadata = FORMATS[format].is_whole_file
    for file in files:
        if formats[file.path] == format or (has_metadata and is_metadata(file.path)):
            shards.append(file)
        elif formats[file.path] in (None, *_ONLY_IF_ALONE):
            strays.append(file.name)
    if strays:
        warnings.warn(
            f"{folder}: not reading {len(strays)} file(s) of another or of unknown format, such "
            f"as {strays[0]}",
            stacklevel=1,
        )
    return shards, format
