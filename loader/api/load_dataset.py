"""`load_dataset`, as in Hugging Face `datasets`."""

import os
import re
from dataclasses import replace
from typing import Any, cast

from loader.api.dataset import Dataset
from loader.api.sources import read
from loader.api.stream import Stream
from loader.decoders import media_kind
from loader.errors import FormatError
from loader.formats import MEDIA_FORMAT
from loader.runtime.loop_thread import wait_for
from loader.shards.listing import is_metadata, list_shards
from loader.shards.media_folders import classes_of
from loader.shards.source import Files
from loader.stores import Stores, hub_urls
from loader.stores.base import Address, StoreOptions

_FOLDER_BUILDERS = {"imagefolder": "Image", "audiofolder": "Audio", "videofolder": "Video"}
_BUILDERS = ("arrow", "csv", "json", "parquet", "text", "webdataset", *_FOLDER_BUILDERS)
_ACCESS_OPTIONS = ("read_timeout", "retries", "headers", "token", "anonymous")
_MOST_CARD_BYTES = 16 << 20

_Splits = dict[str, list[Any]]


def load_dataset(
    path: str,
    name: str | None = None,
    *,
    split: str | None = None,
    data_files: Any = None,
    revision: str | None = None,
    token: str | bool | None = None,
    streaming: bool = False,
    data_dir: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Load a Hub data set (`"owner/name"`), or files in the format that `path` names.

    Return a `Stream` with `streaming`, and else a `Dataset`, which is built in `cache_dir`.
    Without `split`, return a dict of them. Further options are those of `read`.
    """
    from loader.shards import layout

    options["token"] = token
    access = StoreOptions.of(**{key: options[key] for key in _ACCESS_OPTIONS if key in options})
    folder = None if data_dir is None else os.fsdecode(data_dir)
    if path not in _BUILDERS:
        repository = _repository(path, revision)
        splits = _hub_splits(repository, name, data_files, folder, split, access, options)
    elif data_files is not None:
        if folder is not None:
            raise ValueError("pass data_files or data_dir, not both")
        splits = layout.patterns_by_split(data_files)
    elif folder is not None:
        splits = wait_for(lambda: _folder_splits(folder, path, access))
    else:
        raise ValueError(f"load_dataset({path!r}) needs data_files or data_dir")
    if path in _BUILDERS:
        options["format"] = MEDIA_FORMAT if path in _FOLDER_BUILDERS else path
    loaded = {}
    for key, urls in _only(split, splits).items():
        files = _with_classes(cast(Files, read(urls, **options)._plan), splits)
        loaded[key] = Stream(files) if streaming else _built(files, cache_dir, key)
    return loaded if split is None else loaded[str(split)]


def _only(split: str | None, splits: _Splits) -> _Splits:
    if split is None:
        return splits
    if str(split) not in splits:
        hint = "; for a part of one, use take and skip" if "[" in str(split) else ""
        raise ValueError(f"there is no split {split!r}; choose from {', '.join(splits)}{hint}")
    return {str(split): splits[str(split)]}


def _with_classes(files: Files, splits: _Splits) -> Files:
    """Number the labels alike in all splits, even if one lacks a class."""
    listed = ([url.path for url in urls if isinstance(url, Address)] for urls in splits.values())
    classes = {name for paths in listed for name in classes_of(filter(media_kind, paths))}
    return replace(files, classes=sorted(classes)) if classes else files


def _built(files: Files, cache_dir: str | os.PathLike[str] | None, split: str) -> Dataset:
    from loader.tables.built import built

    return Dataset._of(built(files, cache_dir, f"Building {split}"))


async def _folder_splits(folder: str, builder: str, access: StoreOptions) -> _Splits:
    from loader.shards import layout

    kind = _FOLDER_BUILDERS.get(builder)
    async with Stores(access) as stores:
        shards = await list_shards(stores, folder, MEDIA_FORMAT if kind else builder)
        root = len(stores[shards[0].address.scheme].address(folder).path.rstrip("/")) + 1
    addresses = {
        shard.address.path[root:]: shard.address
        for shard in shards
        if not kind or media_kind(shard.address.path) == kind or is_metadata(shard.address.path)
    }
    if not addresses:
        raise FormatError(f"it holds no files for {builder}", shards[0].address.name)
    splits = layout.splits_of(addresses, None, "")
    return {key: [addresses[path] for path in found] for key, found in splits.items()}


def _hub_splits(
    repository: hub_urls.Repository,
    name: str | None,
    data_files: Any,
    folder: str | None,
    split: str | None,
    access: StoreOptions,
    options: dict[str, Any],
) -> _Splits:
    """Return the files of each split, and add the card's settings to `options`."""
    from loader.shards import layout

    addresses, card = wait_for(lambda: _look_up(repository, access))
    try:
        config = layout.choose_config(layout.configs_of(card), name)
        patterns = config.get("data_files") if data_files is None and not folder else data_files
        splits = layout.splits_of(addresses, patterns, folder or str(config.get("data_dir") or ""))
        splits |= {key: layout.readable(found) for key, found in _only(split, splits).items()}
    except layout.CardError as error:
        raise FormatError(str(error), repository.shown()) from None
    options.setdefault("delimiter", config.get("sep") or config.get("delimiter"))
    return {key: [addresses[path] for path in found] for key, found in splits.items()}


def _repository(path: str, revision: str | None) -> hub_urls.Repository:
    if not isinstance(path, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path):
        raise ValueError(
            f"path must be a Hub data set's owner/name or one of {', '.join(_BUILDERS)}, "
            f"not {path!r}; for a folder or a URL, use loader.read"
        )
    return hub_urls.Repository("datasets", path, revision)


async def _look_up(
    repository: hub_urls.Repository, access: StoreOptions
) -> tuple[dict[str, Address], str]:
    """Return a repository's files at one commit, and its card."""
    from loader.stores.hub import HubStore

    async with Stores(access) as stores:
        hub = stores["hf"]
        assert isinstance(hub, HubStore)
        files = {path: file for path, file in (await hub.tree(repository)).items() if file}
        card = b""
        if readme := files.get("README.md"):
            card = b"".join([p async for p in hub.file(readme, None).read(0, _MOST_CARD_BYTES)])
    return files, card.decode("utf-8-sig", "replace")
