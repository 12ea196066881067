"""What `load_state_dict` was given, and where it lets a consumer start."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from loader.errors import StateError
from loader.plan.dealing import Job
from loader.plan.stage import Stage, final_steps
from loader.records import Position
from loader.resume import elastic, partitions
from loader.resume.fingerprint import Fingerprint
from loader.resume.jobs import entry_of, seeds_of
from loader.resume.state import Layout, State


@dataclass(frozen=True)
class Checkpoint:
    states: list[State]  # by rank, then by worker
    is_of_all_ranks: bool

    @classmethod
    def of(cls, saved: Any) -> "Checkpoint":
        if not isinstance(saved, list | tuple):
            return cls([State.from_dict(saved)], False)
        states = [State.from_dict(state) for each in saved for state in _unwrapped(each)]
        states.sort(key=lambda state: state.layout.consumer)
        # Ranks that split a model read the same data, so they save the same state.
        states = [state for state, _ in groupby(states)]
        _check_complete(states)
        return cls(states, True)

    @property
    def epoch(self) -> int:
        return self.states[0].epoch

    @property
    def shares_seeds(self) -> bool:
        return any(state.shares_seeds for state in self.states)

    @property
    def is_dealt(self) -> bool:
        return any(state.fingerprint.sizes for state in self.states)

    def check(self, fingerprint: Fingerprint) -> None:
        """Seeds may be new only where they may have been set by rank."""
        pipelines = {state.fingerprint.pipeline for state in self.states}
        by_rank = len(pipelines) > 1 or self.states[0].layout.consumer.ranks == 1
        for state in self.states:
            fingerprint.check(state.fingerprint, any_seeds=by_rank and self.is_of_all_ranks)

    async def start(
        self,
        listed: Stage,
        fingerprint: Fingerprint,
        layout: Layout,
        bound: Callable[[], Awaitable[Stage]],
    ) -> Position:
        """`bound` gives the plan as this layout runs it."""
        self.check(fingerprint)
        states, (rank, ranks, *_) = self.states, layout.consumer
        if self.is_of_all_ranks and states[0].layout.consumer.ranks == ranks:
            states = [state for state in states if state.layout.consumer.rank == rank]
            fingerprint.check(states[0].fingerprint)
        if layout.partitions or any(state.layout.partitions for state in self.states):
            return partitions.carried_over(states, layout)
        if states[0].format == 1:
            position = _from_format_1(listed, states[0].position)
            states = [replace(states[0], position=position)]
        for state in states:
            if state.layout == layout:
                return state.position
        if not self.is_of_all_ranks:
            raise StateError(
                f"the state is of {states[0].layout}, and this is {layout}; to resume on another "
                "layout, pass the list of all ranks' states to load_state_dict"
            )
        elastic.check_portable(listed)
        return elastic.carried_over(await bound(), states, layout.consumer)


def _unwrapped(saved: Any) -> Iterator[Any]:
    """Yield the state, or those of the workers in a state of torchdata's StatefulDataLoader."""
    if isinstance(saved, Mapping) and "_snapshot" in saved:
        if saved.get("_steps_since_snapshot"):
            raise StateError(
                "a StatefulDataLoader's state is older than its last step; to change the layout, "
                "save it at a multiple of snapshot_every_n_steps"
            )
        try:
            yield from [
                w["dataset_state"] for w in saved["_snapshot"]["_worker_snapshots"].values()
            ]
        except (AttributeError, KeyError, TypeError):
            yield None
    else:
        yield saved.get("dataset_state", saved) if isinstance(saved, Mapping) else saved


def _check_complete(states: list[State]) -> None:
    if not states:
        raise StateError("the list is empty: pass the state of every rank")
    if len(epochs := {state.epoch for state in states}) > 1:
        raise StateError(f"the states are of different epochs: {sorted(epochs)}")
    if len(sizes := {state.layout.consumer.ranks for state in states}) > 1:
        raise StateError(f"the states are of jobs with different counts of ranks: {sorted(sizes)}")
    found = defaultdict(list)
    for rank, _, worker, workers in (state.layout.consumer for state in states):
        found[rank].append((worker, workers))
    ranks = sizes.pop()
    for rank in range(ranks):
        workers = found[rank][0][1] if found[rank] else 1
        if found[rank] != [(worker, workers) for worker in range(workers)]:
            raise StateError(
                f"the list must hold the state of each of {ranks} rank(s) once, but has "
                f"{len(found[rank])} for rank {rank}, where {workers} should be"
            )


def _from_format_1(plan: Stage, position: Position) -> Position:
    """Format 1 has the same positions, but not the list of jobs inside the final takes."""

    def within(takes: int, inner: Position) -> Position:
        if takes:
            return inner and {**inner, "upstream": within(takes - 1, inner["upstream"])}
        return inner and {"jobs": [{**entry_of(Job(), seeds_of(plan)), "upstream": inner}]}

    return within(sum(step.traits.selects for step in final_steps(plan)), position)
