"""Tarballs that were not packed as WebDataset, whose samples are not what their owner expects."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

_NUMBERED = re.compile(r".*\d[^.]*\.\w+")
_MEDIA = re.compile(r"jpe?g|png|webp|bmp|gif|tiff?|wav|flac|mp3|ogg|opus|m4a|mp4|avi|mkv|mov|webm")
_MOST_OTHER_FILES = 16
_LAST_DOT = 'if each file is a sample of its own, pass key_ends_at="last"'


def has_dotted_names(sample: Mapping[str, Any]) -> bool:
    """Tell `cat.0.jpg`, where the number is taken for a field, from `0001.0.jpg`."""
    if any(map(str.isdigit, sample["__key__"].rpartition("/")[2])):
        return False
    fields = [name for name in sample if not name.startswith("__")]
    return bool(fields) and all(map(_NUMBERED.fullmatch, fields))


def advice_on(sample: Mapping[str, Any]) -> str:
    return f"; {_LAST_DOT}" if has_dotted_names(sample) else ""


class Hints:
    """It looks at samples until it has warned, or has seen that they are ordinary."""

    def __init__(self, shard: str) -> None:
        self._shard, self.is_done = shard, False
        self._folder: str | None = None
        self._others = 0

    def see(self, sample: Mapping[str, Any]) -> None:
        key, (field, *more) = sample["__key__"], [*sample][2:] or [""]
        folder = key.rpartition("/")[0]
        if has_dotted_names(sample):
            self._warn(f"the name {key}.{field} gives the key {key!r}{advice_on(sample)}")
        elif more or not folder or not _MEDIA.fullmatch(field):
            self._others += 1
            self.is_done = self._others > _MOST_OTHER_FILES
        elif self._folder in (None, folder):
            self._folder = folder
        else:
            self._warn(
                "its files lie in folders, which give no labels in a tar; if they are classes, "
                "take each from the sample's __key__ with map, or unpack it and read the folder"
            )

    def _warn(self, message: str) -> None:
        self.is_done = True
        warnings.warn(f"{self._shard}: {message}", stacklevel=1)
