"""Shared memory in which each DataLoader worker posts its figures for the parent's `stats()`."""

import pickle
import struct
import time
import zlib

import torch

from loader.errors import LoaderError
from loader.runtime.iteration import Iteration
from loader.stats.report import Snapshot

_BOARD_BYTES = 512 << 10
_HEAD = struct.Struct("<i")  # of the board: the count of workers; of a slot: its length, or -1
_POSTING_SECONDS, _READINGS = 0.2, 100


class Board:
    def __init__(self) -> None:
        self.memory = torch.zeros(_BOARD_BYTES, dtype=torch.uint8, device="cpu").share_memory_()
        self._due = 0.0

    def _slot(self, worker: int, workers: int) -> memoryview:
        size = (_BOARD_BYTES - _HEAD.size) // workers
        return memoryview(self.memory.numpy())[_HEAD.size + worker * size :][:size]

    def post(self, worker: int, workers: int, iteration: Iteration) -> None:
        if time.monotonic() < self._due and not iteration.finished:
            return
        self._due = time.monotonic() + _POSTING_SECONDS
        _HEAD.pack_into(self.memory.numpy(), 0, workers)
        slot = self._slot(worker, workers)
        packed = zlib.compress(pickle.dumps((workers, iteration.snapshot())), 1)
        is_fitting = _HEAD.size + len(packed) <= len(slot)
        post = _HEAD.pack(len(packed)) + packed if is_fitting else _HEAD.pack(-1)
        slot[: len(post)] = post

    def snapshots(self) -> list[Snapshot]:
        [workers] = _HEAD.unpack_from(self.memory.numpy())
        return [found for worker in range(workers) if (found := self._read(worker, workers))]

    def _read(self, worker: int, workers: int) -> Snapshot | None:
        for _ in range(_READINGS):
            slot = bytes(self._slot(worker, workers))
            [length] = _HEAD.unpack_from(slot)
            if length == -1:
                raise LoaderError("too many stages and DataLoader workers to gather their stats")
            if not length:
                break
            try:
                among, snapshot = pickle.loads(zlib.decompress(slot[_HEAD.size :][:length]))
                return snapshot if among == workers else None
            except zlib.error:  # it is being written
                time.sleep(0.001)
        return None
