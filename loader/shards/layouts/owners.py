"""Which media file a caption, a transcript or an annotation belongs to, by their names."""

import re
from collections.abc import Collection, Iterator
from functools import cached_property

from loader.shards.layouts.names import base_of

_NOTES_FOLDER = re.compile(r"(label|caption|annotation|transcript(ion)?)s?|txt", re.IGNORECASE)
_YOLO_LABELS = re.compile(r"(^|/)labels/")
_WORD = re.compile(r"[A-Za-z][A-Za-z_-]*")


class Owners:
    def __init__(self, media: Collection[str]) -> None:
        self._stems = {*media, *(name.rpartition(".")[0] for name in media)}

    def of(self, name: str) -> tuple[str, str] | None:
        """Return the media file's path, with or without its extension, and the field to fill."""
        stem, _, extension = name.rpartition(".")
        if owner := self._find(stem):
            return owner, extension.lower()
        shorter, _, word = stem.rpartition(".")  # as in a.normalized.txt
        if base_of(shorter) and _WORD.fullmatch(word) and (owner := self._find(shorter)):
            return owner, f"{word}.{extension}".lower()
        return None

    def _find(self, stem: str) -> str | None:
        for same in (stem, _YOLO_LABELS.sub(r"\1images/", stem)):
            if same in self._stems:
                return same
        places = (place for folder, place in _places(stem) if _NOTES_FOLDER.fullmatch(folder))
        return next(filter(None, (self._by_place.get(place) for place in places)), None)

    @cached_property
    def _by_place(self) -> dict[tuple[str, ...], str | None]:
        """A place that several files share, such as an image and its mask, names no owner."""
        found: dict[tuple[str, ...], str | None] = {}
        for stem in self._stems:
            for _, place in _places(stem):
                found[place] = None if place in found else stem
        return found


def _places(path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each folder of a path, and the path with that folder's name blanked out."""
    parts = path.split("/")
    for at, folder in enumerate(parts[:-1]):
        yield folder, (*parts[:at], "", *parts[at + 1 :])
