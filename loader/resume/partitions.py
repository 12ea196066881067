"""Continuing a partitioned run on any layout: each partition takes its own position along.

A position is {"partitions": [[number, count of elements given, position], ...]}.
"""

from collections.abc import Sequence

from loader.errors import StateError
from loader.records import Position
from loader.resume.state import Layout, State


def _described(partitions: int | None) -> str:
    return f"partitions={partitions}" if partitions else "no partitions"


def carried_over(states: Sequence[State], layout: Layout) -> Position:
    """Return this rank's start, from any states that between them have its partitions."""
    for state in states:
        if state.layout.partitions != layout.partitions:
            raise StateError(
                f"the state was saved with {_described(state.layout.partitions)}, and this stream "
                f"has {_described(layout.partitions)}; that decides the order, so it cannot change"
            )
    assert layout.partitions
    (rank, ranks, *_), old = layout.consumer, states[0].layout.consumer.ranks
    ours = range(rank, layout.partitions, ranks)
    if not {number % old for number in ours} <= {state.layout.consumer.rank for state in states}:
        raise StateError(
            f"the state is of {states[0].layout}, and this is {layout}; to resume on other ranks, "
            "pass the list of all ranks' states to load_state_dict"
        )
    saved = (each for state in states if state.position for each in state.position["partitions"])
    begun = sorted(each for each in saved if each[0] in ours)
    return {"partitions": begun} if begun else None
