"""All that changes in a stream: its epoch, a loaded state, and its latest iteration."""

import warnings
from typing import Any

from loader.dealing import Consumer
from loader.runtime.checkpoint import Checkpoint
from loader.runtime.loop_thread import wait_for
from loader.runtime.progress import Progress
from loader.runtime.ranks import Placement, warn_if_one_of_many
from loader.runtime.state import Fingerprint, Layout, require_determinism
from loader.stages.base import Stage
from loader.stats.report import Stats


class Runs:
    def __init__(self, plan: Stage, placement: Placement | None, epoch: int) -> None:
        self.plan, self.placement, self.epoch = plan, placement, epoch
        self.deterministic = True  # for stages to come, as `with_options` has set it
        self.loaded: Checkpoint | None = None
        self._listed = plan  # as it was when a state was loaded
        self._latest: Progress | None = None
        self._has_warned = False

    def consumer(self) -> Consumer:
        return Consumer(*self.placement.now()) if self.placement else Consumer()

    def _next(self) -> Progress:
        plan = self._listed if self.loaded else self.plan
        return Progress(plan, self.epoch, Layout.of(plan, self.consumer()), self.loaded)

    def latest(self) -> Progress:
        return self._latest or self._next()

    def stats(self) -> Stats:
        return Stats([self.latest().snapshot()])

    def start(self) -> Progress:
        if not (self.placement or self._has_warned):
            self._has_warned = warn_if_one_of_many()
        self._latest, self.loaded = self._next(), None
        return self._latest

    def set_epoch(self, epoch: int) -> None:
        if epoch == self.epoch:
            return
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
        if loaded.is_of_all_ranks and any(s.layout.consumer.workers > 1 for s in loaded.states):
            loaded.check(Fingerprint.of(listed, True))  # only a DataLoader knows its workers
        else:
            layout = Layout.of(listed, self.consumer())
            wait_for(Progress(listed, loaded.epoch, layout, loaded).outset)
        self.epoch, self.loaded, self._listed, self._latest = loaded.epoch, loaded, listed, None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": None}
