"""Streams in Lightning, with an exact resume."""

import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

from loader.api.stream import Stream
from loader.integrations.dataloader.epochs import Batches, Bookmark, DataLoader
from loader.util import extras

_Base: Any = extras.imported("lightning.pytorch").LightningDataModule


class DataModule(_Base):  # type: ignore[misc]
    """Gives streams of batches to Lightning's `Trainer.fit`, and resumes them exactly.

    Lightning calls its methods, and keeps its state in each checkpoint.

    Args:
        train: The batches to train on.
        val: The batches to validate on, or None for no validation. They stay at epoch 0, and none
            is dropped.
        **options: Options of `Stream.to_dataloader` for `train`. Only `group` applies to `val` too.

    Attributes:
        batches (DataLoader): The loader of `train`.

    Raises:
        TypeError: `train` or `val` is not a `Stream`.
    """

    def __init__(self, train: Stream, val: Stream | None = None, **options: Any) -> None:
        super().__init__()
        if not isinstance(train, Stream) or not isinstance(val, Stream | None):
            raise TypeError("DataModule takes streams of batches; it calls to_dataloader itself")
        self.batches = train.to_dataloader(**options)
        self._training = (_SizedTraining if options.get("steps") else _Training)(self)
        if val is not None:  # Lightning would take the method for a promise of data
            validation = _Validation(val.to_dataloader(uneven="ignore", group=options.get("group")))
            self.val_dataloader = validation.itself

    def train_dataloader(self) -> "_Training":
        return self._training

    def state_dict(self) -> dict[str, str]:
        return self.batches._state_at(self._training.trained()).to_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.batches.load_state_dict(state_dict)
        self._training.forget()

    def teardown(self, stage: str) -> None:
        self.batches._close()  # with `steps`, its workers outlive the epoch


class _Training:
    """Lightning may draw a batch ahead, so this keeps track of which it has trained on."""

    def __init__(self, module: DataModule) -> None:
        self._module, self._loader = module, module.batches
        self._places: deque[Bookmark] = deque(maxlen=3)  # the latest of this epoch, in order
        self._progress: Any = None  # Lightning's count of batches
        self._drawn = self._earlier = 0

    def forget(self) -> None:
        self._drawn = 0

    def _used(self) -> int:
        return (
            int(self._progress.total.processed) - self._earlier if self._progress else self._drawn
        )

    def trained(self) -> Bookmark:
        if not self._drawn:
            return self._loader._now()
        used = min(self._used(), self._drawn)
        place = self._places[max(0, len(self._places) - 1 - (self._drawn - used))]
        is_last = used == self._drawn and self._progress and self._progress.is_last_batch
        return place._replace(is_over=True) if is_last else place

    def _batches(self) -> Any:
        loader, trainer = self._loader, self._module.trainer
        if self._drawn and not self._used():  # after a resume, it may drop what it has drawn
            loader._return_to(self._places[0])
        self._progress = trainer and trainer.fit_loop.epoch_loop.batch_progress
        self._drawn, self._earlier = 0, self._progress.total.processed if trainer else 0
        self._places.clear()
        self._places.append(loader._upcoming())
        for batch in loader._batches():
            self._places.append(loader._now())
            self._drawn += 1
            yield batch

    def __iter__(self) -> Iterator[Any]:
        return Batches(self._batches())

    def state_dict(self) -> dict[str, Any]:
        """Return nothing. Lightning warns without this, yet would skip it after an epoch."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Do nothing, since the DataModule has the state."""


class _SizedTraining(_Training):
    def __len__(self) -> int:
        return len(self._loader)


class _Validation:
    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader

    def itself(self) -> "_Validation":
        return self

    def _batches(self) -> Any:
        self._loader.set_epoch(0)
        yield from self._loader._batches()
        if not self._loader._now().step and self._loader._ranks()[1] > 1:
            warnings.warn(
                "this rank has no validation record, so Lightning will hang if the others sync "
                "buffers or metrics; use a larger `val`, or val.distribute(0, 1)",
                stacklevel=1,
            )

    def __iter__(self) -> Iterator[Any]:
        return Batches(self._batches())
