"""Running a consumer's jobs, one after another, through the stages that hold records.

There is one job, except after a change of layout. A position lists the jobs that remain.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from loader.plan import Context, Traits, Transform
from loader.plan.dealing import Consumer
from loader.records import Chunk, Chunks, Position, Wrapped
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
        for number, entry in enumerate(entries):
            plan, job = with_seeds(self.upstream, entry["seeds"]), job_of(entry)
            if len(entries) == 1 and job.leftovers == [] and not self._repeats():
                warnings.warn(
                    f"rank {job.consumer.rank}, worker {job.consumer.worker} has nothing left to "
                    "read in this epoch: all its shards were opened before the layout changed",
                    stacklevel=1,
                )
            chunks = plan.run(replace(context, job=job), entry["upstream"])
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield Chunk(chunk.block, _InJob(chunk.trail, entries[number:]))

    def _repeats(self) -> bool:
        return any(stage.traits.repeats for stage in self.lineage())


class _InJob(Wrapped, frozen=True):
    entries: list[SavedJob]  # this job's, and those after it

    def after(self, i: int) -> Position:
        reached = {"reach": self.inner.progress(i), "upstream": self.inner.after(i)}
        return {"jobs": [self.entries[0] | reached, *self.entries[1:]]}
