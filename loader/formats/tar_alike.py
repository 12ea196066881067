"""Samples in a row that have the same files, which can be put together a field at a time."""

import re
from collections.abc import Callable
from itertools import groupby, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from loader.formats import tar_headers
from loader.formats.tar_headers import Array
from loader.formats.tar_members import PlainFiles
from loader.records import FieldBlock

_FEWEST_FILES, _SHORT_FILE = 16, 128
# This finds a key that ends with a slash, or has a dot in its last part.
_ODD_END = re.compile(rb"/\0|\.[^/\0]*\0")


class Alike(NamedTuple):
    first: int  # among the files
    stop: int
    keys: list[str]
    fields: list[str]

    def samples(self, data: bytes, starts: Array, stops: Array, shard: str) -> FieldBlock:
        columns: dict[str, Any] = {"__key__": self.keys, "__url__": repeat(shard)}
        for first, field in enumerate(self.fields, self.first):
            ours = slice(first, self.stop, len(self.fields))
            columns[field] = _contents(data, starts[ours], stops[ours])
        return FieldBlock.of_columns(columns, len(self.keys))


def _contents(data: bytes, starts: Array, stops: Array) -> list[bytes]:
    """NumPy cuts out short files of one size, such as labels, several times as quickly."""
    size = stops.item(0) - starts.item(0)
    if 0 < size <= _SHORT_FILE and (stops - starts == size).all():
        return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=1)[starts].tolist()  # type: ignore[no-any-return]
    return [data[start:stop] for start, stop in zip(starts.data, stops.data, strict=True)]


def alike(run: PlainFiles, split: Callable[[str], tuple[str, str | None]]) -> Alike | None:
    """Find all files but the first sample's and a few at the end, if they repeat one pattern."""
    if len(run.names) < _FEWEST_FILES:
        return None
    parts = (split(tar_headers.text(name.tobytes())) for name in run.names)
    samples = [list(files) for _, files in islice(groupby(parts, lambda part: part[0]), 2)]
    first, pattern = len(samples[0]), samples[-1]
    width, fields = len(pattern), [f for _, f in pattern if f and not f.startswith("__")]
    if (count := (len(run.names) - 1 - first) // width) < 1 or len(set(fields)) < width:
        return None
    stop, stems = first + count * width, set()
    names = tar_headers.trimmed(run.names[first:stop])
    is_nul = names.reshape(-1) == 0
    if not names[:, 0].all() or np.count_nonzero(is_nul[:-1] > is_nul[1:]) >= len(names):
        return None  # More names start than there are rows, so rubbish follows a name's end.
    for place, (key, _) in enumerate(pattern):
        joined = names[place::width].tobytes()
        ending = joined[len(key.encode(errors="surrogateescape")) : joined.index(0) + 1]
        stems.add(stem := joined.replace(ending, bytes(len(ending))))
        if len(stems) > 1 or joined.count(ending) != count:
            return None
    if (b"." in stem or b"/" in stem) and _ODD_END.search(stem):
        return None
    initials, keys = stem[:: names.shape[1]], np.frombuffer(stem, f"S{names.shape[1]}")
    if 0 in initials or b"_" in initials or np.count_nonzero(keys[1:] == keys[:-1]):
        return None
    return Alike(first, stop, tar_headers.texts(keys), fields)
