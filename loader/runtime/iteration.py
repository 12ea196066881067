"""One iteration: where it starts, and the last record that its caller was handed."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from loader.plan import Context, Stage, source_of, steps_of
from loader.plan.dealing import Consumer, Job, Rotation
from loader.plan.stage import has_workers
from loader.records import Chunk, Chunks, Position, Trail
from loader.resume.checkpoint import Checkpoint
from loader.resume.fingerprint import Fingerprint
from loader.resume.jobs import progress_of
from loader.resume.state import Layout, State, Written, require_determinism
from loader.runtime.loop_thread import on_another_loop, wait_for
from loader.stages.parts.binding import bound, for_the_caller
from loader.stats.report import Snapshot, Sources, added_up
from loader.stats.tally import Meter, Tally


class _Watcher(threading.local):
    notice: "Callable[[Iteration], object] | None" = None


_watcher = _Watcher()


@contextmanager
def watching(notice: "Callable[[Iteration], object]") -> Iterator[None]:
    """Be told of each iteration that is about to hand a chunk to this thread."""
    before, _watcher.notice = _watcher.notice, notice
    try:
        yield
    finally:
        _watcher.notice = before


class Cursor:
    """How far the caller has got in one chunk."""

    __slots__ = ("earlier", "index", "trail")

    def __init__(self, trail: Trail, earlier: int) -> None:
        self.trail, self.index, self.earlier = trail, 0, earlier


@dataclass(frozen=True)
class Mark:
    """A record that has been handed out, or with no trail the start. Taking one costs little."""

    trail: Trail | None
    index: int = 0
    written: Written | None = None


class _Beginning(NamedTuple):
    listed: Stage
    fingerprint: Fingerprint
    position: Position


class Iteration:
    """A stream keeps this, not the iterator, so that a dropped iterator is finalised."""

    def __init__(self, plan: Stage, epoch: int, layout: Layout, loaded: Checkpoint | None) -> None:
        self._plan, self._epoch, self.layout, self._loaded = plan, epoch, layout, loaded
        self._start: _Beginning | None = None
        self._bound: Stage | None = None
        self._cursor: Cursor | None = None
        self._shares_seeds = bool(loaded and loaded.shares_seeds)
        self._rewound: tuple[int, Mark] | None = None
        self._tally = Tally()
        self.finished = False
        self._began: float | None = None
        self._ended = self._waited = 0.0
        self._queue: Meter | None = None
        self.on_news: Callable[[Iteration], None] | None = None
        # A final prefetch is the queue that the iterator has anyway.
        self.depth = plan.traits.queue_depth

    async def start(self) -> _Beginning:
        if not self._start:
            listed, loaded = await self._plan.listed(), self._loaded
            fingerprint = Fingerprint.of(
                listed, self.layout.is_shared or bool(loaded and loaded.is_dealt)
            )
            bind = partial(self._bind, listed)
            position = loaded and await loaded.start(listed, fingerprint, self.layout, bind)
            self._start = _Beginning(listed, fingerprint, position)
        return self._start

    async def _bind(self, listed: Stage) -> Stage:
        if not self._bound:
            listed = steps_of(listed)[-1].upstream if self.depth else listed
            self._bound = await bound(
                listed, self._epoch, self.layout.is_shared, self.layout.partitions
            )
        return self._bound

    async def _prepare(self) -> None:
        """Do the work that grows with the count of shards."""
        listed, *_ = await self.start()
        consumer = Consumer(0, count) if (count := self.layout.partitions) else self.layout.consumer
        for stage in () if has_workers(listed) else listed.all_stages():
            if stage is (source := source_of(stage)) and source.manifest:  # It keeps the deal.
                source.manifest.share(consumer, Rotation.of(self._epoch, ()))

    async def chunks(self, *, on_the_callers_loop: bool = False) -> Chunks:
        if on_the_callers_loop:
            await on_another_loop(self._prepare)
        listed, _, position = await self.start()
        plan = await self._bind(listed)
        job, shares_seeds = Job(self.layout.consumer), self._shares_seeds
        context = Context(self._epoch, job=job, tally=self._tally, shares_seeds=shares_seeds)
        if self.depth:
            self._queue = self._tally.meter((math.inf,), "prefetch", "queue")
        else:
            plan = for_the_caller(plan)
        async with context.resources, aclosing(plan.run(context, position)) as chunks:
            async for chunk in chunks:
                yield chunk

    def hand_out(self, chunk: Chunk, asked_at: float, fill: float) -> Cursor:
        """Note that a chunk's first record is being handed out, and how full its queue had been."""
        if _watcher.notice:
            _watcher.notice(self)
        waited = self._wait_over(asked_at)
        if queue := self._queue:
            queue.count(chunk.block)
            queue.asked += waited
            queue.saw_fill(fill)
        self._cursor = Cursor(chunk.trail, self._handed())
        if self.on_news:
            self.on_news(self)
        return self._cursor

    def hand_out_more(self, cursor: Cursor, asked_at: float) -> None:
        """Note that the caller has had to wait for the next record of the same chunk."""
        self._wait_over(asked_at)
        cursor.index += 1
        if self.on_news:
            self.on_news(self)

    def finish(self, asked_at: float | None = None) -> None:
        """`asked_at` is for a last wait, which has brought no record."""
        if not self.finished:
            if asked_at is not None:
                self._wait_over(asked_at)
            self.finished = True
            self.stop_clock()
            if self.on_news:
                self.on_news(self)

    def stop_clock(self) -> None:
        self._ended = self._ended or perf_counter()

    def _wait_over(self, asked_at: float) -> float:
        self._began, waited = self._began or asked_at, perf_counter() - asked_at
        self._waited += waited
        return waited

    def _handed(self) -> int:
        return cursor.earlier + cursor.index + 1 if (cursor := self._cursor) else 0

    def rewind(self, mark: Mark) -> None:
        """The records since were drawn and not used. That holds until the next is handed out."""
        self._rewound = self._handed(), mark

    def mark(self) -> Mark:
        if self._rewound and self._rewound[0] == self._handed():
            return self._rewound[1]
        if cursor := self._cursor:
            return Mark(cursor.trail, cursor.index)
        states = self._loaded.states if self._loaded else []
        return Mark(
            None, written=next((s.written for s in states if s.layout == self.layout), None)
        )

    @property
    def is_resumed(self) -> bool:
        return self.position(Mark(None)) is not None

    def position(self, mark: Mark) -> Position:
        if mark.trail:
            return mark.trail.after(mark.index)
        return self._loaded and (self._start or wait_for(self.start)).position

    def state_dict(self, mark: Mark | None = None) -> dict[str, Any]:
        require_determinism(self._plan)
        mark = mark or self.mark()
        fingerprint = (self._start or wait_for(self.start)).fingerprint
        place = self._epoch, self.layout, self.position(mark)
        return State(fingerprint, *place, self._shares_seeds, mark.written).to_dict()

    def _sources(self) -> Sources | None:
        if not (source := source_of(self._plan)).input_plans:
            return None
        none = dict.fromkeys(source.named_plans, 0) or [0] * len(source.input_plans)
        return added_up([none, *_drawn(self.position(self.mark()))])

    def snapshot(self) -> Snapshot:
        sources, tally = self._sources(), self._tally
        seconds = (self._ended or perf_counter()) - self._began if self._began else 0.0
        everyone = tally.counts, list(tally.workers.values()), self.layout.workers
        return Snapshot(self._handed(), sources, *everyone, seconds, self._waited)


def _drawn(position: Position) -> Iterator[Any]:
    """Return what each worker or partition in this position has drawn from the streams of a mix."""
    if position and "jobs" in position:
        if progress := progress_of(position["jobs"][0]):
            yield progress.drawn
    elif position and "partitions" in position:
        for *_, inner in position["partitions"]:
            yield from _drawn(inner)
    elif position:
        for inner in position.get("inputs") or [position["upstream"]]:
            yield from _drawn(inner)
