"""What a ring and one of its inputs tell each other."""

from asyncio import Event
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self


@dataclass(frozen=True)
class Cues:
    # The input has a place in the ring. Until then it is only opened ahead.
    active: Event = field(default_factory=Event)
    # It is active, or the input before it has made way for it.
    due: Event = field(default_factory=Event)
    # An input calls this when the next one could use the threads that it will soon leave idle.
    make_way: Callable[[], None] = lambda: None

    @classmethod
    def outside_a_ring(cls) -> Self:
        cues = cls()
        cues.activate()
        return cues

    def activate(self) -> None:
        self.active.set()
        self.due.set()
