"""Running a consumer's jobs, one after another, through the stages that hold records.

There is one job, except after a change of layout. A position lists the jobs that remain.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from loader.plan import Context, Traits, Transform, source_of
from loader.plan.dealing import Consumer, Weights
from loader.records import Chunk, Chunks, Position, Wrapped
from loader.resume import weights
from loader.resume.jobs import SavedJob, entry_of, job_of, seeds_of, with_seeds


@dataclass(frozen=True)
class Jobs(Transform):
    signed = ()
    label = None
    traits = Traits(keeps_columns=True)

    def start_of(
        self, consumer: Consumer, left: Sequence[int], jobs: Callable[[Consumer], Position]
    ) -> Position:
        return jobs(consumer)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        entries = start["jobs"] if start else [entry_of(context.job, seeds_of(self.upstream))]
        current = source_of(self).named_weights
        for number, entry in enumerate(entries):
            plan, job = with_seeds(self.upstream, entry["seeds"]), job_of(entry)
            if len(entries) == 1 and job.leftovers == [] and not self._repeats():
                warnings.warn(
                    f"rank {job.consumer.rank}, worker {job.consumer.worker} has nothing left to "
                    "read in this epoch: all its shards were opened before the layout changed",
                    stacklevel=1,
                )
            earlier = weights.earlier(entry.get("weights", ()), current)
            job = replace(job, earlier_weights=earlier)
            chunks = plan.run(replace(context, job=job), entry["upstream"])
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield Chunk(
                        chunk.block, _InJob(chunk.trail, entries[number:], earlier, current)
                    )

    def _repeats(self) -> bool:
        return any(stage.traits.repeats for stage in self.lineage())


class _InJob(Wrapped, frozen=True):
    entries: list[SavedJob]  # this job's, and those after it
    earlier_weights: Weights
    named_weights: dict[str, int]

    def after(self, i: int) -> Position:
        *progress, last_draw = self.inner.progress(i)
        reached = {"reach": progress, "upstream": self.inner.after(i)}
        if self.named_weights:
            every = [*self.earlier_weights, (last_draw, self.named_weights)]
            reached["weights"] = weights.still_needed(every, reached["upstream"])
        return {"jobs": [self.entries[0] | reached, *self.entries[1:]]}
