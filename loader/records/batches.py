"""Batches that are collated only when somebody asks for them."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

from loader.records.block import Block, Indices
from loader.records.collate import collate

_RECORDS_AT_ONCE = 256


class Batches(Block):
    """Each record is the batch of one of `groups`. `on_work` is told how long they take."""

    __slots__ = ("_on_work", "groups")
    is_plain = True

    def __init__(self, groups: list[Block], on_work: Callable[[float], None]) -> None:
        self.groups, self._on_work = groups, on_work

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def rows_at_once(self) -> int:
        return max(1, _RECORDS_AT_ONCE // len(self.groups[0]))

    def slice(self, start: int, stop: int) -> Block:
        return Batches(self.groups[start:stop], self._on_work)

    def take(self, indices: Indices) -> Block:
        return Batches([self.groups[index] for index in indices.tolist()], self._on_work)

    def rows(self) -> list[Any]:
        began = perf_counter()
        batches = list(map(collate, self.groups))
        self._on_work(perf_counter() - began)
        return batches
