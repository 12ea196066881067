"""Which input a shuffle gives next. That follows from the seed and the count of inputs alone.

Input i gets the key |i + 2*B*u - B|, with u in [0, 1) a hash of the seed and i. The buffer
holds B records, and each further input pushes out the one with the smallest key, the earlier
of equals. So it always holds the newest input and the B - 1 largest keys before it, all within
the last 3*B inputs.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from loader.util import seeds

Numbers: TypeAlias = NDArray[np.int64]

MAX_BUFFER_SIZE = 1 << 40
_FRACTION_BITS = 16
_USUALLY_PLANNED = 8192


@dataclass(frozen=True)
class Keys:
    seed: int
    size: int

    def of(self, numbers: Numbers) -> Numbers:
        """Keys are in fixed point, so that no rounding differs between machines."""
        fraction = seeds.random_bits(self.seed, numbers) >> np.uint64(64 - _FRACTION_BITS)
        spread = 2 * self.size * fraction.astype(np.int64)
        return np.abs(((numbers - self.size) << _FRACTION_BITS) + spread)

    def held_after(self, count: int) -> Numbers:
        """Return the numbers in the buffer after `count` inputs, ascending."""
        earlier = np.arange(max(0, count - 3 * self.size), count - 1, dtype=np.int64)
        by_key = earlier[np.argsort(self.of(earlier), kind="stable")]
        return np.append(np.sort(by_key[max(0, len(by_key) - self.size + 1) :]), count - 1)


class Evictions:
    """What each input from number `first` on pushes out, worked out for thousands at a time."""

    def __init__(self, keys: Keys, first: int) -> None:
        self._keys, self._next = keys, max(first, keys.size)
        self._held: Numbers | None = None  # before input `_next`, without the newest
        self._planned: Numbers = np.arange(0)

    def take(self, count: int) -> Numbers:
        while len(self._planned) < count:
            steps = max(min(8 * self._next, _USUALLY_PLANNED), self._keys.size // 2, count)
            self._planned = np.append(self._planned, self._plan(steps))
        taken, self._planned = self._planned[:count], self._planned[count:]
        return taken

    def _plan(self, steps: int) -> Numbers:
        """Records leave in the order of their keys, but for the few that come after their turn.

        Those leave at once. Setting them aside moves later turns, which may show some more.
        """
        held = self._keys.held_after(self._next)[:-1] if self._held is None else self._held
        newest = np.arange(self._next - 1, self._next - 1 + steps, dtype=np.int64)
        numbers = np.append(held, newest)
        order = np.argsort(self._keys.of(numbers), kind="stable")
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        is_queued, turns = np.ones(len(order), bool), np.arange(steps)
        while True:
            queue, arriving = np.flatnonzero(is_queued), ranks[len(held) + turns]
            is_late = arriving < queue[: len(turns)]
            if not is_late.any():
                break
            is_queued[arriving[is_late]], turns = False, turns[~is_late]
        leaving, queued = newest, numbers[order[queue]]
        leaving[turns], self._held = queued[: len(turns)], queued[len(turns) :]
        self._next += steps
        return leaving
