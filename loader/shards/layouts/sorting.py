"""The names of a folder, on their way through the rules of `layout.py`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

# Who found the names: a folder's listing, a glob, the Hub's rules for splits, or a card's patterns.
Origin = Literal["folder", "glob", "hub", "card"]


class LayoutError(Exception):
    """The files, or the card that describes them, cannot be used."""


@dataclass
class Sorting:
    files: dict[str, str | None]  # those that may still be data, with the formats they announce
    around: Collection[str]  # every name that was seen
    origin: Origin
    format: str | None  # the user's, and in the end the chosen one
    doubtful: dict[str, str] = field(default_factory=dict)  # data by extension, but not by name
    attached: dict[str, dict[str, str]] = field(default_factory=dict)  # by media file and field
    has_classes: bool = True
    notes: list[str] = field(default_factory=list)  # for warnings
    joins: list[str] = field(default_factory=list)  # more, for one who reads all splits as one

    def of_format(self, format: str | None) -> list[str]:
        return [name for name, its in self.files.items() if its == format]

    def attached_names(self) -> set[str]:
        return {name for fields in self.attached.values() for name in fields.values()}

    def drop(self, names: Iterable[str], why: str | None = None) -> None:
        """Leave files out. With no `why`, they must be known to hold no data."""
        names = list(names)
        for name in names:
            del self.files[name]
        if names and why:
            self.notes.append(not_reading(names, why))


def not_reading(names: Collection[str], why: str) -> str:
    return f"not reading {len(names):,} file(s), such as {min(names)}: {why}"
