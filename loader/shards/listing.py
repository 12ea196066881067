"""From what the user typed to a list of shards."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass

import bracex

from loader.errors import FetchError, FormatError
from loader.formats import FORMATS, format_of
from loader.stores import scheme_of, store_class
from loader.stores.base import Address

MAX_BRACE_EXPANSION = 1_000_000

_NOT_DATA = re.compile(
    r"[._].*|(readme|licen[cs]e)(\.\w+)?|(config|dataset_infos?)\.json", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Shard:
    address: Address
    format: str


def list_shards(pattern: str, format: str | None) -> list[Shard]:
    store = store_class(scheme_of(pattern))
    shown = store.address(pattern).name
    files = []
    for url in [pattern] if store.is_literal(pattern) else _expand_braces(pattern, shown):
        listing = store.list(url)
        name = store.address(url).name if listing.unfiltered or not listing.files else shown
        found = _data_files(listing.files, format, name) if listing.unfiltered else listing.files
        if not found:
            part = "" if name == shown else f" {name}, which is part of"
            raise FetchError(f"no shard matches{part} {shown}")
        files += found
    return [Shard(file, format or _format_of(file)) for file in files]


def _expand_braces(pattern: str, shown: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    # bracex finds out only after it has produced a range's every member.
    ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)\}", pattern)
    if all(abs(int(last) - int(first)) < MAX_BRACE_EXPANSION for first, last in ranges):
        try:
            return bracex.expand(pattern, keep_escapes=True, limit=MAX_BRACE_EXPANSION)
        except bracex.ExpansionLimitException:
            pass
    raise ValueError(f"{shown} expands to more than {MAX_BRACE_EXPANSION:,} names")


def _format_of(file: Address) -> str:
    if found := format_of(file.path):
        return found
    choices = ", ".join(FORMATS)
    raise FormatError(f"the name does not tell the format; pass format= ({choices})", file.name)


def _data_files(files: list[Address], format: str | None, folder: str) -> list[Address]:
    """The shards among everything that a folder holds."""
    files = [file for file in files if not _NOT_DATA.fullmatch(file.path.rpartition("/")[2])]
    formats = [format_of(file.path) for file in files]
    counts = Counter(filter(None, formats))
    if not format and len(counts) > 1:
        kinds = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        cause = f"holds files of several formats ({kinds}); choose with a glob or format="
        raise FormatError(cause, folder)
    format = format or next(iter(counts), None)
    if format not in counts:
        return files
    if unknown := [file.name for file, found in zip(files, formats, strict=True) if not found]:
        warnings.warn(
            f"{folder}: not reading {len(unknown)} file(s) of unknown format, such as {unknown[0]}",
            stacklevel=1,
        )
    return [file for file, found in zip(files, formats, strict=True) if found == format]
