"""How the ranks of a torch.distributed group agree on each step, over the CPU."""

import atexit
import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from loader.errors import LoaderError
from loader.runtime import ranks
from loader.util import seeds

# For each of the program's groups, one of gloo with the same ranks. The program's own may have no
# CPU backend, and a rank that fails there would answer the others' gradients with our numbers.
_gloo_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
atexit.register(_gloo_groups.clear)  # their threads must end before the interpreter does


class Vote(NamedTuple):
    """What the ranks have found, each on asking for its next batch."""

    donor: int | None  # a rank that has one
    fewest: int  # batches that any has in hand
    some_never_had: bool


class Peers:
    """The ranks of a group. With no process group, or if `is_alone`, there is only this one."""

    def __init__(self, group: Any, *, is_alone: bool = False) -> None:
        self._distributed: Any = None if is_alone else ranks.process_group()
        self.rank, self.size = 0, 1
        if distributed := self._distributed:
            self._group = distributed.group.WORLD if group is None else group
            self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)

    def require_a_group(self, caller: str) -> None:
        if not self._distributed and (found := ranks.from_environment()) and found.world_size > 1:
            raise LoaderError(f"{caller} needs torch.distributed.init_process_group() first")

    @property
    def name(self) -> str:
        members = self._distributed.get_process_group_ranks(self._group)
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # torchrun's store outlives ranks
        return seeds.digest([self._group.group_name, members, attempt])

    def store(self, purpose: str) -> Any:
        """Return a part of the job's key-value store that only this group uses."""
        whole = self._distributed.distributed_c10d._get_default_store()
        return self._distributed.PrefixStore(f"shardloader/{self.name}/{purpose}", whole)

    def _gloo(self) -> Any:
        if self._group not in _gloo_groups:
            # `new_group` would need every rank of the job to call it, and in the same order.
            store = self.store("gloo")
            timeout = store.underlying_store.timeout
            gloo = self._distributed.ProcessGroupGloo(store, self.rank, self.size, timeout)
            _gloo_groups[self._group] = gloo
        return _gloo_groups[self._group]

    def _reduced(
        self, numbers: Sequence[int], operation: str, meanwhile: Callable[[], None] | None = None
    ) -> list[int]:
        if self.size == 1:
            return list(numbers)
        import torch

        tensor = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        work = self._gloo().allreduce(tensor, getattr(torch.distributed.ReduceOp, operation))
        if meanwhile:
            meanwhile()
        _wait(work)
        return list(tensor.tolist())

    def vote(
        self,
        step: int,
        *,
        in_hand: int,
        has_had: bool,
        meanwhile: Callable[[], None] | None = None,
    ) -> Vote:
        """Agree on a step, and call `meanwhile` while the others' answers are on their way."""
        ours = 0, step, -step, in_hand and self.rank + 1, -in_hand, not (in_hand or has_had)
        failed, highest, lowest, donor, fewest, some_never_had = self._reduced(
            ours, "MAX", meanwhile
        )
        if failed:
            raise LoaderError("another rank failed to get its next batch")
        if highest != -lowest:
            raise LoaderError(
                "the ranks are at different steps: all must set the same epoch, load the same "
                "state, and leave a loop at the same batch"
            )
        return Vote(donor - 1 if donor else None, -fewest, bool(some_never_had))

    def report_a_failure(self) -> None:
        """Send a failure in place of a vote, which the others would otherwise wait for."""
        with suppress(LoaderError):  # our own error is the one to tell
            self._reduced([1, 0, 0, 0, 0, 0], "MAX")

    def total(self, *numbers: int) -> list[int]:
        return self._reduced(numbers, "SUM")

    def borrow(self, batch: Any, donor: int) -> Any:
        """Return the donor's batch on every rank."""
        import torch

        pickled = pickle.dumps(batch) if self.rank == donor else b""
        [length] = self.total(len(pickled))
        data = bytearray(pickled or length)
        _wait(self._gloo().broadcast(torch.frombuffer(data, dtype=torch.uint8), donor))
        return pickle.loads(data)


def _wait(work: Any) -> None:
    try:
        work.wait()
    except RuntimeError as error:
        raise LoaderError("another rank has ended, or does not answer") from error
