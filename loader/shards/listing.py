"""From what the user typed to a list of shards."""

import re
import warnings
from collections import Counter

import bracex
from msgspec import Struct
from msgspec.structs import replace

from loader.errors import FetchError, FormatError
from loader.formats import FORMATS, format_of
from loader.stores import Stores, scheme_of
from loader.stores.base import Address

MAX_BRACE_EXPANSION = 1_000_000

_NOT_DATA = re.compile(
    r"[._].*|(readme|licen[cs]e)(\.\w+)?|(config|dataset_infos?)\.json", re.IGNORECASE
)


class Shard(Struct, frozen=True, gc=False):
    address: Address
    format: str
    pieces: int = 1  # that `reshard` makes of it


def is_bookkeeping(path: str) -> bool:
    return bool(_NOT_DATA.fullmatch(path.rpartition("/")[2]))


async def list_shards(stores: Stores, pattern: str | Address, format: str | None) -> list[Shard]:
    """An `Address` has come from a listing, and is never read as a pattern or a command."""
    if isinstance(pattern, Address):
        return [Shard(pattern, format or _format_of(pattern))]
    store = stores[scheme_of(pattern)]
    shards, urls = [], [pattern]
    if "{" in pattern and not store.is_literal(pattern):
        urls = _expand_braces(pattern, store.address(pattern).name)
    for url in urls:
        found, unfiltered = await store.list(url, format_of)
        known = format
        if unfiltered:
            found, known = _data_files(found, format, store.address(url).name)
        if not found:
            name, shown = store.address(url).name, store.address(pattern).name
            part = "" if name == shown else f" {name}, which is part of"
            raise FetchError(f"no shard matches{part} {shown}")
        for file in found:
            shards.append(Shard(file, known or _format_of(file)))
    return shards


def numbered_if_a_pipe(shard: Shard, number: int) -> Shard:
    """A command's text cannot be shown, so its place in the list names it."""
    if shard.address.scheme != "pipe":
        return shard
    return replace(shard, address=replace(shard.address, name=f"pipe:#{number}"))


def _expand_braces(pattern: str, shown: str) -> list[str]:
    # bracex finds out only after it has produced a range's every member.
    ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)\}", pattern)
    if all(abs(int(last) - int(first)) < MAX_BRACE_EXPANSION for first, last in ranges):
        try:
            return bracex.expand(pattern, keep_escapes=True, limit=MAX_BRACE_EXPANSION)
        except bracex.ExpansionLimitException:
            pass
    raise ValueError(f"{shown} expands to more than {MAX_BRACE_EXPANSION:,} names")


def _format_of(file: Address) -> str:
    if found := "webdataset" if file.scheme == "pipe" else format_of(file.path):
        return found
    choices = ", ".join(FORMATS)
    raise FormatError(f"the name does not tell the format; pass format= ({choices})", file.name)


def _data_files(
    files: list[Address], format: str | None, folder: str
) -> tuple[list[Address], str | None]:
    """The shards among everything that a folder holds, and their format."""
    files = [file for file in files if not is_bookkeeping(file.path)]
    formats = [format_of(file.path) for file in files]
    counts = Counter(filter(None, formats))
    if not format and len(counts) > 1:
        kinds = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        cause = f"holds files of several formats ({kinds}); choose with a glob or format="
        raise FormatError(cause, folder)
    format = format or next(iter(counts), None)
    if format not in counts:
        return files, format
    if unknown := [file.name for file, found in zip(files, formats, strict=True) if not found]:
        warnings.warn(
            f"{folder}: not reading {len(unknown)} file(s) of unknown format, such as {unknown[0]}",
            stacklevel=1,
        )
    return [file for file, found in zip(files, formats, strict=True) if found == format], format
