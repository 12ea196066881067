"""`load_dataset`, as in Hugging Face `datasets`."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from loader.api.dataset import Dataset
from loader.api.joining import concat
from loader.api.sources import read
from loader.api.split_slices import Part, parts_of
from loader.api.stream import Stream
from loader.decoders import media_kind
from loader.errors import FormatError
from loader.formats import MEDIA_FORMAT
from loader.runtime.loop_thread import wait_for
from loader.shards.layouts.listing import Shard, list_shards, warn
from loader.shards.layouts.media_folders import classes_of
from loader.shards.layouts.names import is_archive
from loader.shards.layouts.sorting import LayoutError, not_reading
from loader.shards.source import Files
from loader.stores import Stores, hub_urls
from loader.stores.base import Address, StoreOptions

if TYPE_CHECKING:  # pyarrow is slow to import.
    from loader.tables.offline import Notes

_FOLDER_BUILDERS = {"imagefolder": "Image", "audiofolder": "Audio", "videofolder": "Video"}
BUILDERS = ("arrow", "csv", "json", "parquet", "text", "webdataset", *_FOLDER_BUILDERS)
_ACCESS_OPTIONS = ("read_timeout", "retries", "headers", "token", "anonymous", "storage_options")


@dataclass
class _Found:
    paths: Mapping[str, list[str]]  # by split, where they have been listed
    files: Callable[[list[str]], Files]  # of some splits, one after another
    first_archive: Address | None = None  # Those of all splits compare their labels with it.


def load_dataset(
    path: str,
    name: str | None = None,
    *,
    split: str | list[str] | None = None,
    data_files: Any = None,
    revision: str | None = None,
    token: str | bool | None = None,
    streaming: bool = False,
    data_dir: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Load a data set from the Hugging Face Hub, or from files, with its splits.

    Images and sounds stay encoded until `decode`. For the very records that `datasets` gives, use
    `loader.hf.load_dataset`.

    Args:
        path: A Hub data set's `"owner/name"`. Or the format of `data_files` or `data_dir`:
            `"arrow"`, `"csv"`, `"json"`, `"parquet"`, `"text"`, `"webdataset"`, `"imagefolder"`,
            `"audiofolder"` or `"videofolder"`.
        name: The configuration of a Hub data set. None takes the default one.
        split: A split, or a list of them. It may slice and join, as `"train[:10%]+test"` does. None
            loads all splits.
        data_files: A pattern, a list of patterns, or a dict of those by split. None finds the files
            in the repository or in `data_dir`.
        revision: A branch, tag or commit on the Hub. None means `main`.
        token: A Hugging Face token. None uses the saved one, and False uses none.
        streaming: If true, each split is a `Stream`. If false, it is read now into a `Dataset`.
        data_dir: The folder that has the files, or a folder within the Hub repository. None means
            the whole repository.
        cache_dir: Where a `Dataset` is built and kept. None means `shardloader` under
            `XDG_CACHE_HOME`, or else under `~/.cache`.
        **options: Further options of `read`.

    Returns:
        A `Stream` or a `Dataset` for one split, a list of them for a list of splits, and a dict of
        them by name for `split=None`.

    Raises:
        ValueError: `path` is neither a Hub name nor a format, or the split is unknown. Or a format
            has both or neither of `data_files` and `data_dir`.
        FetchError: The repository or a file cannot be had.
        FormatError: The files do not make a data set, or one is damaged.
    """
    options["token"] = token
    if callable(options.get("format")) and not streaming:
        raise ValueError("a function as format needs streaming=True: a table could not follow it")
    access = StoreOptions.of(**{key: options[key] for key in _ACCESS_OPTIONS if key in options})
    folder = None if data_dir is None else os.fsdecode(data_dir)
    if path in BUILDERS:
        options["format"] = MEDIA_FORMAT if path in _FOLDER_BUILDERS else path
    notes = None
    if path not in BUILDERS:
        repository = _repository(path, revision)
        if not streaming:
            settings = {key: options[key] for key in sorted(options) if key not in _ACCESS_OPTIONS}
            notes = _notes(repository, (name, data_files, folder, settings), cache_dir)
        if notes and notes.is_offline:
            return _chosen(split, notes.splits(), lambda names: Dataset._of(notes.table(names)))
        found = _on_the_hub(repository, name, data_files, folder, access, options)
    elif data_files is not None:
        if folder is not None:
            raise ValueError("pass data_files or data_dir, not both")
        found = _named(data_files, options)
    elif folder is not None:
        found = wait_for(lambda: _in_a_folder(folder, path, access, options))
    else:
        raise ValueError(f"load_dataset({path!r}) needs data_files or data_dir")
    # The labels are numbered alike in all splits, even if one lacks a class.
    classes = {c for paths in found.paths.values() for c in classes_of(filter(media_kind, paths))}

    def whole(names: list[str]) -> Any:
        files = replace(found.files(names), first_archive=found.first_archive, is_one_split=True)
        if not callable(options.get("format")):
            files = replace(files, opens_archives=True)
        if classes and files.classes is None:
            files = replace(files, classes=sorted(classes))
        if streaming:
            return Stream(files)
        from loader.tables.built import built

        table = built(files, cache_dir, f"Building {'+'.join(names)}")
        if notes:
            notes.note(list(found.paths), names, table)
        return Dataset._of(table)

    return _chosen(split, found.paths, whole)


def _notes(
    repository: hub_urls.Repository, arguments: object, cache_dir: str | os.PathLike[str] | None
) -> "Notes":
    from loader.tables.built import cache_folder
    from loader.tables.offline import Notes

    return Notes(cache_folder(cache_dir), repository.shown(), arguments)


def _chosen(split: Any, splits: Collection[str], whole: Callable[[list[str]], Any]) -> Any:
    """`whole` gives some whole splits, one after another."""

    def load(text: object) -> Any:
        parts = parts_of(str(text), splits)
        if all(part.is_whole for part in parts):
            return whole([part.split for part in parts])
        return _joined([_sliced(whole([part.split]), part) for part in parts])

    if split is None:
        return {key: load(key) for key in splits}
    return [*map(load, split)] if isinstance(split, list | tuple) else load(split)


def _sliced(rows: Stream | Dataset, part: Part) -> Stream | Dataset:
    if isinstance(rows, Dataset):
        return rows.select(range(len(rows))[slice(*part.bounds(rows.__len__))])
    start, stop = part.bounds(rows.count)
    rows = rows.skip(start) if start else rows
    return rows if stop is None else rows.take(stop - start)


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Stream):
        return concat(parts)
    return Dataset._stored(concat([part.to_iterable_dataset() for part in parts])._plan)


def _reading(shards: Iterable[Shard], options: Mapping[str, Any]) -> Files:
    shards = tuple(shards)
    return replace(cast(Files, read(shards[0].address, **options)._plan), patterns=shards)


def _named(data_files: Any, options: Mapping[str, Any]) -> _Found:
    from loader.shards.layouts import splits

    def files(names: list[str]) -> Files:
        return cast(Files, read([url for name in names for url in urls[name]], **options)._plan)

    urls = splits.patterns_by_split(data_files)
    return _Found({name: [] for name in urls}, files)


async def _in_a_folder(
    folder: str, builder: str, access: StoreOptions, options: Mapping[str, Any]
) -> _Found:
    from loader.shards.layouts import splits

    def files(names: list[str]) -> Files:
        return _reading((ours[path] for name in names for path in paths[name]), options)

    kind = _FOLDER_BUILDERS.get(builder)
    async with Stores(access) as stores:
        shards = await list_shards(stores, folder, options["format"], keeps_splits=True)
        root = stores[shards[0].address.scheme].address(folder)
    start = len(root.path.rstrip("/")) + 1
    listed = {shard.address.path[start:]: shard for shard in shards}
    if kind and kind not in map(media_kind, listed) and not any(map(is_archive, listed)):
        raise FormatError(f"it holds no files for {builder}", shards[0].address.name)
    ours = {n: s for n, s in listed.items() if not kind or media_kind(n) in (kind, None)}
    paths, notes = splits.guessed(sorted(ours))
    if others := listed.keys() - ours.keys():
        notes.append(
            not_reading(others, f"they are not for {builder}; loader.read takes all media")
        )
    warn(root.name, notes)
    return _Found(paths, files, _first_archive(paths, lambda path: ours[path].address))


def _on_the_hub(
    repository: hub_urls.Repository,
    name: str | None,
    data_files: Any,
    folder: str | None,
    access: StoreOptions,
    options: Mapping[str, Any],
) -> _Found:
    from loader.shards.layouts.card import options_of
    from loader.shards.layouts.repository import HubDataset

    async def look_up() -> None:
        async with Stores(access) as stores:
            await dataset.look_up(stores, name, data_files, folder)

    def files(names: list[str]) -> Files:
        format = cast(Files, read(repository.shown(), **options)._plan).format
        with _blamed_on(repository):
            shards = [shard for split in names for shard in dataset.shards(split, format)]
            settings = options_of(dataset.config, {shard.format for shard in shards})
        found = _reading(shards, {**settings, **options})
        return replace(found, classes=()) if dataset.config.get("drop_labels") else found

    dataset = HubDataset(repository)
    with _blamed_on(repository):
        wait_for(look_up)
    return _Found(dataset.splits, files, _first_archive(dataset.splits, dataset.files.__getitem__))


def _first_archive(
    paths: Mapping[str, list[str]], address_of: Callable[[str], Address]
) -> Address | None:
    return next((address_of(p) for split in paths.values() for p in split if is_archive(p)), None)


@contextmanager
def _blamed_on(repository: hub_urls.Repository) -> Iterator[None]:
    try:
        yield
    except LayoutError as error:
        raise FormatError(str(error), repository.shown()) from None


def _repository(path: str, revision: str | None) -> hub_urls.Repository:
    if not isinstance(path, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path):
        raise ValueError(
            f"path must be a Hub data set's owner/name or one of {', '.join(BUILDERS)}, "
            f"not {path!r}; for a folder or a URL, use loader.read"
        )
    return hub_urls.Repository("datasets", path, revision)
