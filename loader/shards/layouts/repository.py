"""The splits of a data set on the Hub, found with as little listing as its card allows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from posixpath import normpath
from typing import Any

from loader.formats.compression import split_suffix
from loader.shards.layouts import card, splits
from loader.shards.layouts.layout import sort_out
from loader.shards.layouts.listing import Shard, shards_of, warn
from loader.shards.layouts.names import (
    announced_format,
    base_of,
    is_archive,
    is_bookkeeping,
    is_code_or_prose,
)
from loader.shards.layouts.sorting import LayoutError, Origin, Sorting
from loader.shards.layouts.versioned_tables import refuse_if_inside
from loader.stores import Stores, globs
from loader.stores.base import Address
from loader.stores.hub import HubStore
from loader.stores.hub_urls import Repository

_MOST_CARD_BYTES = 16 << 20
# `datasets` reads these and we do not. They must not be passed over for a stray CSV file.
_OTHER_DATA = (".pdf", ".h5", ".xml")
_LITTLE_TEXT = 64 << 10
_CONVERSION = "try the Hub's own conversion, hf://datasets/owner/name@~parquet/config/split"


async def _card_texts(hub: HubStore, repository: Repository) -> list[str]:
    """Return README.md and .huggingface.yaml. One that is missing is empty."""
    files, texts = await hub.tree(repository, "", False), []
    for file in map(files.get, ("README.md", ".huggingface.yaml")):
        parts = [p async for p in hub.file(file, None).read(0, _MOST_CARD_BYTES)] if file else []
        texts.append(b"".join(parts).decode("utf-8-sig", "replace"))
    return texts


@dataclass
class HubDataset:
    repository: Repository
    config: card.Config = field(default_factory=dict)
    files: dict[str, Address] = field(default_factory=dict)  # those that have been listed
    splits: dict[str, list[str]] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)  # the card's patterns, some of which are paths
    origin: Origin = "card"
    info: Any = None  # the config's `dataset_info`, unless the user has chosen other files

    async def look_up(
        self, stores: Stores, name: str | None, data_files: Any, data_dir: str | None
    ) -> None:
        hub = stores["hf"]
        assert isinstance(hub, HubStore)
        await self._list(hub, "", recursive=False)
        configs, infos = card.parsed(*await _card_texts(hub, self.repository))
        has_files = data_files is not None or bool(data_dir)
        script = f"{base_of(self.repository.name)}.py"
        has_paths = any("data_files" in each or "data_dir" in each for each in configs.values())
        if script in self.files and not (has_files or has_paths):
            raise LayoutError(
                f"its data is defined by the script {script}, which is never run; name the files "
                f"with data_files=, or {_CONVERSION}"
            )
        self.config = card.choose_config(configs, name, has_files)
        self.info = None if has_files else card.info_of(self.config, infos)
        folder = data_dir or str(self.config.get("data_dir") or "")
        patterns = data_files if has_files else self.config.get("data_files")
        if patterns is None:
            await self._guess(hub, normpath(folder).strip("./"))
        else:
            try:  # As in `datasets`, the user's patterns start at the top.
                await self._match(hub, patterns, (data_dir or "") if has_files else folder)
            except LayoutError:
                await self._match(hub, patterns, folder)
        found = (path for paths in self.splits.values() for path in paths if path not in self.named)
        if tables := [self.files[path] for path in found if path.endswith(".parquet")]:
            await refuse_if_inside(stores, tables)

    async def _list(self, hub: HubStore, folder: str, *, recursive: bool) -> dict[str, Address]:
        if folder.startswith(("/", "..")):
            return {}
        entries = await hub.tree(self.repository, folder, recursive)
        self.files |= (files := {path: file for path, file in entries.items() if file})
        return files

    async def _guess(self, hub: HubStore, folder: str) -> None:
        prefix = folder and f"{folder}/"
        inside = (path[len(prefix) :] for path in await self._list(hub, folder, recursive=True))
        found, notes = splits.guessed(sorted(n for n in inside if not globs.is_hidden(n)))
        warn(self.repository.shown(folder), notes)
        self.splits = {split: [prefix + name for name in found[split]] for split in found}
        self.origin = "hub"

    async def _match(self, hub: HubStore, data_files: Any, folder: str) -> None:
        listed: dict[tuple[str, bool], dict[str, Address]] = {}
        for split, patterns in splits.globs_by_split(data_files, folder).items():
            self.splits[split] = []
            self.named.update(patterns)
            for pattern in patterns:
                fixed = globs.fixed_prefix(pattern).rpartition("/")[0]
                if (key := (fixed, globs.reaches_into_folders(pattern))) not in listed:
                    listed[key] = await self._list(hub, fixed, recursive=key[1])
                if not (found := splits.matching(listed[key], pattern)):
                    raise LayoutError(f"no file matches {pattern!r}, of the split {split!r}")
                self.splits[split] += found

    def shards(self, split: str, format: str | None) -> list[Shard]:
        names = [name for name in self.splits[split] if not is_code_or_prose(name)]
        if format and self.origin == "card":
            names = names or self.splits[split]
        found = sort_out(names, format, self.origin, self.files if self.origin == "hub" else None)
        if not (found.format or format) or not found.files:
            raise LayoutError(
                "its files are not WebDataset, Parquet, Arrow, JSON, CSV, text, TFRecord, zip or "
                f"media{_such_as(found.files)}; pass format=, or {_CONVERSION}"
            )
        if not format:
            self._refuse_if_outweighed(found, names)
        warn(self.repository.shown(), found.notes)
        return shards_of(found, self.files, format, names, self.info)

    def _refuse_if_outweighed(self, found: Sorting, names: list[str]) -> None:
        """A little text beside much that we cannot read is seldom the data."""

        def size(paths: Collection[str]) -> int:
            return sum(self.files[path].size or 0 for path in paths)

        chosen, attached = found.files, found.attached_names()
        archives = [name for name in names if is_archive(name) and name not in chosen]
        if size(archives) > size(chosen) or len(archives) > len(chosen):
            raise LayoutError(
                f"it holds both zip archives{_such_as(archives)}, and other files"
                f"{_such_as(chosen)}; choose with data_files="
            )
        unknown = [name for name in names if not (announced_format(name) or is_bookkeeping(name))]
        unknown = [name for name in unknown if name not in attached]
        unread = [name for name in unknown if split_suffix(name)[0].endswith(_OTHER_DATA)]
        if len(unread) <= len(chosen):
            is_little = set(chosen.values()) <= {"text", "json"} and size(chosen) < _LITTLE_TEXT
            unread = [name for name in unknown if is_little and name not in unread]
            unread = unread if size(unread) > size(chosen) else []
        if unread:
            raise LayoutError(
                f"most of it is in files that cannot be read{_such_as(unread)}; to read "
                f"{min(chosen)} and its like, name them with data_files=, or {_CONVERSION}"
            )


def _such_as(names: Collection[str]) -> str:
    return f", such as {min(names)}" if names else ""
