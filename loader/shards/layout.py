"""Which files of a Hub data set make up which split, by the rules of Hugging Face `datasets`."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import filterfalse
from posixpath import join, normpath
from typing import Any

import yaml

from loader.decoders import media_kind
from loader.formats import FORMATS, MEDIA_FORMAT
from loader.formats.compression import split_suffix
from loader.shards.listing import announced_format, is_bookkeeping, is_metadata
from loader.stores import globs

Splits = dict[str, list[str]]

_SHARDED = re.compile(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_KEYWORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_SEPARATOR = "[-._ 0-9]"
_KEYWORD_RULES = (
    rf"(^|/|{_SEPARATOR})(%s)({_SEPARATOR}[^/]*)?/",  # in a folder's name
    rf"(^|/|{_SEPARATOR})(%s){_SEPARATOR}[^/]*$",  # in the file's name
)
# `datasets` reads these and we do not. They must not be passed over for a stray CSV file.
_OTHER_DATA = re.compile(r".*\.(pdf|zip|h5|xml)")
_OTHER = "other"
# These settings in a card would change the rows.
_UNSUPPORTED = ("field", "names", "column_names", "header", "skiprows", "sample_by", "filters")


class CardError(Exception):
    """A data set's card or files cannot be used."""


def configs_of(card: str) -> dict[str, Mapping[str, Any]]:
    """Return the configs in a README's YAML header, by name."""
    header = re.match(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", card, re.DOTALL)
    try:
        configs = ((header and yaml.safe_load(header[1])) or {}).get("configs") or []
        return {str(config.get("config_name", "default")): config for config in configs}
    except yaml.YAMLError as error:
        raise CardError(f"its YAML header is invalid: {error}") from None
    except (AttributeError, TypeError):
        raise CardError("`configs` in its YAML header is not a list of configs") from None


def choose_config(configs: Mapping[str, Mapping[str, Any]], name: str | None) -> Mapping[str, Any]:
    configs = configs or {"default": {}}
    if name is None:
        defaults = (key for key in configs if key == "default" or configs[key].get("default"))
        name = next(iter(configs)) if len(configs) == 1 else next(defaults, None)
    if name is None or name not in configs:
        problem = "pass a config's name" if name is None else f"there is no config {name!r}"
        raise ValueError(f"{problem}; the data set has {', '.join(configs)}")
    if unsupported := [key for key in _UNSUPPORTED if key in configs[name]]:
        raise CardError(f"the config {name!r} sets `{unsupported[0]}`, which is not supported")
    return configs[name]


def patterns_by_split(data_files: Any) -> dict[str, list[Any]]:
    """Accept one pattern, a list, a dict by split, or a card's list of {split, path}."""

    def several(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) else [value]

    if isinstance(data_files, Mapping):
        return {str(split): several(patterns) for split, patterns in data_files.items()}
    items = several(data_files)
    if items and all(
        isinstance(item, Mapping) and {"split", "path"} <= set(item) for item in items
    ):
        return {str(item["split"]): several(item["path"]) for item in items}
    return {"train": items}


def splits_of(paths: Collection[str], data_files: Any, data_dir: str) -> Splits:
    """Divide `paths` among the splits. No pattern can bring in another path."""
    if data_files is None:
        return _guessed(paths, normpath(data_dir).strip("./"))
    splits: Splits = {}
    for split, patterns in patterns_by_split(data_files).items():
        splits[split] = []
        for pattern in patterns:
            if not isinstance(pattern, str):
                raise CardError(f"the files of the split {split!r} are not given as paths")
            found = _matching(paths, normpath(join(data_dir, pattern)))
            if not found:
                raise CardError(f"no file matches {pattern!r}, of the split {split!r}")
            splits[split] += found
    return splits


def _matching(paths: Collection[str], pattern: str) -> list[str]:
    if pattern in paths:
        return [pattern]
    fixed = globs.fixed_prefix(pattern).rfind("/") + 1
    found = globs.matching(paths, re.sub(r"(^|/)\*\*(?=[^/])", r"\1**/*", pattern))
    return [path for path in found if _may_be_data(path[fixed:])]


def _may_be_data(path: str) -> bool:
    return not globs.is_hidden(path) and not is_bookkeeping(path)


def _guessed(paths: Collection[str], folder: str) -> Splits:
    prefix = f"{folder}/" if folder else ""
    inside = sorted(path[len(prefix) :] for path in paths if path.startswith(prefix))
    names = [name for name in inside if _may_be_data(name)]
    splits: Splits = {}
    for name in names:
        if sharded := _SHARDED.fullmatch(name):
            splits.setdefault(sharded[1], []).append(name)
    splits = {split: splits[split] for split in [*_KEYWORDS, *sorted(splits)] if split in splits}
    for rule in _KEYWORD_RULES:
        splits = splits or {
            split: found
            for split, keywords in _KEYWORDS.items()
            if (found := [name for name in names if re.search(rule % keywords, name)])
        }
    if any(map(media_kind, names)):
        metadata = [name for name in names if "/" not in name and is_metadata(name)]
        splits = {split: [*found, *metadata] for split, found in splits.items()}
    splits = splits or {"train": names}
    return {split: [prefix + name for name in found] for split, found in splits.items()}


def _kind_of(path: str) -> str | None:
    if _OTHER_DATA.fullmatch(split_suffix(path)[0]):
        return _OTHER
    format = announced_format(path)
    return format and (FORMATS[format].counts_as or format)


def readable(paths: list[str]) -> list[str]:
    """Return the files of a split's commonest kind. A format's priority breaks a tie."""
    kinds = {path: _kind_of(path) for path in paths}
    metadata = []
    if MEDIA_FORMAT in kinds.values():
        metadata, paths = [*filter(is_metadata, paths)], [*filterfalse(is_metadata, paths)]
    counts = Counter(filter(None, map(kinds.get, paths)))
    priorities = Counter({kind: format.priority for kind, format in FORMATS.items()})
    best = max(counts, key=lambda kind: (counts[kind], priorities[kind], kind), default=_OTHER)
    if best == _OTHER:
        raise CardError(
            "its files are not WebDataset, Parquet, Arrow, JSON, CSV, text, TFRecord or media; "
            "try the Hub's own conversion, hf://datasets/owner/name@~parquet/config/split"
        )
    chosen = [path for path in paths if kinds[path] == best]
    return chosen + metadata if FORMATS[best].is_whole_file else chosen
