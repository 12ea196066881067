"""The format of `read(..., format=fn)`, which the user's own function reads."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, BinaryIO

from loader.formats.parser import FormatSpec


class Custom(FormatSpec):
    format = "custom"

    def __init__(self, function: Callable[[BinaryIO], Iterable[Any]]) -> None:
        self.function = function

    def __repr__(self) -> str:
        """Give only its name: its module may differ by process, and its arguments hold secrets."""
        function = self.function
        while isinstance(function, partial):
            function = function.func
        return f"{getattr(function, '__name__', type(function).__name__)}()"
