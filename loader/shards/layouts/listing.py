"""From what the user typed to a list of shards."""

import re
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from posixpath import commonprefix
from typing import Any, TypeAlias, TypeVar

import bracex
from msgspec import Struct
from msgspec.structs import replace

from loader.errors import FetchError, FormatError
from loader.formats import ARCHIVE_FORMAT, FORMATS, NAMED_FORMATS, PIPE_FORMAT
from loader.shards.layouts.layout import sort_out
from loader.shards.layouts.names import announced_format, folder_of, is_archive
from loader.shards.layouts.sorting import LayoutError, Sorting
from loader.shards.layouts.versioned_tables import refuse_if_inside
from loader.stores import Stores, hub_urls, scheme_of
from loader.stores.base import Address, Listing
from loader.util import tasks

MAX_BRACE_EXPANSION = 1_000_000
LOOK_UPS_AT_ONCE = 16
_MOST_SIDE_BY_SIDE, _IN_TURN = 4096, ("file", "pipe", "http", "https", "hf")
_LOCAL_DRIVERS = ("memory:", "local:")
MEMBER = "member"  # stands for a scheme in the address of a file in an archive


class Shard(Struct, frozen=True, gc=False):
    address: Address
    format: str
    pieces: int = 1  # that `reshard` makes of it
    fields: Mapping[str, Any] | None = None  # of a file that is one record
    partition: Mapping[str, Any] | None = None  # the columns of its Hive folders
    attached: Mapping[str, Any] | None = None  # the other files of its record, by field
    is_attached: bool = False  # it is among those itself, so it needs no field of its own
    has_class: bool = True  # the name of its folder may be a label
    card_info: Any = None  # the entry of `dataset_info` in a Hub card that describes it

    @property
    def is_whole_file(self) -> bool:
        return FORMATS[self.format].is_whole_file


Pattern: TypeAlias = str | Address | Shard
P = TypeVar("P", bound=Pattern)


async def list_shards(
    stores: Stores,
    pattern: Pattern,
    format: str | None,
    most_names: int = MAX_BRACE_EXPANSION,
    *,
    keeps_splits: bool = False,
) -> list[Shard]:
    """List a pattern's shards. An `Address` is never read as a pattern or a command."""
    if isinstance(pattern, Shard):
        return [pattern]
    if isinstance(pattern, Address):
        return [Shard(pattern, _format_of(pattern, format))]
    store = stores[scheme_of(pattern)]
    urls = [pattern]
    if "{" in pattern and not store.is_literal(pattern):
        urls = _expand_braces(pattern, store.address(pattern).name, most_names)

    async def under(url: str) -> list[Shard]:
        listing, named = await store.list(url, announced_format), store.address(url)
        if [file.path for file in listing.files[:2]] == [named.path]:
            return [Shard(file, _format_of(file, format)) for file in listing.files]
        if found := await _sorted_out(stores, listing, format, named, keeps_splits):
            return found
        shown = store.address(pattern).name
        part = "" if named.name == shown else f" {named.name}, which is part of"
        raise FetchError(f"no shard matches{part} {shown}")

    return [shard for found in await _side_by_side(under, urls) for shard in found]


async def list_each(
    stores: Stores, patterns: Sequence[Pattern], format: str | None, most_names: int
) -> list[list[Shard]]:
    return await _side_by_side(lambda p: list_shards(stores, p, format, most_names), patterns)


async def _side_by_side(
    find: Callable[[P], Awaitable[list[Shard]]], patterns: Sequence[P]
) -> list[list[Shard]]:
    """Only buckets gain. The Hub counts our requests, and a task for each name costs time."""
    if 1 < len(patterns) <= _MOST_SIDE_BY_SIDE and _scheme_of(patterns[0]) not in _IN_TURN:
        return await tasks.in_parallel(find, patterns, LOOK_UPS_AT_ONCE)
    return [await find(pattern) for pattern in patterns]


def url_of(pattern: Pattern) -> str:
    if isinstance(pattern, str):
        return pattern
    return pattern.url if isinstance(pattern, Address) else pattern.address.url


def _scheme_of(pattern: Pattern) -> str:
    if isinstance(pattern, str):
        return scheme_of(pattern)
    return pattern.scheme if isinstance(pattern, Address) else pattern.address.scheme


def is_on_this_machine(pattern: Pattern) -> bool:
    return _scheme_of(pattern) in ("file", "pipe") or url_of(pattern).startswith(_LOCAL_DRIVERS)


def has_no_secret(pattern: Pattern) -> bool:
    """A password would come before an @, and a signature after a ?."""
    scheme, url = _scheme_of(pattern), url_of(pattern)
    if scheme == "hf":  # Its files are named by their URLs at the endpoint.
        return "@" not in hub_urls.endpoint() and (url.startswith("hf://") or "?" not in url)
    return scheme == "s3" or not ("@" in url or "?" in url)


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


def _format_of(file: Address, asked: str | None) -> str:
    """For an archive, the format that was asked for is that of its members."""
    if is_archive(file.path) and file.scheme != MEMBER:
        return ARCHIVE_FORMAT
    if asked:
        return asked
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


async def _sorted_out(
    stores: Stores, listing: Listing, format: str | None, pattern: Address, keeps_splits: bool
) -> list[Shard]:
    # The rules must not see the folders above the one that was named.
    root = len(folder_of(commonprefix([f"{pattern.path}/", *(f.path for f in listing.files)])))
    files = {file.path[root:]: file for file in listing.files}
    try:
        found = sort_out(files, format, "folder" if listing.unfiltered else "glob")
    except LayoutError as error:
        raise FormatError(str(error), pattern.name) from None
    shards = shards_of(found, files, found.format, found.files)
    if tables := [shard.address for shard in shards if shard.format == "parquet"]:
        await refuse_if_inside(stores, tables)
    warn(pattern.name, found.notes if keeps_splits else found.notes + found.joins)
    return shards


def shards_of(
    found: Sorting,
    files: Mapping[str, Address],
    format: str | None,
    order: Iterable[str],
    card_info: Any = None,
) -> list[Shard]:
    return [
        Shard(
            files[name],
            _format_of(files[name], format or found.files[name]),
            attached={key: files[n] for key, n in found.attached.get(name, {}).items()} or None,
            has_class=found.has_classes,
            card_info=card_info,
        )
        for name in order
        if name in found.files
    ]


def warn(folder: str, notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(f"{folder}: {note}", stacklevel=1)
