"""The saved form of a position, and what ties it to a pipeline, its files and a layout."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from loader import seeds
from loader.chunk import Position
from loader.dealing import Consumer
from loader.errors import StateError
from loader.runtime.jobs import seeds_of, with_seeds
from loader.runtime.parallel import Parallel
from loader.stages.base import Stage, Transform, source_of
from loader.stages.batch import Batch

FORMAT = 2


def _digest(listed: Stage) -> str:
    signatures, rebatchable = [], True
    for stage in listed.lineage():
        sizeless = rebatchable and isinstance(stage, Batch)
        signatures.append(["batch"] if sizeless else stage.signature())
        rebatchable &= isinstance(stage, Transform) and stage.allows_rebatching
    return seeds.digest([signature for signature in signatures if signature])


@dataclass(frozen=True)
class Fingerprint:
    pipeline: str
    files: str
    unseeded: str | None = None  # the pipeline, but for seeds, which may differ by rank
    sizes: str | None = None  # where a deal depends on them

    @classmethod
    def of(cls, listed: Stage, is_dealt: bool) -> "Fingerprint":
        source = source_of(listed)
        return cls(
            _digest(listed),
            seeds.digest(source.shard_names()),
            _digest(with_seeds(listed, [0] * len(seeds_of(listed)))),
            seeds.digest(source.shard_sizes()) if is_dealt else None,
        )

    def check(self, saved: "Fingerprint", *, any_seeds: bool = False) -> None:
        if saved.files != self.files:
            raise StateError("the state was saved from other files: the shards' paths differ")
        if saved.pipeline != self.pipeline and not (any_seeds and saved.unseeded == self.unseeded):
            raise StateError(
                "the state was saved from another pipeline: the stages differ, or an argument "
                "that decides the order, such as a seed or a buffer size"
            )
        if saved.sizes and saved.sizes != self.sizes:
            raise StateError(
                "a shard's size has changed since the state was saved, or the listing no longer "
                "tells the same sizes; the shards were dealt by size"
            )


class Layout(NamedTuple):
    consumer: Consumer = Consumer()
    workers: int = 1  # of `parallel`
    stages_after: int | None = None  # it

    @classmethod
    def of(cls, plan: Stage, consumer: Consumer) -> "Layout":
        after = 0
        for stage in plan.lineage():
            if isinstance(stage, Parallel):
                return cls(consumer, stage.workers, after)
            after += bool(stage.signature()) if isinstance(stage, Transform) else 0
        return cls(consumer)

    @property
    def is_shared(self) -> bool:
        return self.workers > 1 or not self.consumer.is_alone

    def __str__(self) -> str:
        rank, ranks, worker, workers = self.consumer
        text = f"rank {rank} of {ranks}"
        if workers > 1:
            return f"{text}, DataLoader worker {worker} of {workers}"
        if self.stages_after is None:
            return text
        return f"{text} with parallel({self.workers}) and {self.stages_after} stage(s) after it"


@dataclass(frozen=True)
class State:
    fingerprint: Fingerprint
    epoch: int
    layout: Layout
    position: Position
    format: int = FORMAT

    def to_dict(self) -> dict[str, Any]:
        body = {
            "format": self.format,
            **asdict(self.fingerprint),
            "epoch": self.epoch,
            "layout": self.layout,
            "position": self.position,
        }
        return {**json.loads(json.dumps(body)), "checksum": seeds.digest(body)}

    @classmethod
    def from_dict(cls, saved: Any) -> "State":
        """The checksum lets the stages trust their positions."""
        if not isinstance(saved, Mapping) or "format" not in saved:
            raise StateError("not a state: pass the dict that state_dict() returned")
        if saved["format"] not in (1, FORMAT):
            raise StateError(
                f"the state has format {saved['format']!r} and this release reads up to {FORMAT}; "
                "upgrade shardloader"
            )
        try:
            body = json.loads(json.dumps(dict(saved)))
            if body.pop("checksum") == seeds.digest(body):
                prints = body["pipeline"], body["files"], body.get("unseeded"), body.get("sizes")
                consumer, *parallel = body.get("layout", Layout())
                layout = Layout(Consumer(*consumer), *parallel)
                position = body["position"]
                return cls(Fingerprint(*prints), body["epoch"], layout, position, body["format"])
        except (KeyError, TypeError, ValueError, RecursionError):
            pass
        raise StateError("the state is damaged or was edited: its checksum is wrong")


def require_determinism(plan: Stage) -> None:
    if not plan.is_deterministic():
        raise StateError("a stream with deterministic=False has no order to resume")
