"""How many calls a map has under way, and how AUTOTUNE finds that number.

While the map is waited for, all its calls are under way and the CPU has room, it tries up to
four times as many. If each call then takes longer, they are queueing somewhere: it keeps as
many as paid off, and waits ever longer before it tries again.
"""

import asyncio
import math
from dataclasses import dataclass
from typing import NamedTuple

_MOST_GROWTH, _LEAST_GROWTH = 4, 1.25
_SHORTEST_ROUND = 0.015
_FIRST_REST, _LONGEST_REST = 0.25, 30.0
_WAITED_FOR, _NOT_WAITED_FOR, _CALM_SECONDS = 0.3, 0.02, 2.0
_NOISE = 1.3  # calls may take this much longer with no queue
_COMPUTING = 0.25  # of the time of a call at its quickest


class Slots(asyncio.Semaphore):
    """A semaphore whose size can change."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size, self._debt = size, 0

    def resize(self, size: int) -> None:
        self._debt += max(0, self.size - size)
        for _ in range(size - self.size):
            self.release()
        self.size = size

    def release(self) -> None:
        if self._debt:
            self._debt -= 1
        else:
            super().release()


class Moment(NamedTuple):
    wall: float
    cpu: float


@dataclass
class Work:
    """Some calls that have ended."""

    calls: int = 0
    seconds: float = 0  # that they took, added up
    waited: float = 0  # by the map's reader
    were_queued: bool = False  # for a slot


class Tuner:
    def __init__(self, width: int, cores: int, now: Moment) -> None:
        self.width = self._usual = width
        self._cores = cores
        self._round, self._began, self._occupied = Work(), now, 0.0
        self._trial: tuple[int, float] | None = None  # the width and latency before it
        self._quickest = math.inf  # the latency of calls that did not queue for a core
        self._rest, self._rest_until, self._needed_at = _FIRST_REST, now.wall, now.wall

    def note(self, work: Work, width: int, now: Moment, most: int) -> None:
        """`width` is the one at which the calls were planned. `most` is a hard limit."""
        so_far = self._round
        self._occupied += work.seconds / self.width
        so_far.waited += work.waited
        so_far.were_queued |= work.were_queued
        if width == self.width:
            so_far.calls += work.calls
            so_far.seconds += work.seconds
        if 2 * so_far.calls >= self.width and now.wall - self._began.wall >= _SHORTEST_ROUND:
            self.width = self._reviewed(so_far, now)
            self._round, self._began, self._occupied = Work(), now, 0.0
        self.width = max(1, min(self.width, most))

    def _reviewed(self, work: Work, now: Moment) -> int:
        elapsed, latency = now.wall - self._began.wall, work.seconds / work.calls
        trial, self._trial = self._trial, None
        if trial and latency > trial[1] * min(_NOISE, math.sqrt(self.width / trial[0])):
            self._rest_until, self._rest = now.wall + self._rest, min(2 * self._rest, _LONGEST_REST)
            return max(trial[0], int(self.width * trial[1] / latency + 0.25))
        if work.waited > _NOT_WAITED_FOR * elapsed:
            self._needed_at = now.wall
        elif now.wall - self._needed_at > _CALM_SECONDS:
            self._needed_at = now.wall
            return max(min(self._usual, self.width), self.width * 3 // 4)
        # While it is busy: a wait for input leaves the CPU idle too, but more calls do not help.
        used_cores = (now.cpu - self._began.cpu) / min(elapsed, self._occupied)
        growth = self._cores / max(used_cores, self._cores / _MOST_GROWTH)
        is_idle = used_cores * _MOST_GROWTH <= self._cores
        self._quickest = min(latency, self._quickest * (_NOISE if is_idle else 1))
        # Cores that others take look idle too, but calls that compute are then slower than before.
        if _COMPUTING * self._quickest <= used_cores * latency / self.width:
            growth *= min(1, _NOISE * self._quickest / latency)
        is_short = work.were_queued and work.waited > _WAITED_FOR * elapsed
        if not is_short or growth < _LEAST_GROWTH or now.wall < self._rest_until:
            return self.width
        self._trial = self.width, latency
        return max(self.width + 1, int(self.width * growth))
