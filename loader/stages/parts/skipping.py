"""Leaving out the records on which a function has failed, for `on_error="skip"`.

A source's `on_error` also covers the damage that `decode` and `parse_example` find. Where
sources are joined, each record's origin tells what its own source has asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from loader.errors import FormatError
from loader.plan import Context, Stage, Traits, Transform, source_of
from loader.records import Chunks, Position, Wrapped
from loader.stages.parts.calling import Calling
from loader.stages.parts.calls import Call, Failed


class SkippableOrigin(str):
    """The origin of a record from a source with on_error="skip"."""


class Skippable(Wrapped, frozen=True):
    def origin(self, i: int) -> str:
        return SkippableOrigin(self.inner.origin(i))


def is_damage(error: Exception) -> bool:
    return isinstance(error, FormatError) and error.skippable


def is_of_the_record(error: Exception) -> bool:
    """These two are faults of the machine, and would cost every record."""
    return not isinstance(error, ImportError | MemoryError)


@dataclass(frozen=True)
class SkipFailed(Transform):
    call: Call
    follows_the_source: bool

    signed = ()  # so a run that has failed can go on with on_error="skip"
    label = None
    traits = Traits(holds_records=False, allows_rebatching=True)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        skips_all = source_of(self).skips_damage
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                kept, failure = [], None
                for index, record in enumerate(chunk.block.rows()):
                    if type(record) is not Failed:
                        kept.append(index)
                        continue
                    error, origin = record.error, chunk.trail.origin(index)
                    if not self.follows_the_source:
                        context.tally.skip_failure(error, self.call.label, origin)
                    elif skips_all or isinstance(origin, SkippableOrigin):
                        assert isinstance(error, FormatError)
                        error.position = error.position or origin
                        context.tally.skip(error)
                    else:
                        self.call.explain(failure := error, chunk.trail, index)
                        break
                if len(kept) == len(chunk):
                    yield chunk
                elif kept:
                    yield chunk.take(np.array(kept))
                if failure:
                    raise failure


def skipping(
    step: Calling, may_skip: Callable[[Exception], bool], *, follows_the_source: bool = False
) -> Stage:
    trying = replace(step, call=replace(step.call, may_skip=may_skip))
    return SkipFailed(trying, step.call, follows_the_source)


def _ends_in_batches(plan: Stage) -> bool:
    for stage in plan.lineage():
        if stage.traits.gives_batches or stage.traits.makes_streams:
            return stage.traits.gives_batches
    return any(map(_ends_in_batches, source_of(plan).input_plans))


def skipping_damage(decoding: Calling, skips: bool | None = None) -> Stage:
    """By default the source decides, and a whole batch is never skipped for one of its records."""
    if skips is not None:
        return skipping(decoding, is_damage) if skips else decoding
    is_batched = any(stage.traits.gives_batches for stage in decoding.lineage())
    is_batched |= any(map(_ends_in_batches, source_of(decoding).input_plans))
    may_skip = any(
        stage.traits.makes_streams or source_of(stage).skips_damage
        for stage in decoding.all_stages()
    )
    if is_batched or not may_skip:
        return decoding
    return skipping(decoding, is_damage, follows_the_source=True)
