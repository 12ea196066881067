"""One iteration: where it starts, and the last record that its consumer was handed."""

from contextlib import aclosing
from typing import Any

from loader.chunk import Chunks, Trail
from loader.runtime.loop_thread import wait_for
from loader.runtime.state import Fingerprint, State, require_determinism
from loader.stages.base import Context, Stage


class Handing:
    """How far a consumer has got in one chunk."""

    __slots__ = ("index", "trail")

    def __init__(self, trail: Trail) -> None:
        self.trail, self.index = trail, 0


class Progress:
    """A stream keeps this, not the iterator, so that a dropped iterator is finalised."""

    def __init__(self, plan: Stage, epoch: int, start: State | None = None) -> None:
        self.plan, self.epoch, self.start = plan, epoch, start
        self.handing: Handing | None = None
        self.finished = False
        self._fingerprint = start.fingerprint if start else None

    def state_dict(self) -> dict[str, Any]:
        require_determinism(self.plan)
        if handing := self.handing:
            position = handing.trail.after(handing.index)
        else:
            position = self.start.position if self.start else None
        fingerprint = self._fingerprint or Fingerprint.of(wait_for(self.plan.listed))
        return State(fingerprint, self.epoch, position).to_dict()

    async def chunks(self, plan: Stage) -> Chunks:
        """Run `plan`: this iteration's, with or without a final prefetch."""
        listed = await plan.listed()
        fingerprint = Fingerprint.of(listed)
        if self.start:
            fingerprint.check(self.start.fingerprint)
        self._fingerprint = fingerprint
        position = self.start.position if self.start else None
        async with aclosing(listed.chunks(Context(self.epoch), position)) as chunks:
            async for chunk in chunks:
                yield chunk
