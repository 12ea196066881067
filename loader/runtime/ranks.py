"""Finding out which rank this process is."""

import os
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from loader.util import arguments

_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0  # those of batch scripts and interactive shells lie above


class Rank(NamedTuple):
    rank: int
    world_size: int


def process_group() -> Any:
    """Return torch.distributed, if the program has set it up. This never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    is_ready = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_ready else None


def _from_torch() -> Rank | None:
    distributed = process_group()
    return distributed and Rank(distributed.get_rank(), distributed.get_world_size())


def _number(name: str) -> int | None:
    value = os.environ.get(name, "").strip()
    return int(value) if value.isdecimal() else None


def _is_slurm_shell() -> bool:
    """Detect a batch script or a shell, which is one process however many tasks it may run."""
    step = _number("SLURM_STEP_ID")
    if "SLURM_JOB_ID" in os.environ and (step is None or step >= _FIRST_SPECIAL_SLURM_STEP):
        return True
    if "SLURM_PTY_PORT" in os.environ and _number("SLURM_PROCID"):
        warnings.warn(
            "under `srun --pty`, task 0 takes itself for a lone shell and reads the whole stream; "
            "pass rank and world_size to distribute",
            stacklevel=1,
        )
        return False
    return "SLURM_PTY_PORT" in os.environ


def _awaits_a_process_group() -> bool:
    """Detect Lightning's launcher, which sets no RANK: a later node learns it from its group."""
    return not os.environ.get("RANK") and _number("LOCAL_RANK") is not None


def _from_local_rank() -> str:
    local, node, width = map(_number, ("LOCAL_RANK", "NODE_RANK", "LOCAL_WORLD_SIZE"))
    is_known = local is not None and (node == 0 or (node and width))
    return str((node or 0) * (width or 0) + (local or 0)) if is_known else ""


def from_environment() -> Rank | None:
    for names in _VARIABLES:
        rank, size = (os.environ.get(name, "").strip() for name in names)
        if size == "1" and not rank:
            return Rank(0, 1)
        if size and not (names == _VARIABLES[-1] and _is_slurm_shell()):
            rank = rank or (_from_local_rank() if names == _VARIABLES[0] else "")
            if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
                raise ValueError(
                    f"{names[0]}={rank!r} and {names[1]}={size!r} do not name a rank; "
                    "pass rank and world_size to distribute"
                )
            return Rank(int(rank), int(size))
    return None


@dataclass(frozen=True)
class Placement:
    """What `distribute` was told, and what it found."""

    rank: int | None
    world_size: int | None
    found: Rank | None
    partitions: int | None = None

    @classmethod
    def of(
        cls, rank: int | None, world_size: int | None, partitions: int | None = None
    ) -> "Placement":
        partitions = None if partitions is None else arguments.integer("partitions", partitions)
        rank = None if rank is None else arguments.integer("rank", rank, 0)
        world_size = None if world_size is None else arguments.integer("world_size", world_size)
        is_told = rank is not None and world_size is not None
        if not is_told and _awaits_a_process_group() and not process_group():
            return cls(rank, world_size, None, partitions)
        found = None if is_told else _from_torch() or from_environment()
        placement = cls(rank, world_size, found, partitions)
        placement.now()
        return placement

    def now(self) -> Rank:
        """Return the rank now, as a process group may have been set up since `distribute`."""
        rank, size = self.rank, self.world_size
        if rank is None or size is None:
            found = _from_torch() or self.found or from_environment()
            if not found and (rank or (size or 1) > 1):
                raise ValueError("pass both rank and world_size: this is no distributed job")
            found = found or Rank(0, 1)
            rank, size = found.rank if rank is None else rank, size or found.world_size
        if rank >= size:
            raise ValueError(f"rank must be below world_size ({size}), not {rank}")
        if self.partitions and size > self.partitions:
            raise ValueError(
                f"{size} ranks cannot share partitions={self.partitions}; choose a multiple of "
                "every count of ranks that the run may have"
            )
        return Rank(rank, size)

    def warn_if_uneven(self) -> bool:
        size = self.now().world_size
        if is_uneven := bool(self.partitions and self.partitions % size):
            warnings.warn(
                f"{size} ranks do not divide partitions={self.partitions}, so their shares are "
                "uneven and their steps are not those of other layouts; every record comes once "
                "only if each rank reads to its end",
                stacklevel=5,
            )
        return is_uneven


def warn_if_one_of_many() -> bool:
    found = None
    with suppress(ValueError):
        found = _from_torch() or from_environment()
    if not found or found.world_size == 1:
        return False
    warnings.warn(
        f"this is one of {found.world_size} ranks, and each will read the whole stream. To train, "
        "call to_dataloader(), which shares it. Outside Accelerate and Trainer, distribute() does "
        "too, and distribute(rank=0, world_size=1) says that the whole is meant",
        stacklevel=4,
    )
    return True
