"""The value of a map column."""

from typing import Any


class Pairs(list[tuple[Any, Any]]):
    """A list of keys with their values. Its class tells a writer that it was a map."""

    __slots__ = ()
