"""What ties a state to its pipeline and its files, and the words for a mismatch."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any

from loader.errors import StateError
from loader.plan import Stage, source_of
from loader.plan.stage import steps_after_workers, with_source
from loader.resume.jobs import seeds_of, with_seeds
from loader.util import seeds

# A longer setting is stored as a hash, so that a state does not grow with the sources of a mix.
_LONGEST_SETTING = 80
_HASHED = "#"
_STAGES, _SHARDS = "the stages", "the count of shards"
_WHICH_MIXES_CHANGE = (
    "only a mix of named sources may change at a resume, and not within another stream, nor if a "
    "stage that holds records follows parallel"
)


def _resizable_batches(listed: Stage) -> Iterator[Stage]:
    for stage in listed.lineage():
        if stage.traits.batch_size:
            yield stage
        if not stage.traits.allows_rebatching:
            return


def _digest(listed: Stage) -> str:
    resizable = set(map(id, _resizable_batches(listed)))
    signatures = (["batch"] if id(s) in resizable else s.signature() for s in listed.lineage())
    return seeds.digest([signature for signature in signatures if signature])


def _settings(listed: Stage, shards: int) -> dict[str, str]:
    """Return what the digests cover, by name. Stages of one kind list their values together."""
    resizable = set(map(id, _resizable_batches(listed)))
    found: dict[str, list[Any]] = defaultdict(list, {_SHARDS: [shards]})
    for stage in listed.all_stages():
        if signature := stage.signature():
            found[_STAGES].append(signature[0])
            for name, value in ({} if id(stage) in resizable else stage.settings()).items():
                found[f"{signature[0]}'s {name}"].append(value)
    texts = {name: ", ".join(map(_shown, values)) for name, values in found.items()}
    return {
        name: text if len(text) <= _LONGEST_SETTING else _HASHED + seeds.digest(text)
        for name, text in texts.items()
    }


def _shown(value: Any) -> str:
    return json.dumps(value) if isinstance(value, list | tuple) else str(value)


@dataclass(frozen=True)
class Fingerprint:
    pipeline: str
    files: str
    unseeded: str | None = None  # the pipeline, but for seeds, which may differ by rank
    sizes: str | None = None  # where a deal depends on them
    settings: dict[str, str] | None = None  # only for messages
    sources: dict[str, list[Any]] | None = None  # the first four, for each source of a named mix

    @classmethod
    def of(cls, listed: Stage, is_dealt: bool) -> "Fingerprint":
        plans = source_of(listed).named_plans
        # Behind workers, a stage that holds records cannot tell how far each of them has drawn.
        if not plans or any(step.traits.holds_records for step in steps_after_workers(listed)):
            return cls._of_all(listed, is_dealt)
        sources = {name: [*astuple(cls._of_all(p, is_dealt))[:4]] for name, p in plans.items()}
        rest = with_source(listed, lambda source: source.without_named_plans())
        return replace(cls._of_all(rest, is_dealt), sources=sources)

    @classmethod
    def _of_all(cls, listed: Stage, is_dealt: bool) -> "Fingerprint":
        source = source_of(listed)
        names = source.shard_names()
        return cls(
            _digest(listed),
            seeds.digest(names),
            _digest(with_seeds(listed, [0] * len(seeds_of(listed)))),
            seeds.digest(source.shard_sizes()) if is_dealt else None,
            _settings(listed, len(names)),
        )

    def check(self, saved: "Fingerprint", *, any_seeds: bool = False) -> None:
        changes = self._changes(saved)
        error = None
        if saved.files != self.files:
            cause = changes.get(_SHARDS, "the shards' paths or their order differ")
            error = StateError(f"the state was saved from other files: {cause}")
        elif saved.pipeline != self.pipeline and not (
            any_seeds and saved.unseeded == self.unseeded
        ):
            cause = changes.get(_STAGES) or "; ".join(changes.values())
            cause = cause or "the stages differ, or an argument such as a seed or a buffer size"
            error = StateError(f"the state was saved from another pipeline: {cause}")
        if error:
            if "mix's weights" in changes:
                error.add_note(_WHICH_MIXES_CHANGE)
            raise error
        if saved.sizes and saved.sizes != self.sizes:
            raise StateError(
                "a shard's size has changed since the state was saved, or the listing no longer "
                "tells the same sizes; the shards were dealt by size"
            )
        for name, source in (saved.sources or {}).items():
            if not self.sources or name not in self.sources:
                raise StateError(
                    f"the state has a source {name!r}, which this mix lacks; to retire a source, "
                    "pass it in with a weight of 0"
                )
            try:
                Fingerprint(*self.sources[name]).check(Fingerprint(*source))
            except StateError as error:
                raise StateError(f"in the source {name!r}, {error}") from None

    def _changes(self, saved: "Fingerprint") -> dict[str, str]:
        if not (saved.settings and self.settings):
            return {}
        changes = {}
        for name in self.settings | saved.settings:
            before, now = (each.get(name, "unset") for each in (saved.settings, self.settings))
            if before != now:
                is_hashed = before.startswith(_HASHED) or now.startswith(_HASHED)
                values = "" if is_hashed else f" from ({before}) to ({now})"
                changes[name] = f"{name} changed{values}"
        return changes
