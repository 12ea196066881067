"""Being a dataset of torch, with no import of torch."""

import ctypes
import sys
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawValue
from typing import Any

from loader.hf.recipes import Share


class _Record(ctypes.Structure):
    _fields_ = (
        ("epoch", ctypes.c_int64),
        ("has_epoch", ctypes.c_bool),  # `set_epoch` has been called.
        ("read_by_workers", ctypes.c_bool),  # The latest iteration is theirs.
    )


class Shared:
    """What a DataLoader's workers and their parent must agree on, even if the workers persist."""

    def __init__(self, *values: Any) -> None:
        self.record: Any = RawValue(_Record, *values)

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is being started shares the memory, and any other copy gets its own."""
        if get_spawning_popen():
            return Shared, (), {"record": self.record}
        return Shared, (self.record.epoch, self.record.has_epoch)


def this_worker() -> Share | None:
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return Share(info.num_workers, info.id) if info else None


class SeenByTorch:
    """It counts as a `torch.utils.data.IterableDataset`, whenever the program imports that."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads this before it looks at the classes that are registered."""
        if base := getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None):
            base.register(type(self))
        return type(self)
