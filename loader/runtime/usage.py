"""Noticing calls on a stream that will not do what they were meant to."""

import warnings
from dataclasses import dataclass


@dataclass
class Usage:
    """What has been done with one stream. The streams that are made from it can see this."""

    has_run: bool = False
    has_run_as_a_part: bool = False
    # A call that nothing has followed from: neither an iteration, nor a stream made since.
    idle_call: str | None = None
    epoch: int = 0

    @property
    def is_only_a_part(self) -> bool:
        return self.has_run_as_a_part and not self.has_run

    def note_a_larger_run(self, epoch: int) -> None:
        """Note a run of a larger pipeline at `epoch`, which its user may have set there too."""
        self.has_run_as_a_part = True
        call, self.idle_call = self.idle_call, None
        if call and not self.has_run and not (call == "set_epoch" and epoch == self.epoch):
            warnings.warn(
                f"{call} was called on a part of this pipeline after it was built, which does not "
                "reach it; call it on the finished pipeline",
                stacklevel=4,
            )


class Cuts(set[tuple[str, int]]):
    """The calls of `take` and `skip` on the shuffles of one stream, and on those made from them."""

    def note(self, method: str, count: int) -> None:
        self.add((method, count))
        if count and {("take", count), ("skip", count)} <= self:
            warnings.warn(
                f"take({count}) and skip({count}) after a shuffle are no lasting split: "
                "each epoch and layout shuffles anew, so held-out records leak into training. "
                "Use split(), or call both before shuffle",
                stacklevel=4,
            )
