"""A Trainer's evaluation over ranks with unequal shares, in which each example counts once."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import recursively_apply

from loader.integrations.dataloader.epochs import DataLoader


class Evaluation(DataLoaderStateMixin):  # type: ignore[misc]
    """A rank that has run out repeats a batch, and `gather` leaves that batch's results out."""

    def __init__(self, batches: DataLoader, accelerator: Any, batch_size: int) -> None:
        """Wrap a loader whose batches are each a count of examples, and their inputs."""
        self._batches, self._accelerator, self._batch_size = batches, accelerator, batch_size
        self.gradient_state = accelerator.gradient_state
        self.examples = self._own = 0

    def _gathered(self, *numbers: int) -> Any:
        return self._accelerator.gather(torch.tensor([numbers], device=self._accelerator.device))

    def __iter__(self) -> Iterator[Any]:
        batches, self.examples = self._batches, 0
        batches.set_epoch(batches.epoch)
        # Of the ranks that read the same share, the first speaks for it.
        shares = self._gathered(batches._ranks()[0]).flatten().tolist()
        speaks = shares.index(batches._ranks()[0]) == self._accelerator.process_index
        steps = ((count * (speaks and not batches.is_padding), inputs) for count, inputs in batches)
        self.begin()
        try:
            for step, following in pairwise(chain(steps, [None])):
                assert step
                (self._own, inputs), self.end_of_dataloader = step, following is None
                self.examples += int(self._gathered(self._own).sum())
                yield inputs
        finally:
            self.end()

    def gather(self, results: Any) -> Any:
        return recursively_apply(self._gather, results)

    def _gather(self, tensor: Any) -> Any:
        tensor = torch.atleast_1d(tensor)
        # The Trainer repeats a batch's loss for a full batch, however short it is.
        is_per_example = tensor.shape == (self._batch_size,)
        tensor = tensor[: self._own] if is_per_example or not self._own else tensor
        lengths = self._gathered(len(tensor)).flatten()
        longest = int(lengths.max())
        padded = torch.cat([tensor, tensor.new_zeros(longest - len(tensor), *tensor.shape[1:])])
        by_rank = self._accelerator.gather(padded).unflatten(0, (len(lengths), longest))
        # One row from each rank in turn is the order of a stream that is shared by stride.
        is_real = torch.arange(longest, device=lengths.device)[:, None] < lengths
        return by_rank.transpose(0, 1)[is_real]
