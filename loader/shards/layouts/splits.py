"""Which files make up which split, by the rules of Hugging Face `datasets`."""

import re
from collections.abc import Collection, Mapping
from posixpath import join, normpath
from typing import Any

from loader.decoders import media_kind
from loader.shards.layouts.names import (
    announced_format,
    base_of,
    folder_of,
    is_bookkeeping,
    is_code_or_prose,
    is_metadata,
    is_paperwork,
)
from loader.shards.layouts.sorting import LayoutError, not_reading
from loader.stores import globs

Splits = dict[str, list[str]]

_SHARDED = re.compile(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_KEYWORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_SEPARATOR = "[-._ 0-9]"
_IN_A_FOLDER = rf"(^|/|{_SEPARATOR})(%s)({_SEPARATOR}[^/]*)?/"
_IN_A_NAME = rf"(^|/|{_SEPARATOR})(%s){_SEPARATOR}[^/]*$"
_MOST_STRAY_MEDIA = 0.1  # A logo or two do not undo the splits.
_CHOOSE = "choose with data_files="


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


def globs_by_split(data_files: Any, folder: str) -> Splits:
    splits = patterns_by_split(data_files)
    for split, patterns in splits.items():
        if not all(isinstance(pattern, str) for pattern in patterns):
            raise LayoutError(f"the files of the split {split!r} are not given as paths")
    return {split: [normpath(join(folder, p)) for p in found] for split, found in splits.items()}


def matching(paths: Collection[str], pattern: str) -> list[str]:
    """No pattern can bring in a path that is not among `paths`."""
    if pattern in paths:
        return [pattern]
    fixed = globs.fixed_prefix(pattern).rfind("/") + 1
    found = globs.matching(paths, re.sub(r"(^|/)\*\*(?=[^/])", r"\1**/*", pattern))
    found = [path for path in found if not (globs.is_hidden(path[fixed:]) or is_paperwork(path))]
    return [path for path in found if announced_format(path) or not is_bookkeeping(path)]


def guessed(names: list[str]) -> tuple[Splits, list[str]]:
    """Divide sorted paths below one folder among splits. Also return what to warn of."""
    sharded: Splits = {}
    for name in names:
        if match := _SHARDED.fullmatch(name):
            sharded.setdefault(match[1], []).append(name)
    splits = {split: sharded[split] for split in [*_KEYWORDS, *sorted(sharded)] if split in sharded}
    data = [name for name in names if not is_bookkeeping(name)]
    media, notes = [*filter(media_kind, data)], []
    for rule in (_IN_A_FOLDER, _IN_A_NAME):
        if not splits and (splits := _by_keyword(names, rule)) and _by_chance(splits, media, rule):
            example = next(iter(splits.values()))[0]
            notes = [f"not taking {example} for part of a split, as others have none; {_CHOOSE}"]
            splits = {}
    if not splits:
        return {"train": names}, notes
    taken = {name for found in splits.values() for name in found}
    strays = [name for name in data if name not in taken and not is_code_or_prose(name)]
    if media:
        shared = [n for n in data if is_metadata(n) and ("/" not in n or n not in taken)]
        splits = {split: [*found, *shared] for split, found in splits.items()}
        strays = [name for name in strays if not is_metadata(name)]
    if strays:
        notes.append(not_reading(strays, f"their names tell no split; {_CHOOSE}"))
    return splits, notes


def _by_keyword(names: list[str], rule: str) -> Splits:
    splits = {
        split: [*filter(re.compile(rule % keywords).search, names)]
        for split, keywords in _KEYWORDS.items()
    }
    return {split: found for split, found in splits.items() if not all(map(is_bookkeeping, found))}


def _by_chance(splits: Splits, media: list[str], rule: str) -> bool:
    """Tell whether the keywords are ordinary words, as in a picture or a class of trains."""
    taken = {name for found in splits.values() for name in found if media_kind(name)}
    if not taken or not (strays := [name for name in media if name not in taken]):
        return False
    if rule == _IN_A_NAME:
        return len(strays) > _MOST_STRAY_MEDIA * len(media)
    ours, others = set(map(folder_of, taken)), set(map(folder_of, strays))
    if len(ours) > 1 or len({folder.count("/") for folder in ours | others}) > 1:
        return False
    return len(others) > 1 or not re.fullmatch(
        "|".join(_KEYWORDS.values()), base_of(min(ours)[:-1])
    )
