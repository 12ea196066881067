"""The `dataset_info` in the card of a data set on the Hub."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from loader.api.load_dataset import _ACCESS_OPTIONS
from loader.errors import FormatError
from loader.hf import schemas
from loader.hf.info import SplitInfo
from loader.runtime.loop_thread import wait_for
from loader.shards.layouts.card import choose_config, configs_of, header_of
from loader.shards.layouts.repository import card_texts
from loader.stores import Stores
from loader.stores.base import StoreOptions
from loader.stores.hub import HubStore
from loader.stores.hub_urls import Repository

_LISTS = {"list": "List", "large_list": "LargeList", "sequence": "Sequence"}


class Card(NamedTuple):
    notes: Mapping[str, Any] = {}  # These are the features, in the form that Parquet keeps them in.
    splits: Mapping[str, SplitInfo] | None = None


def card_of(path: str, options: Mapping[str, Any]) -> Card:
    """Read what the card says of the configuration that the options of `load_dataset` choose."""
    if options.keys() & {"data_files", "data_dir"}:  # It describes other files.
        return Card()
    repository = Repository("datasets", path, options.get("revision"))
    access = StoreOptions.of(**{key: options[key] for key in _ACCESS_OPTIONS if key in options})
    readme, standalone = wait_for(lambda: _texts(repository, access))
    config = choose_config(configs_of(readme, standalone), options.get("name"), False)
    infos = header_of(readme, standalone).get("dataset_info") or []
    try:
        for info in infos if isinstance(infos, list) else [infos]:
            if str(info.get("config_name", "default")) == str(config.get("config_name", "default")):
                return _parsed(info)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"`dataset_info` in its card is invalid ({error!r}); pass data_files to skip it"
        raise FormatError(problem, repository.shown()) from None
    return Card()


async def _texts(repository: Repository, access: StoreOptions) -> list[str]:
    async with Stores(access) as stores:
        hub = stores["hf"]
        assert isinstance(hub, HubStore)
        return await card_texts(hub, repository)


def _parsed(info: Mapping[str, Any]) -> Card:
    notes = _note(info.get("features") or [])
    schemas.of_note(notes)  # A fault shows here, where it is blamed on the card.
    splits = {
        str(each["name"]): SplitInfo(
            str(each["name"]), each.get("num_bytes", 0), each.get("num_examples", 0)
        )
        for each in info.get("splits") or []
    }
    return Card(notes, splits or None)


def _note(entry: Any) -> Any:
    if isinstance(entry, list):
        return {str(field["name"]): _note(field) for field in entry}
    if isinstance(entry, str):
        is_value = entry not in ("image", "audio", "video", "pdf", "nifti", "mesh", "json")
        return {"_type": "Value", "dtype": entry} if is_value else {"_type": entry.title()}
    kind, inner = next(pair for pair in entry.items() if pair[0] not in ("name", "length"))
    if kind in ("dtype", "struct"):
        return _note(inner)
    if kind in _LISTS:
        return {"_type": _LISTS[kind], "feature": _note(inner), "length": entry.get("length", -1)}
    if kind == "class_label":
        names = inner["names"]
        if isinstance(names, Mapping):
            numbered = {int(number): name for number, name in names.items()}
            names = [numbered[number] for number in range(len(numbered))]
        inner = {"names": list(map(str, names))}
    return {**(inner or {}), "_type": kind.title().replace("_", "")}
