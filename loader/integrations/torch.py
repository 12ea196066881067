"""`to_torch`: a stream as an IterableDataset.

DataLoader workers hold copies of it. What they and the parent must agree on is in shared memory.
"""

import copy
import ctypes
import pickle
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import torch
from torch.utils.data import IterableDataset, get_worker_info

from loader.errors import LoaderError, StateError
from loader.integrations.torch_stats import Board
from loader.plan.dealing import Consumer
from loader.plan.stage import has_workers
from loader.runtime import frameworks
from loader.runtime.iteration import Iteration
from loader.runtime.iterators import StreamIterator, failing
from loader.runtime.loop_thread import wait_for
from loader.runtime.ranks import Placement, warn_if_one_of_many
from loader.runtime.runs import Runs
from loader.stats.report import Stats
from loader.util import arguments

_MOST_WORKERS = 1024


class Record(ctypes.Structure):
    """What the parent shares with the workers that it has started since its latest load."""

    _fields_ = (
        ("epoch", ctypes.c_int64),
        ("epoch_is_unused", ctypes.c_bool),  # no iteration has begun since `set_epoch`
        ("read_by_workers", ctypes.c_bool),  # the latest iteration is theirs
        ("is_outdated", ctypes.c_bool),  # the parent has loaded a state, and has a new record
        ("has_started", ctypes.c_bool * _MOST_WORKERS),  # that worker has used the state up
    )


def _shared(record: Record) -> Any:
    """Copy the record into a tensor, which torch can also share with a spawned worker."""
    return torch.frombuffer(bytearray(record), dtype=torch.uint8).share_memory_()


class SharedRuns(Runs):
    def __init__(self, runs: Runs) -> None:
        super().__init__(runs.plan, runs.placement, runs.epoch)
        self._take_over(runs)
        self.memory, self.board = _shared(Record(epoch=self.epoch)), Board()
        # Here, or each worker would list in each epoch. A failure comes again as they iterate.
        with suppress(LoaderError, ValueError, ImportError):
            wait_for(self.plan.list_ahead)
        self.note_a_run()  # here, as workers may run it out of our sight
        # Here, or each worker would warn in each epoch. But Accelerate may yet share the stream.
        if not (self.placement or self._has_warned or frameworks.accelerate_processes()):
            self._has_warned = warn_if_one_of_many()

    @property
    def _record(self) -> Record:
        return Record.from_buffer(self.memory.numpy())

    def consumer(self) -> Consumer:
        consumer, info = super().consumer(), get_worker_info()
        if not info or info.num_workers == 1:
            return consumer
        if self.partitions:
            raise ValueError(
                "a DataLoader's workers cannot keep the order of partitions: use num_workers=0, "
                "and parallel(n) for workers"
            )
        if has_workers(self.plan):
            raise ValueError("this stream has workers of its own (parallel): use num_workers=0")
        return consumer._replace(worker=info.id, workers=info.num_workers)

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._record.epoch, self._record.epoch_is_unused = epoch, True
        self.loaded = self.loaded and self.loaded._replace(next_epoch=epoch)

    def load(self, saved: Any) -> None:
        super().load(saved)
        assert self.loaded
        record, in_worker = self._record, get_worker_info() is not None
        # StatefulDataLoader loads its state only as it starts: after the loop's `set_epoch`.
        has_moved_on = (in_worker or record.epoch_is_unused) and record.epoch == self.epoch + 1
        epoch = self.epoch + 1 if has_moved_on else self.epoch
        self.loaded = self.loaded._replace(next_epoch=epoch, in_worker=in_worker)
        if not in_worker:
            record.is_outdated = True
            self.memory = _shared(Record(epoch=epoch, epoch_is_unused=record.epoch_is_unused))

    def start(self) -> Iteration:
        info = get_worker_info()
        epoch = self._follow_the_parent(info.id) if info else self._follow_the_workers()
        super().set_epoch(epoch)
        self._record.read_by_workers, self._record.epoch_is_unused = info is not None, False
        iteration = super().start()
        if info:
            iteration.on_news = partial(self.board.post, info.id, info.num_workers)
        return iteration

    def _follow_the_parent(self, worker: int) -> int:
        """Drop a state that this worker has used up before, and return the epoch to read."""
        record = self._record
        if record.is_outdated:
            raise StateError(
                "a state was loaded after these persistent workers had started, and cannot reach "
                "them; make a new DataLoader"
            )
        is_used_up, record.has_started[worker] = record.has_started[worker], True
        if self.loaded and self.loaded.in_worker:
            return self.loaded.next_epoch
        if is_used_up:
            self.loaded = None
        return int(record.epoch)

    def _follow_the_workers(self) -> int:
        """Drop a state that the workers have used up, and return the epoch to read."""
        epoch = self.loaded.next_epoch if self.loaded else self.epoch
        if self._record.has_started[0]:
            self.loaded = None
        return epoch

    def stats(self) -> Stats:
        if self._record.read_by_workers and not get_worker_info():
            return Stats(self.board.snapshots() or [self._next().snapshot()])
        return super().stats()

    def latest(self) -> Iteration:
        if self._record.read_by_workers and not get_worker_info():
            raise StateError(
                "DataLoader workers have read this stream, and this process cannot know how far; "
                "use torchdata's StatefulDataLoader and its state_dict(), or stream.parallel(n) "
                "with num_workers=0"
            )
        return super().latest()


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """A stream as a torch `IterableDataset`. Get one from `Stream.to_torch`.

    It shares its epoch and its state with that stream. Iterating with several `DataLoader` workers
    raises `ValueError` if the stream has `parallel` or partitions.
    """

    def __init__(self, runs: SharedRuns) -> None:
        self._runs = runs

    def __iter__(self) -> Iterator[Any]:
        try:
            return StreamIterator(self._runs.start())
        except StateError as error:
            return failing(error)  # raised here, it would kill a persistent worker unexplained

    def set_epoch(self, n: int) -> None:
        """Choose the epoch of later iterations, for persistent workers too.

        Args:
            n: The epoch, from 0. It is added to every seed.
        """
        self._runs.notice_a_framework()  # Accelerate calls this on every rank, and before workers
        self._runs.set_epoch(arguments.integer("n", n, 0))

    def state_dict(self) -> dict[str, Any]:
        """Return the place of the latest iterator, as a small JSON dict.

        Raises:
            StateError: The stream has `deterministic=False`, or workers have read it. With workers,
                use torchdata's `StatefulDataLoader` and save its state.
        """
        return self._runs.state_dict()

    def load_state_dict(self, state: Any) -> None:
        """Make the next iteration go on where a state was taken.

        Args:
            state: What `state_dict` returned.

        Raises:
            StateError: The state does not fit this pipeline or its files. Or, once you iterate,
                persistent workers had started before it was loaded.
        """
        self._runs.load(state)

    def __getstate__(self) -> tuple[bytes, Any, Board]:
        """Pickle it for a spawned worker, which has no process group, and may get lambdas."""
        runs = copy.copy(self._runs)
        if runs.placement:
            runs.placement = Placement(*runs.placement.now(), None, runs.partitions)
        del runs.memory, runs.board  # only torch's own pickler keeps them shared
        return cloudpickle.dumps(runs), self._runs.memory, self._runs.board

    def __setstate__(self, state: tuple[bytes, Any, Board]) -> None:
        pickled, memory, board = state
        board.memory.share_memory_()
        self._runs = pickle.loads(pickled)
        self._runs.memory, self._runs.board = memory.share_memory_(), board
