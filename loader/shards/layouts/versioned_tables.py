"""Tables with a log, whose folders also hold rows that were deleted or never committed."""

import fnmatch
import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import product

from loader.errors import FetchError, FormatError
from loader.shards.layouts.names import announced_format, base_of, folder_of
from loader.stores import Stores
from loader.stores.base import Address
from loader.util.tasks import in_parallel

MARKS = {
    "Delta": "_delta_log/*",
    "Iceberg": "metadata/[v0-9]*.metadata.json*",
    "Hudi": ".hoodie/*",
}
# All three put a UUID in the name of each data file. Other names are not worth a request.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LOOK_UPS_AT_ONCE = 8


def refusal(kind: str) -> str:
    return (
        f"this is a table in the {kind} format, whose files also hold deleted rows; ask {kind}'s "
        "own library for the current files and pass their names, or export the table"
    )


def marked_among(names: Collection[str]) -> str | None:
    if any(name.endswith((".parquet", ".orc", ".avro")) for name in names):
        for kind, mark in MARKS.items():
            if any(map(re.compile(f"(?:^|/){fnmatch.translate(mark)}").search, names)):
                return kind
    return None


async def refuse_if_inside(stores: Stores, files: Sequence[Address]) -> None:
    """Look for a log in the folders above these Parquet files, which their listing may not show."""

    async def look(place: tuple[str, str]) -> None:
        folder, kind = place
        with suppress(FetchError):  # One may be allowed to list a part of a bucket only.
            if (await stores[scheme].list(f"{folder}/{MARKS[kind]}", announced_format)).files:
                raise FormatError(refusal(kind), folder)

    if (scheme := files[0].scheme) == "file":
        await stores.threads.call(_look_on_disk, files)
    elif written := [file.name for file in files if _UUID.search(base_of(file.name))]:
        top = 4 if scheme == "hf" else 2  # the slashes in a repository's or a bucket's URL
        folders = [f for f in _above([written[0], written[-1]]) if f.count("/") >= top]
        await in_parallel(look, list(product(folders, MARKS)), _LOOK_UPS_AT_ONCE)


def _look_on_disk(files: Sequence[Address]) -> None:
    for folder, kind in product(_above(file.path for file in files), MARKS):
        has_the_folder = os.path.isdir(f"{folder}/{folder_of(MARKS[kind])}")  # far quicker
        if has_the_folder and any(glob.iglob(f"{glob.escape(folder)}/{MARKS[kind]}")):
            raise FormatError(refusal(kind), folder)


def _above(paths: Iterable[str]) -> list[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return sorted(folders)
