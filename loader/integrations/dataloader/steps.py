"""One `for` over the loader, in which all ranks take as many steps."""

import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from loader.errors import LoaderError
from loader.integrations.dataloader.feed import Drawn, Feed, Preparer
from loader.integrations.peers import Peers

_NOTHING = object()
_NOTABLE_LOSS = 0.05
_STEPS_IN_AN_EPOCH = 1 << 32


@dataclass
class Steps:
    feed: Feed
    prepare: Preparer
    peers: Peers  # those that it keeps in step with
    epoch: int
    step: int
    limit: int | None
    pads: bool
    has_a_device: bool  # whose memory holds just one batch ahead
    earlier_batch: Callable[[], Any] | None  # the last before a resume, to pad with
    dropped: int = 0

    def __iter__(self) -> Iterator[tuple[Any, Drawn | None]]:
        """Yield each batch with what was drawn for it, which is None for padding."""
        last: Any = _NOTHING
        agreed = 0  # steps for which every rank is known to have a batch
        draw_ahead = self.feed.draw_one_ahead if self.has_a_device else self.feed.draw_several_ahead
        while self.limit is None or self.step < self.limit:
            try:
                drawn = self.feed.take()
                if drawn and self.pads and self.peers.size > 1:
                    self.feed.draw_one_ahead()
                    if last is _NOTHING or not self.feed.in_hand:  # a rank may borrow the first
                        last = deepcopy(drawn.raw)  # the collator or the step may change it
                batch = drawn and drawn.prepared()
                if self.limit and not drawn:
                    raise LoaderError(f"the stream is empty, so it cannot give {self.limit} steps")
            except Exception:
                self.peers.report_a_failure()
                raise
            if not agreed:
                # Drawing ahead hides the wait for the others' votes.
                vote = self.peers.vote(
                    self.epoch % (1 << 30) * _STEPS_IN_AN_EPOCH + self.step,
                    in_hand=bool(drawn) + (0 if self.has_a_device else self.feed.in_hand),
                    has_had=last is not _NOTHING or bool(self.earlier_batch),
                    meanwhile=draw_ahead,
                )
                if vote.donor is None:
                    return
                if not (vote.fewest or self.pads):
                    return self._drop_the_rest(bool(drawn))
                if vote.some_never_had:
                    borrowed = self.peers.borrow(drawn and last, vote.donor)
                    last = borrowed if last is _NOTHING and not self.earlier_batch else last
                agreed = max(1, vote.fewest)
            elif self.peers.size > 1:
                draw_ahead()
            if not drawn:
                last = self.earlier_batch() if last is _NOTHING and self.earlier_batch else last
                batch = self.prepare(deepcopy(last))()
            if self.has_a_device:
                draw_ahead()
            self.step, agreed = self.step + 1, agreed - 1
            yield batch, drawn

    def _drop_the_rest(self, has_drawn: bool) -> None:
        try:
            self.dropped = has_drawn + self.feed.count_the_rest()
        except Exception:
            self.peers.total(0, 1)
            raise
        dropped, failed = self.peers.total(self.dropped, 0)
        if failed:
            raise LoaderError("another rank failed to read the rest of its share")
        total = dropped + self.step * self.peers.size
        if dropped > max(self.peers.size - 1, _NOTABLE_LOSS * total):
            warnings.warn(
                f'uneven="stop" has dropped {dropped} of {total} batches in epoch {self.epoch}, '
                f"as one rank ran out after {self.step}. Even out the shares with "
                f'reshard({self.peers.size}), or pass uneven="pad" or steps=',
                stacklevel=1,
            )
