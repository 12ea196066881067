"""All that changes in a stream: its epoch, a loaded state, and its latest iteration."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from loader.plan import Stage
from loader.plan.dealing import Consumer
from loader.resume.checkpoint import Checkpoint
from loader.resume.fingerprint import Fingerprint
from loader.resume.state import Layout, require_determinism
from loader.runtime import frameworks
from loader.runtime.iteration import Iteration
from loader.runtime.loop_thread import wait_for
from loader.runtime.ranks import Placement, warn_if_one_of_many
from loader.runtime.usage import Cuts, Usage
from loader.stages.parts import partitions
from loader.stats.report import Stats


class Loaded(NamedTuple):
    """A state that waits for the next iteration."""

    checkpoint: Checkpoint
    listed: Stage  # the plan as it was at the load
    prepared: Iteration | None  # by the load, which has found where it starts
    next_epoch: int  # the state's own, unless the loop over a torch DataLoader has moved on
    in_worker: bool = False  # StatefulDataLoader has loaded it into this worker alone


class Runs:
    def __init__(self, plan: Stage, placement: Placement | None, epoch: int) -> None:
        self.plan, self.placement, self.epoch = plan, placement, epoch
        self.deterministic = True  # for stages to come, as `with_options` has set it
        self.loaded: Loaded | None = None
        self.cuts: Cuts | None = None  # of the latest shuffle, if no `take` or `skip` has followed
        self.cuts_when_shuffled = Cuts()  # shared by all the shuffles of this stream
        self._latest: Iteration | None = None
        self._has_warned = False
        self.usage = Usage()
        self._parts: list[Usage] = []  # of the streams that this one was made from
        self._runs_ahead: str | None = None  # why a framework's iteration has no exact state

    def _take_over(self, other: "Runs") -> None:
        """Go on from where `other` is, which has the same plan, placement and epoch."""
        self.deterministic, self.loaded = other.deterministic, other.loaded
        self._latest, self._runs_ahead = other._latest, other._runs_ahead
        self.usage, self._parts, self._has_warned = other.usage, other._parts, other._has_warned

    def made_from(self, others: Iterable["Runs"]) -> None:
        for runs in others:
            runs.usage.idle_call = None
            self._parts += [*runs._parts, runs.usage]

    def note_an_inner_run(self) -> None:
        """Note that the stream runs within an `interleave` or a `flat_map`."""
        for usage in (*self._parts, self.usage):
            usage.has_run_as_a_part = True

    def note_a_run(self) -> None:
        self.usage.has_run = True
        for usage in self._parts:
            usage.note_a_larger_run(self.epoch)

    def consumer(self) -> Consumer:
        return Consumer(*self.placement.now()) if self.placement else Consumer()

    @property
    def partitions(self) -> int | None:
        return self.placement.partitions if self.placement else None

    def _layout(self, plan: Stage) -> Layout:
        if self.partitions:
            partitions.check(plan)
        return Layout.of(plan, self.consumer(), self.partitions)

    def _next(self) -> Iteration:
        if not (loaded := self.loaded):
            return Iteration(self.plan, self.epoch, self._layout(self.plan), None)
        layout = self._layout(loaded.listed)
        if loaded.prepared and loaded.prepared.layout == layout:
            return loaded.prepared
        return Iteration(loaded.listed, self.epoch, layout, loaded.checkpoint)

    def latest(self) -> Iteration:
        return self._latest or self._next()

    def stats(self) -> Stats:
        return Stats([self.latest().snapshot()])

    def state_dict(self) -> dict[str, Any]:
        state = self.latest().state_dict()
        if self._runs_ahead:
            warnings.warn(self._runs_ahead, stacklevel=3)
        elif self.usage.is_only_a_part:
            warnings.warn(
                "this stream has run only as a part of another, so its own state is still the "
                "start; call state_dict on the finished pipeline or its to_dataloader()",
                stacklevel=3,
            )
        return state

    def notice_a_framework(self) -> None:
        if (loader := frameworks.prepared_loader()) is not None:
            ranks = self.placement.now().world_size if self.placement else 1
            frameworks.check_prepared(loader, ranks, self.plan.is_deterministic())
            self._has_warned = True  # Accelerate shares the stream itself
            if not loader.use_stateful_dataloader:
                self._runs_ahead = frameworks.ACCELERATE_READS_AHEAD
        elif frameworks.is_in_lightning():
            self._runs_ahead = frameworks.LIGHTNING_READS_AHEAD

    def start(self) -> Iteration:
        """Begin an iteration that the user's program, or its framework, has asked for."""
        self._runs_ahead = None
        self.notice_a_framework()
        if not (self.placement or self._has_warned):
            self._has_warned = warn_if_one_of_many()
        self.note_a_run()
        return self.begin()

    def begin(self) -> Iteration:
        if self.placement and not self._has_warned:
            self._has_warned = self.placement.warn_if_uneven()
        self._latest, self.loaded = self._next(), None
        return self._latest

    def set_epoch(self, epoch: int) -> None:
        if epoch == self.epoch:
            return
        self.usage.idle_call, self.usage.epoch = "set_epoch", epoch
        if self.loaded and epoch < self.epoch:
            warnings.warn(
                f"set_epoch({epoch}) drops the loaded state, which is from epoch {self.epoch}; "
                'start the loop at state["epoch"]',
                stacklevel=3,
            )
        self.epoch, self.loaded = epoch, None
        if self._latest and self._latest.finished:
            self._latest = None

    def load(self, saved: Any) -> None:
        require_determinism(self.plan)
        loaded, listed = Checkpoint.of(saved), wait_for(self.plan.listed)
        prepared = None
        if loaded.is_of_all_ranks and any(s.layout.consumer.workers > 1 for s in loaded.states):
            loaded.check(Fingerprint.of(listed, True))  # only a DataLoader knows its workers
        else:
            prepared = Iteration(listed, loaded.epoch, self._layout(listed), loaded)
            wait_for(prepared.start)
        self.loaded = Loaded(loaded, listed, prepared, loaded.epoch)
        self.epoch, self._latest = loaded.epoch, None
        self.usage.idle_call = "load_state_dict"

    def __getstate__(self) -> dict[str, Any]:
        loaded = self.loaded and self.loaded._replace(prepared=None)
        return {**self.__dict__, "_latest": None, "loaded": loaded}
