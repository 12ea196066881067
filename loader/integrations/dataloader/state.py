"""The state of a whole job: where each rank is, as one string under a fixed key.

torch.distributed.checkpoint loads only the keys that a fresh object has, and keeps one rank's copy
of each value. A single string that is the same on every rank suits it, and every other framework.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from loader.errors import StateError
from loader.resume.checkpoint import Checkpoint
from loader.resume.state import DAMAGED, check_format
from loader.util import seeds

KEY = "shardloader"
_FORMAT = 1


class RankState(NamedTuple):
    epoch: int
    step: int = 0  # how many of that epoch it has handed out
    is_over: bool = False  # the epoch's `for` has ended
    stream: dict[str, Any] | None = None  # None is the start of the epoch
    before_last: dict[str, Any] | None = None  # the stream before the batch that it would pad with


class JobState(NamedTuple):
    ranks: list[RankState]
    warning: str | None = None  # for whoever loads it

    @classmethod
    def at_start_of(cls, epoch: int) -> "JobState":
        return cls([RankState(epoch)])

    def to_dict(self) -> dict[str, str]:
        body = {"format": _FORMAT, "ranks": [rank._asdict() for rank in self.ranks]}
        body["warning"] = self.warning
        return {KEY: json.dumps({**body, "checksum": seeds.digest(body)}, separators=(",", ":"))}

    @classmethod
    def from_dict(cls, saved: Any) -> "JobState":
        """Read a job's state, or a stream's, so that a run can move to `to_dataloader`."""
        if not isinstance(saved, Mapping) or KEY not in saved:
            states = Checkpoint.of(saved).states
            if any(state.layout.consumer.workers > 1 for state in states):
                raise StateError("the states of DataLoader workers load only into to_torch()")
            each = saved if isinstance(saved, list | tuple) else [saved]
            streams = [dict(state.get("dataset_state", state)) for state in each]
            return cls([RankState(states[0].epoch, stream=stream) for stream in streams])
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            body = json.loads(saved[KEY])
            check_format(body["format"], _FORMAT)
            if body.pop("checksum") == seeds.digest(body):
                return cls([RankState(**rank) for rank in body["ranks"]], body["warning"])
        raise StateError(DAMAGED)

    def of_rank(self, rank: int, ranks: int) -> tuple[RankState, Any]:
        """Return this rank's place on a layout that may be new, and what its stream must load."""
        own = [each for each in self.ranks if each.stream and _rank_in(each) == (rank, ranks)]
        streams = [each.stream for each in self.ranks if each.stream]
        if not own:
            step, is_over = max(r.step for r in self.ranks), all(r.is_over for r in self.ranks)
            return RankState(self.ranks[0].epoch, step, is_over), streams
        # Ranks that are not kept in step may be in different epochs, or in different jobs.
        is_whole = len({_rank_in(each) for each in self.ranks}) == ranks
        is_of_one_epoch = len({stream["epoch"] for stream in streams}) == 1
        return own[0], streams if is_whole and is_of_one_epoch else own[0].stream


def _rank_in(state: RankState) -> tuple[int, ...]:
    return tuple(state.stream.get("layout", [[0, 1]])[0][:2]) if state.stream else ()
