"""`to_torch`: a stream as an IterableDataset.

DataLoader workers hold copies of it. So that they and the parent agree, the epoch and a few
marks live in shared memory.
"""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import cloudpickle
import torch
from torch.utils.data import IterableDataset, get_worker_info

from loader.errors import StateError
from loader.integrations.torch_stats import Board
from loader.plan.dealing import Consumer
from loader.plan.stage import has_workers
from loader.runtime import frameworks
from loader.runtime.iteration import Iteration
from loader.runtime.iterators import StreamIterator
from loader.runtime.ranks import Placement, warn_if_one_of_many
from loader.runtime.runs import Runs
from loader.stats.report import Stats
from loader.util import arguments

# Places in the shared memory. Then, for each worker: the last load that it has used up.
_EPOCH, _EPOCH_IS_UNUSED, _LOADS, _READ_BY_WORKERS, _WORKERS = range(5)
_MOST_WORKERS = 1024


class SharedRuns(Runs):
    def __init__(self, runs: Runs) -> None:
        self.__dict__.update(runs.__dict__)
        self.marks = torch.zeros(_WORKERS + _MOST_WORKERS, dtype=torch.int64, device="cpu")
        self.marks.share_memory_()
        self.board = Board()
        self.marks[_EPOCH] = self.epoch
        self.marks[_LOADS] = self._loads = int(bool(self.loaded))
        self._moved_on = False  # the loaded state is of the epoch before the one that is set
        self._is_loaded_here = False  # by StatefulDataLoader, in a worker
        self.note_a_run()  # here, as workers may run it out of our sight
        # Here, or each worker would warn in each epoch. But Accelerate may yet share the stream.
        if not (self.placement or self._has_warned or frameworks.accelerate_processes()):
            self._has_warned = warn_if_one_of_many()

    def consumer(self) -> Consumer:
        consumer, info = super().consumer(), get_worker_info()
        if not info or info.num_workers == 1:
            return consumer
        if has_workers(self.plan):
            raise ValueError("this stream has workers of its own (parallel): use num_workers=0")
        return consumer._replace(worker=info.id, workers=info.num_workers)

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.marks[_EPOCH], self.marks[_EPOCH_IS_UNUSED], self._moved_on = epoch, 1, False

    def load(self, saved: Any) -> None:
        # StatefulDataLoader loads its state only as it starts: after the loop's `set_epoch`.
        in_worker = get_worker_info() is not None
        wanted = int(self.marks[_EPOCH])
        super().load(saved)
        self._moved_on = (
            in_worker or bool(self.marks[_EPOCH_IS_UNUSED])
        ) and wanted == self.epoch + 1
        self._is_loaded_here = in_worker
        if not in_worker:
            self._loads += 1
            self.marks[_LOADS], self.marks[_READ_BY_WORKERS] = self._loads, 0
            self.marks[_EPOCH] = self.epoch + self._moved_on

    def start(self) -> Iteration:
        if info := get_worker_info():
            self._follow_the_parent(info.id)
        elif self.marks[_WORKERS] == self._loads:
            self.loaded = None
        if self._moved_on:
            super().set_epoch(self.epoch + 1)
        self.marks[_READ_BY_WORKERS], self.marks[_EPOCH_IS_UNUSED] = info is not None, 0
        self._moved_on = self._is_loaded_here = False
        iteration = super().start()
        if info:
            iteration.on_news = partial(self.board.post, info.id, info.num_workers)
        return iteration

    def _follow_the_parent(self, worker: int) -> None:
        if self.marks[_LOADS] != self._loads:
            raise StateError(
                "a state was loaded after these persistent workers had started, and cannot reach "
                "them; make a new DataLoader"
            )
        if not self._is_loaded_here:
            if self.marks[_WORKERS + worker] == self._loads:
                self.loaded = None
            super().set_epoch(int(self.marks[_EPOCH]) - self._moved_on)
        self.marks[_WORKERS + worker] = self._loads

    def stats(self) -> Stats:
        if self.marks[_READ_BY_WORKERS] and not get_worker_info():
            return Stats(self.board.snapshots() or [self._next().snapshot()])
        return super().stats()

    def latest(self) -> Iteration:
        if self.marks[_READ_BY_WORKERS] and not get_worker_info():
            raise StateError(
                "DataLoader workers have read this stream, and this process cannot know how far; "
                "use torchdata's StatefulDataLoader and its state_dict(), or stream.parallel(n) "
                "with num_workers=0"
            )
        return super().latest()


def _failing(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """It shares its epoch and its state with the stream that it came from."""

    def __init__(self, runs: SharedRuns) -> None:
        self._runs = runs

    def __iter__(self) -> Iterator[Any]:
        try:
            return StreamIterator(self._runs.start())
        except StateError as error:
            return _failing(error)  # raised here, it would kill a persistent worker unexplained

    def set_epoch(self, n: int) -> None:
        self._runs.notice_a_framework()  # Accelerate calls this on every rank, and before workers
        self._runs.set_epoch(arguments.integer("n", n, 0))

    def state_dict(self) -> dict[str, Any]:
        return self._runs.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self._runs.load(state)

    def __getstate__(self) -> tuple[bytes, Any, Board]:
        """For a spawned worker, which has no process group, and may get lambdas."""
        fields = self._runs.__getstate__()
        if placement := self._runs.placement:
            fields["placement"] = Placement(*placement.now(), None)
        marks, board = fields.pop("marks"), fields.pop("board")
        return cloudpickle.dumps(fields), marks, board

    def __setstate__(self, state: tuple[bytes, Any, Board]) -> None:
        self._runs = SharedRuns.__new__(SharedRuns)
        fields, marks, board = state
        board.memory.share_memory_()
        self._runs.__dict__.update(pickle.loads(fields), marks=marks.share_memory_(), board=board)
