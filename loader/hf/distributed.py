"""`split_dataset_by_node`."""

from loader.hf.iterable import IterableDataset
from loader.hf.pipeline import Node
from loader.util import arguments


def split_dataset_by_node(
    dataset: IterableDataset, rank: int, world_size: int, strategy: str = "auto"
) -> IterableDataset:
    """Keep the share of `dataset` that belongs to node `rank` of `world_size`.

    The `strategy` "shards" deals whole shards. With "examples", each node reads everything and
    keeps every so many rows. "auto" deals shards if the nodes divide them evenly. The share is
    taken last, whichever methods follow.

    It is a ValueError if the rank is not below the world size, if "shards" leaves a node without
    one, or if a second split changes the strategy.
    """
    strategy = arguments.choice("strategy", strategy, ("auto", "shards", "examples"))
    rank, size = arguments.integer("rank", rank, 0), arguments.integer("world_size", world_size)
    if rank >= size:
        raise ValueError(f"rank must be below world_size ({size}), not {rank}")
    node = Node(rank, size, strategy)
    if outer := dataset._pipeline.node:
        if strategy not in ("auto", outer.strategy):
            raise ValueError(f"this data set is already split with the strategy {outer.strategy!r}")
        node = Node(outer.rank * size + rank, outer.world_size * size, outer.strategy)
    node.gets_shards(dataset._pipeline.recipe.num_shards)
    return dataset._with(node=node)
