"""`lockstep`: one pass in which every rank takes as many steps."""

from collections.abc import Iterable, Iterator
from typing import Any

from loader import arguments
from loader.errors import LoaderError
from loader.runtime import ranks

_END = object()


class Lockstep:
    """The counts are this rank's, for the latest pass."""

    def __init__(self, batches: Iterable[Any], mode: str, group: Any) -> None:
        self._batches, self._mode, self._group = batches, mode, group
        self.steps = self.dropped = self.padded = 0
        self.is_padding = False

    def __iter__(self) -> Iterator[Any]:
        self.steps = self.dropped = self.padded = 0
        peers, batches, last = _Peers(self._group), iter(self._batches), _END
        self.is_padding = False
        while True:
            try:
                batch = _END if self.is_padding else next(batches, _END)
            except Exception:
                peers.highest(1, 0, 0, 0)  # or the others would wait for us
                raise
            has = batch is not _END
            failed, donor, some_lack, some_never_had = peers.highest(
                0, has * (peers.rank + 1), not has, not has and last is _END
            )
            if failed:
                raise LoaderError("another rank failed to get its next batch")
            if not donor:
                return
            if some_lack and self._mode == "stop":
                self.dropped = 1 + sum(1 for _ in batches) if has else 0
                return
            if some_never_had:
                last = peers.borrow(batch, donor - 1)
            last, self.is_padding = batch if has else last, not has
            self.steps, self.padded = self.steps + 1, self.padded + self.is_padding
            yield last


class _Peers:
    def __init__(self, group: Any) -> None:
        self._distributed, self._group = ranks.process_group(), group
        self.rank = self._distributed.get_rank() if self._distributed else 0
        if not self._distributed and (found := ranks.from_environment()) and found.world_size > 1:
            raise LoaderError("lockstep needs torch.distributed.init_process_group() first")

    def highest(self, *numbers: int) -> list[int]:
        """Of each number, over all ranks."""
        if not self._distributed:
            return list(numbers)
        import torch

        backend = self._distributed.get_backend(self._group)
        device = "cuda" if "nccl" in backend and "cpu" not in backend else "cpu"
        tensor = torch.tensor(numbers, dtype=torch.int64, device=device)
        self._distributed.all_reduce(tensor, self._distributed.ReduceOp.MAX, self._group)
        return list(tensor.tolist())

    def borrow(self, batch: Any, donor: int) -> Any:
        box = [batch]
        self._distributed.broadcast_object_list(box, donor, self._group)
        return box[0]


def lockstep(batches: Iterable[Any], mode: str = "stop", *, group: Any = None) -> Lockstep:
    """Keep the ranks of torch.distributed in step over one pass, with a tiny all-reduce a step.

    `"stop"` ends when any rank runs out. `"pad"` ends when all have, and meanwhile gives such a
    rank its last batch again. The result has `steps`, `dropped`, `padded` and `is_padding`.
    """
    if not isinstance(batches, Iterable):
        raise TypeError(f"lockstep needs an iterable, not {type(batches).__name__}")
    return Lockstep(batches, arguments.choice("mode", mode, ("stop", "pad")), group)
