"""Records that are made only when somebody asks for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loader.records.block import Block, Indices


class DeferredBlock(Block):
    """Each record is what `make` gives for the record of `inputs` in its place."""

    __slots__ = ("_inputs", "_make")
    is_plain = True
    rows_at_once = 1

    def __init__(self, inputs: Block, make: Callable[[Any], Any]) -> None:
        self._inputs, self._make = inputs, make

    def __len__(self) -> int:
        return len(self._inputs)

    def slice(self, start: int, stop: int) -> Block:
        return DeferredBlock(self._inputs.slice(start, stop), self._make)

    def take(self, indices: Indices) -> Block:
        return DeferredBlock(self._inputs.take(indices), self._make)

    def rows(self) -> list[Any]:
        return [self._make(each) for each in self._inputs.rows()]
