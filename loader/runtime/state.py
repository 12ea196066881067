"""The saved form of a position, and the fingerprint that ties it to a pipeline and its files."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from loader import seeds
from loader.chunk import Position
from loader.errors import StateError
from loader.stages.base import Stage, Transform, source_of
from loader.stages.batch import Batch

FORMAT = 1


@dataclass(frozen=True)
class Fingerprint:
    pipeline: str
    files: str

    @classmethod
    def of(cls, listed: Stage) -> "Fingerprint":
        signatures, rebatchable = [], True
        for stage in listed.lineage():
            sizeless = rebatchable and isinstance(stage, Batch)
            signatures.append(["batch"] if sizeless else stage.signature())
            rebatchable &= isinstance(stage, Transform) and stage.allows_rebatching
        pipeline = [signature for signature in signatures if signature]
        return cls(seeds.digest(pipeline), seeds.digest(source_of(listed).shard_names()))

    def check(self, saved: "Fingerprint") -> None:
        if saved.files != self.files:
            raise StateError("the state was saved from other files: the shards' paths differ")
        if saved.pipeline != self.pipeline:
            raise StateError(
                "the state was saved from another pipeline: the stages differ, or an argument "
                "that decides the order, such as a seed or a buffer size"
            )


@dataclass(frozen=True)
class State:
    fingerprint: Fingerprint
    epoch: int
    position: Position

    def to_dict(self) -> dict[str, Any]:
        body = {
            "format": FORMAT,
            **asdict(self.fingerprint),
            "epoch": self.epoch,
            "position": self.position,
        }
        return {**json.loads(json.dumps(body)), "checksum": seeds.digest(body)}

    @classmethod
    def from_dict(cls, saved: Any) -> "State":
        """The checksum lets the stages trust their positions."""
        if not isinstance(saved, Mapping) or "format" not in saved:
            raise StateError("not a state: pass the dict that state_dict() returned")
        if saved["format"] != FORMAT:
            raise StateError(
                f"the state has format {saved['format']!r} and this release reads {FORMAT}; "
                "upgrade shardloader"
            )
        try:
            body = json.loads(json.dumps(dict(saved)))
            if body.pop("checksum") == seeds.digest(body):
                fingerprint = Fingerprint(body["pipeline"], body["files"])
                return cls(fingerprint, body["epoch"], body["position"])
        except (KeyError, TypeError, ValueError, RecursionError):
            pass
        raise StateError("the state is damaged or was edited: its checksum is wrong")


def require_determinism(plan: Stage) -> None:
    if not source_of(plan).deterministic:
        raise StateError("a stream read with deterministic=False has no order to resume")
