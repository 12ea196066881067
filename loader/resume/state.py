"""The saved form of a position, and the layout that it belongs to."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from loader.errors import StateError
from loader.plan import Stage, steps_of
from loader.plan.dealing import Consumer
from loader.records import Position
from loader.resume.fingerprint import Fingerprint
from loader.util import seeds

FORMAT = 3
DAMAGED = "the state is damaged or was edited: its checksum is wrong"


class Layout(NamedTuple):
    consumer: Consumer = Consumer()
    workers: int = 1  # of `parallel`
    stages_after: int | None = None  # it
    partitions: int | None = None

    @classmethod
    def of(cls, plan: Stage, consumer: Consumer, partitions: int | None = None) -> "Layout":
        after = 0
        for step in reversed(steps_of(plan)):
            if step.traits.workers:
                return cls(consumer, step.traits.workers, after, partitions)
            after += bool(step.signature())
        return cls(consumer, partitions=partitions)

    @property
    def is_shared(self) -> bool:
        if self.partitions:
            return self.partitions > 1
        return self.workers > 1 or not self.consumer.is_alone

    def __str__(self) -> str:
        rank, ranks, worker, workers = self.consumer
        text = f"rank {rank} of {ranks}"
        if workers > 1:
            return f"{text}, DataLoader worker {worker} of {workers}"
        if self.stages_after is None:
            return text
        return f"{text} with parallel({self.workers}) and {self.stages_after} stage(s) after it"


class Written(NamedTuple):
    """The shards that `write` has made of the records before a position."""

    pattern: str  # a hash
    start: int  # the first one's number
    stop: int
    records: int


@dataclass(frozen=True)
class State:
    fingerprint: Fingerprint
    epoch: int
    layout: Layout
    position: Position
    shares_seeds: bool = False  # the run began in format 1 or 2, and goes on with those seeds
    written: Written | None = None
    format: int = FORMAT

    def to_dict(self) -> dict[str, Any]:
        body = {
            "format": self.format,
            **{k: v for k, v in asdict(self.fingerprint).items() if v or k != "sources"},
            "epoch": self.epoch,
            "layout": self.layout if self.layout.partitions else self.layout[:-1],
            "position": self.position,
            **({"shares_seeds": True} if self.shares_seeds else {}),
            **({"written": self.written} if self.written else {}),
        }
        return {**json.loads(json.dumps(body)), "checksum": seeds.digest(body)}

    @classmethod
    def from_dict(cls, saved: Any) -> "State":
        """Read a saved state. Its checksum lets the stages trust their positions."""
        if not isinstance(saved, Mapping) or "format" not in saved:
            raise StateError(
                "not a state: pass the dict that a stream's state_dict() returned, and load that "
                "of to_dataloader() into to_dataloader()"
            )
        check_format(saved["format"], FORMAT)
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            body = json.loads(json.dumps(dict(saved)))
            if body.pop("checksum") == seeds.digest(body):
                consumer, *parallel = body.get("layout", Layout())
                return cls(
                    Fingerprint(*(body.get(each.name) for each in fields(Fingerprint))),
                    body["epoch"],
                    Layout(Consumer(*consumer), *parallel),
                    body["position"],
                    body["format"] < 3 or "shares_seeds" in body,
                    Written(*body["written"]) if "written" in body else None,
                    body["format"],
                )
        raise StateError(DAMAGED)


def check_format(found: Any, newest: int) -> None:
    if found not in range(1, newest + 1):
        raise StateError(
            f"the state has format {found!r} and this release reads up to {newest}; "
            "upgrade shardloader"
        )


def require_determinism(plan: Stage) -> None:
    if not plan.is_deterministic():
        raise StateError("a stream with deterministic=False has no order to resume")
