"""The errors that bad data, a bad network or a bad state raise."""

from typing import Self


class LoaderError(Exception):
    """Base class. `shard` and `position` are None where they do not apply."""

    def __init__(self, cause: str, shard: str | None = None, position: str | None = None) -> None:
        super().__init__(cause, shard, position)
        self.cause = cause
        self.shard = shard
        self.position = position

    def __str__(self) -> str:
        place = ", ".join(part for part in (self.shard, self.position) if part)
        return f"{place}: {self.cause}" if place else self.cause


class FetchError(LoaderError):
    """A shard's bytes could not be had."""


class FormatError(LoaderError):
    """A shard's bytes are cut, damaged or not in the expected format."""

    # False where the file may be sound and the fault in how it is read.
    skippable = True

    def unskippable(self) -> Self:
        self.skippable = False
        return self


class StateError(LoaderError):
    """A state cannot be taken, or does not fit this stream and these files."""
