"""`load_dataset`, as in Hugging Face `datasets`."""

import re
from typing import Any

from loader.errors import FormatError
from loader.runtime.loop_thread import wait_for
from loader.sources import read, store_options
from loader.stores import Stores, hub_urls
from loader.stores.base import Address, StoreOptions
from loader.stream import Stream

_BUILDERS = ("csv", "json", "parquet", "text", "webdataset")
_ACCESS_OPTIONS = ("read_timeout", "retries", "headers", "token", "anonymous")
_MOST_CARD_BYTES = 16 << 20


def load_dataset(
    path: str,
    name: str | None = None,
    *,
    split: str | None = None,
    data_files: Any = None,
    revision: str | None = None,
    token: str | bool | None = None,
    streaming: bool = False,
    **options: Any,
) -> Stream | dict[str, Stream]:
    """Stream a Hub data set (`"owner/name"`), or `data_files` in the format that `path` names.

    Without `split`, return a dict of streams. Further options are those of `read`.
    """
    from loader.shards import layout

    if not streaming:
        raise ValueError("load_dataset only streams: pass streaming=True")
    options["token"] = token
    files: dict[str, list[Any]]
    if path in _BUILDERS:
        if data_files is None:
            raise ValueError(f"load_dataset({path!r}) needs data_files")
        options["format"] = path
        files = _only(split, layout.patterns_by_split(data_files))
    else:
        repository = _repository(path, revision)
        access = store_options(**{key: options[key] for key in _ACCESS_OPTIONS if key in options})
        addresses, card = wait_for(lambda: _look_up(repository, access))
        try:
            config = layout.choose_config(layout.configs_of(card), name)
            patterns = config.get("data_files") if data_files is None else data_files
            splits = layout.splits_of(addresses, patterns, str(config.get("data_dir") or ""))
            paths = {key: layout.readable(found) for key, found in _only(split, splits).items()}
        except layout.CardError as error:
            raise FormatError(str(error), repository.shown()) from None
        files = {key: [addresses[path] for path in found] for key, found in paths.items()}
        options.setdefault("delimiter", config.get("sep") or config.get("delimiter"))
    streams = {key: read(urls, **options) for key, urls in files.items()}
    return streams if split is None else streams[str(split)]


def _only(split: str | None, splits: dict[str, list[Any]]) -> dict[str, list[Any]]:
    if split is None:
        return splits
    if str(split) not in splits:
        hint = "; for a part of one, use take and skip" if "[" in str(split) else ""
        raise ValueError(f"there is no split {split!r}; choose from {', '.join(splits)}{hint}")
    return {str(split): splits[str(split)]}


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
    """A repository's files at one commit, and its card."""
    from loader.stores.hub import HubStore

    async with Stores(access) as stores:
        hub = stores["hf"]
        assert isinstance(hub, HubStore)
        files = {path: file for path, file in (await hub.tree(repository)).items() if file}
        card = b""
        if readme := files.get("README.md"):
            card = b"".join([p async for p in hub.file(readme, None).read(0, _MOST_CARD_BYTES)])
    return files, card.decode("utf-8-sig", "replace")
