"""Iterating over a data set: its epoch, its state, and the share of a worker."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import cloudpickle

from loader.api.stream import Stream
from loader.errors import StateError
from loader.hf.formats import Format, Row
from loader.hf.functions import size_of
from loader.hf.pipeline import Pipeline
from loader.hf.recipes import Share
from loader.hf.sharing import SeenByTorch, Shared, this_worker
from loader.runtime import frameworks
from loader.runtime.iterators import failing
from loader.util import arguments

_ALONE = Share(1, 0)


class Iterated(SeenByTorch):
    """The part of an `IterableDataset` that changes as it is used."""

    def __init__(self, pipeline: Pipeline) -> None:
        # A program may edit `features` in place, which must not reach other data sets.
        features = pipeline.features
        self._pipeline = replace(pipeline, features=features and features.copy())
        self._shared = Shared()
        self._state: Mapping[str, Any] | None = None  # It waits for an iteration of its epoch.
        self._loaded_epoch = 0
        self._built: tuple[tuple[int, Share], Stream] | None = None
        self._formatted: Stream | None = None  # It is `stream`, once asked for, under a format.

    @property
    def epoch(self) -> int:
        """This is what `set_epoch` has set, or else the epoch of a loaded state, or else 0."""
        record = self._shared.record
        return int(record.epoch) if record.has_epoch else self._loaded_epoch

    def set_epoch(self, epoch: int) -> None:
        """Shuffle anew for `epoch`. Any epoch but 0 permutes the shards, even with no `shuffle`."""
        self._check_accelerate()  # It calls this on every rank, and iterates on only one.
        record = self._shared.record
        record.epoch, record.has_epoch = arguments.integer("epoch", epoch, 0), True

    def _check_accelerate(self) -> None:
        node = self._pipeline.node
        is_split = node and node.world_size > 1
        is_prepared = is_split and frameworks.prepared_loader() is not None
        if is_prepared and frameworks.accelerate_processes() > 1:
            raise ValueError(
                "Trainer and Accelerate divide a data set among their processes, so after "
                "split_dataset_by_node records would be lost; leave that call out"
            )

    def _built_for(self, key: tuple[int, Share], *, formatted: bool = False) -> Stream:
        stream = self._pipeline.stream(*key, formatted=formatted)
        if self._state and self._state["epoch"] == self.epoch:
            stream.load_state_dict(self._state)
        return stream

    @property
    def _rows(self) -> Stream:
        """These have no format yet, since `iter` applies it to whole batches."""
        key = self.epoch, this_worker() or _ALONE
        if not self._built or self._built[0] != key:
            self._built, self._formatted = (key, self._built_for(key)), None
        return self._built[1]

    @property
    def stream(self) -> Stream:
        """This is the `Stream` beneath, which gives the present epoch from any loaded state."""
        rows = self._rows
        if self._pipeline.format is Format:
            return rows
        if self._formatted is None:
            self._formatted = self._built_for((self.epoch, this_worker() or _ALONE), formatted=True)
        return self._formatted

    @property
    def _latest(self) -> Stream:
        """This is the stream that was last iterated. The two have the same states."""
        rows, formatted = self._rows, self._formatted
        return formatted if formatted is not None and formatted._runs.usage.has_run else rows

    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON dict that describes what the latest iteration has handed out."""
        if self._shared.record.read_by_workers and not this_worker():
            warnings.warn(
                "DataLoader workers have read this data set, and its state does not tell how far; "
                "use torchdata's StatefulDataLoader and its state_dict()",
                stacklevel=2,
            )
        return self._latest.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iteration of its epoch continue where `state_dict` was taken.

        A state of another pipeline, of other files or of `datasets` is a StateError.
        """
        if "examples_iterable" in state_dict or "epoch" not in state_dict:
            raise StateError("this is no state of loader.hf; those of `datasets` cannot be read")
        key = state_dict["epoch"], this_worker() or _ALONE
        stream = self._pipeline.stream(*key)
        stream.load_state_dict(state_dict)
        self._state, self._loaded_epoch, self._built = state_dict, key[0], (key, stream)
        self._formatted = None

    def _begin(self) -> Iterator[Row]:
        self._check_accelerate()
        try:
            if self._latest is not self._rows:  # It has used up any state of this epoch.
                self._rows._runs.loaded = None
            rows, self._formatted = iter(self._rows), None
        except StateError as error:
            return failing(error)  # Raised here, it would kill a persistent worker unexplained.
        self._shared.record.read_by_workers = bool(this_worker())
        if self._state and self._state["epoch"] == self.epoch:
            self._state = None
        return rows

    def __iter__(self) -> Iterator[Any]:
        rows, pipeline = self._begin(), self._pipeline
        return rows if pipeline.format is Format else map(pipeline.formatter().row, rows)

    def iter(self, batch_size: int, drop_last_batch: bool = False) -> Iterator[Any]:
        """Yield batches of `batch_size` rows. `drop_last_batch` drops a short one."""
        size, formatter, rows = size_of(batch_size), self._pipeline.formatter(), self._begin()
        while (batch := list(islice(rows, size))) and not (drop_last_batch and len(batch) < size):
            yield formatter.batch(batch)

    def __getstate__(self) -> tuple[bytes, Shared]:
        """Pickle it for a spawned worker, which may get lambdas."""
        return cloudpickle.dumps((self._pipeline, self._state, self._loaded_epoch)), self._shared

    def __setstate__(self, state: tuple[bytes, Shared]) -> None:
        self._pipeline, self._state, self._loaded_epoch = pickle.loads(state[0])
        self._shared, self._built, self._formatted = state[1], None, None
