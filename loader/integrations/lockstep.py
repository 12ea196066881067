"""`lockstep`: one pass in which every rank takes as many steps."""

from collections.abc import Iterable, Iterator
from typing import Any

from loader.errors import LoaderError
from loader.integrations.peers import Peers
from loader.runtime.iterators import StreamIterator
from loader.util import arguments

_END = object()


class Lockstep:
    """Batches in step with the other ranks. Get one from `lockstep`, and iterate over it.

    Attributes:
        steps (int): How many batches this rank has got in the latest pass, padding included.
        dropped (int): How many of its batches were left over when another rank ran out.
        padded (int): How many of its batches were padding.
        is_padding (bool): Whether the latest batch is padding, whose results you should leave out.
    """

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
    """Make all ranks of torch.distributed take the same number of steps over one pass.

    This costs a tiny all-reduce for each step. `Stream.to_dataloader` does it for you.

    Args:
        batches: This rank's batches, as a stream or any other iterable.
        mode: `"stop"` ends when any rank runs out. `"pad"` gives such a rank its last batch again,
            until all have run out.
        group: The torch.distributed group to keep in step. None means all ranks.

    Raises:
        TypeError: `batches` is not iterable.
        ValueError: The mode is unknown.
        LoaderError: While you iterate, another rank fails, or the job has several ranks and no
            process group.
    """
    if not isinstance(batches, Iterable):
        raise TypeError(f"lockstep needs an iterable, not {type(batches).__name__}")
    return Lockstep(batches, arguments.choice("mode", mode, ("stop", "pad")), group)
