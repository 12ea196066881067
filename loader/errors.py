"""The errors that bad data, a bad network or a bad state raise."""

from typing import Self


class LoaderError(Exception):
    """The base class of the errors that bad data, a bad network or a bad state raise.

    Each argument is kept as an attribute of the same name.

    Args:
        cause: What went wrong.
        shard: The file's name, or None if no file is to blame.
        position: The place in it, such as `"line 3 (byte 20)"`, or None if there is none.
    """

    def __init__(self, cause: str, shard: str | None = None, position: str | None = None) -> None:
        super().__init__(cause, shard, position)
        self.cause = cause
        self.shard = shard
        self.position = position

    def __str__(self) -> str:
        place = ", ".join(part for part in (self.shard, self.position) if part)
        return f"{place}: {self.cause}" if place else self.cause


class FetchError(LoaderError):
    """A file's bytes could not be had.

    The file is missing or forbidden, the network has failed for too long, or the file changed while
    it was read.
    """


class FormatError(LoaderError):
    """A file or a field is cut, damaged or not in the expected format.

    Raise it in your own decoder to say that `on_error="skip"` may drop the record.
    """

    # False where the file may be sound and the fault in how it is read.
    skippable = True

    def unskippable(self) -> Self:
        self.skippable = False
        return self


class StateError(LoaderError):
    """A state cannot be taken, or does not fit this stream and these files."""
