"""Samples in a row that have the same files, which can be put together a field at a time."""

import re
from collections.abc import Callable
from operator import eq
from typing import Any, NamedTuple

from loader.formats.tar_members import Files

_FEWEST_FILES = 16
# Among keys with a NUL on each side: one that is empty, hidden, or has a dot in its last part.
_ODD_MARKS, _DOTTED = ("\0\0", "/\0", "\0_"), re.compile(r"\.[^/\0]*\0")


class Alike(NamedTuple):
    first: int  # among the files
    stop: int
    keys: list[str]
    fields: list[str]

    def samples(self, data: bytes, files: Files, shard: str) -> list[dict[str, Any]]:
        samples: list[dict[str, Any]] = [{"__key__": key, "__url__": shard} for key in self.keys]
        for first, field in enumerate(self.fields, self.first):
            ours = slice(first, self.stop, len(self.fields))
            for sample, a, b in zip(samples, files.starts[ours], files.stops[ours], strict=True):
                sample[field] = data[a:b]
        return samples


def alike(names: list[str], split: Callable[[str], tuple[str, str | None]]) -> Alike | None:
    """All files but those of the first sample and a few at the end, if they repeat one pattern."""
    if len(names) < _FEWEST_FILES:
        return None
    first = _next_key(names, 0, split)
    width = _next_key(names, first, split) - first
    if not width or not (count := (len(names) - 1 - first) // width):
        return None
    stop, pattern = first + count * width, list(map(split, names[first : first + width]))
    fields = [field for _, field in pattern if field and not field.startswith("__")]
    if len(set(fields)) < width:
        return None
    stems = set()
    for place, (key, _) in enumerate(pattern, first):
        joined, ending = "\0".join(["", *names[place:stop:width], ""]), names[place][len(key) :]
        stems.add(stem := joined.replace(f"{ending}\0", "\0"))
        if len(stems) > 1 or len(joined) - len(stem) != count * len(ending):
            return None
    if any(mark in stem for mark in _ODD_MARKS) or ("." in stem and _DOTTED.search(stem)):
        return None
    keys = stem[1:-1].split("\0")
    is_regular = len(keys) == count and not any(map(eq, keys, keys[1:]))
    return Alike(first, stop, keys, fields) if is_regular else None


def _next_key(names: list[str], at: int, split: Callable[[str], tuple[str, str | None]]) -> int:
    others = (i for i in range(at + 1, len(names)) if split(names[i])[0] != split(names[at])[0])
    return next(others, len(names))
