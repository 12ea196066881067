"""What `to_dataloader` changes in a stream: it is shared among the ranks, and may be repeated."""

from loader.plan import Stage, chained, source_of, steps_of
from loader.runtime import ranks
from loader.runtime.ranks import Placement
from loader.stages.parts import partitions
from loader.stages.repeat import Repeat


def placed(placement: Placement | None, group: object, asked: int | None) -> Placement:
    rank, world_size, count = None, None, None
    if placement:
        rank, world_size, count = placement.rank, placement.world_size, placement.partitions
    if asked is not None and count not in (None, asked):
        raise ValueError(f"partitions={asked} disagrees with distribute's, which is {count}")
    count = count if asked is None else asked
    if group is None:
        if placement and placement.partitions == count:
            return placement
        return Placement.of(rank, world_size, count)
    distributed = ranks.process_group()
    if not (distributed and isinstance(group, distributed.ProcessGroup)):
        raise TypeError("group must be a group of torch.distributed that this rank is a member of")
    found = distributed.get_rank(group), distributed.get_world_size(group)
    told = rank, world_size
    if any(given not in (None, right) for given, right in zip(told, found, strict=True)):
        raise ValueError(f"distribute{told} disagrees with the group, where this is {found}")
    return Placement.of(*found, count)


def endless(plan: Stage, is_partitioned: bool) -> Stage:
    """Add a repeat before the workers and a final queue, so that they outlive each pass."""
    if plan.is_endless:
        return plan
    if is_partitioned:
        return partitions.repeated(plan)
    steps = steps_of(plan)
    at = next((i for i, step in enumerate(steps) if step.traits.workers), None)
    at = len(steps) - bool(plan.traits.queue_depth) if at is None else at
    repeated = chained(source_of(plan), [*steps[:at], Repeat(plan, None), *steps[at:]])
    return repeated if repeated.is_endless else Repeat(plan, None)
