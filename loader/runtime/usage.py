"""Noticing a call on a stream that was meant for the pipeline built from it."""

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
