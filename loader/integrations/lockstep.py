"""`lockstep`: one pass in which every rank takes as many steps."""

from collections.abc import Iterable, Iterator
from typing import Any

from loader.errors import LoaderError
from loader.integrations.peers import Peers
from loader.runtime.iterators import StreamIterator
from loader.util import arguments

_END = object()


class Lockstep:
    """Batches in step with the other ranks. The counts are this rank's, for the latest pass."""

    def __init__(self, batches: Iterable[Any], mode: str, group: Any) -> None:
        self._batches, self._mode, self._group = batches, mode, group
        self.steps = self.dropped = self.padded = 0
        self.is_padding = False

    def __iter__(self) -> Iterator[Any]:
        self.steps = self.dropped = self.padded = 0
        peers = Peers(self._group)
        peers.require_a_group("lockstep")
        batches, last, self.is_padding = iter(self._batches), _END, False
        iteration = batches.iteration if isinstance(batches, StreamIterator) else None
        while True:
            before = iteration and iteration.mark()
            try:
                batch = _END if self.is_padding else next(batches, _END)
            except Exception:
                peers.report_a_failure()
                raise
            has = batch is not _END
            try:
                vote = peers.vote(self.steps, in_hand=has, has_had=last is not _END)
            except LoaderError:
                if iteration and before:
                    iteration.rewind(before)  # nobody has got that batch
                raise
            if vote.donor is None:
                return
            if not vote.fewest and self._mode == "stop":
                self.dropped = 1 + sum(1 for _ in batches) if has else 0
                return
            if vote.some_never_had:
                last = peers.borrow(batch, vote.donor)
            last, self.is_padding = batch if has else last, not has
            self.steps, self.padded = self.steps + 1, self.padded + self.is_padding
            yield last


def lockstep(batches: Iterable[Any], mode: str = "stop", *, group: Any = None) -> Lockstep:
    """Keep the ranks of torch.distributed in step over one pass, with a tiny all-reduce a step.

    `"stop"` ends when any rank runs out. `"pad"` ends when all have, and meanwhile gives such a
    rank its last batch again. The result has `steps`, `dropped`, `padded` and `is_padding`.
    """
    if not isinstance(batches, Iterable):
        raise TypeError(f"lockstep needs an iterable, not {type(batches).__name__}")
    return Lockstep(batches, arguments.choice("mode", mode, ("stop", "pad")), group)
