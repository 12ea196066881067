"""The loader that `to_dataloader` returns."""

import warnings
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

from loader.errors import LoaderError, StateError
from loader.integrations.dataloader import exchange
from loader.integrations.dataloader.feed import Feed, LazyState, Preparer, batch_after
from loader.integrations.dataloader.listings import once_for_all
from loader.integrations.dataloader.state import JobState, RankState
from loader.integrations.dataloader.steps import Steps
from loader.integrations.peers import Peers
from loader.resume.state import require_determinism
from loader.runtime import frameworks
from loader.runtime.loop_thread import wait_for
from loader.runtime.runs import Runs
from loader.stats.report import Stats
from loader.util import arguments, seeds

_NOT_A_DATASET = (
    "iterate over it in place of a torch DataLoader; for transformers.Trainer, give the stream "
    "itself to a subclass of loader.integrations.transformers.TrainerMixin"
)


class Options(NamedTuple):
    steps: int | None
    uneven: str
    group: Any
    has_a_device: bool
    state_timeout: float


class Bookmark(NamedTuple):
    """Where this rank is. With neither `own` nor `loaded`, that is the start of the epoch."""

    epoch: int
    step: int = 0
    is_over: bool = False
    own: LazyState | None = None
    before_last: LazyState | None = None
    loaded: JobState | None = None  # until a `for` has begun from it
    has_moved: bool = False  # in this epoch, since it was set or loaded
    serial: int = 0  # grows with each step and each `for`, alike on all ranks that are in step


class DataLoader:
    """This rank's batches as torch tensors. Get one from `Stream.to_dataloader`.

    Each `for` over it is the next epoch. It has a `len` only if it was given `steps`. A `for`
    raises `LoaderError` if a rank that it keeps in step with fails.

    Attributes:
        dropped (int): How many of this rank's batches the latest `for` left over, because another
            rank ran out.
        padded (int): How many of this rank's batches in the latest `for` were padding.
        is_padding (bool): Whether the latest batch is padding, whose results you should leave out.
    """

    def __init__(self, runs: Runs, prepare: Preparer, options: Options) -> None:
        self._runs, self._prepare, self._options = runs, prepare, options
        self._place = Bookmark(runs.epoch)
        self._next_epoch: int | None = None  # where `set_epoch` or a loaded state has decided it
        self._serial = 0
        self._feed: Feed | None = None
        self._pass: object | None = None
        self._exchange: exchange.Exchange | None = None
        self._last_whole = JobState.at_start_of(runs.epoch)  # known without the other ranks
        self._is_read_ahead = self._has_listed = False
        self.dropped = self.padded = 0
        self.is_padding = False

    @property
    def epoch(self) -> int:
        """The epoch of the latest `for`. After `set_epoch` or a load, it is that of the next."""
        return self._now().epoch

    def set_epoch(self, n: int) -> None:
        """Choose the epoch of the next `for`. Without this, the epochs count up by themselves.

        Args:
            n: The epoch, from 0. A loaded state of that epoch is kept.
        """
        self._next_epoch = arguments.integer("n", n, 0)
        if self._place.loaded and n < self._place.epoch:
            warnings.warn(
                f"set_epoch({n}) drops the loaded state, which is from epoch {self._place.epoch}; "
                "start the loop at .epoch",
                stacklevel=2,
            )

    def _upcoming(self) -> Bookmark:
        """Return the place where the next `for` begins."""
        place, epoch = self._place, self._next_epoch
        epoch = place.epoch + place.has_moved if epoch is None else epoch
        if epoch == place.epoch and not place.has_moved:
            return place
        if not self._options.steps or epoch <= place.epoch:
            return Bookmark(epoch)
        ranks = place.loaded.ranks if place.loaded else []
        loaded = JobState([RankState(epoch, stream=r.stream) for r in ranks]) if ranks else None
        return Bookmark(epoch, own=place.own, loaded=loaded, serial=place.serial)

    def _ranks(self) -> tuple[int, int]:
        return self._runs.consumer()[:2]

    def _list_with_the_others(self) -> None:
        peers = Peers(self._options.group, is_alone=self._ranks()[1] == 1)
        if peers.size > 1 and not self._has_listed:
            self._has_listed = True
            wait_for(partial(self._runs.plan.list_ahead, partial(once_for_all, peers)))

    def _open(self, place: Bookmark) -> Feed:
        runs = self._runs
        self._list_with_the_others()
        if place.own:
            runs.load(place.own())
        elif not (place.loaded and any(rank.stream for rank in place.loaded.ranks)):
            runs.epoch, runs.loaded = place.epoch, None
        elif not runs.loaded:  # an earlier `for` has used up what `load_state_dict` gave it
            runs.load(place.loaded.of_rank(*self._ranks())[1])
        runs.note_a_run()
        return Feed(runs, self._prepare)

    def _close(self) -> None:
        if feed := self._feed:
            self._feed = None
            feed.close()

    def _move(self, place: Bookmark, *, has_moved: bool = True, **changes: Any) -> None:
        self._serial += 1
        self._place = place._replace(serial=self._serial, has_moved=has_moved, **changes)

    def _begin(self) -> Steps:
        options, place, is_alone = self._options, self._upcoming(), self._ranks()[1] == 1
        everyone = Peers(options.group, is_alone=is_alone)
        in_step = Peers(None, is_alone=True) if options.uneven == "ignore" else everyone
        if not (is_alone or options.uneven == "ignore" or options.steps):
            everyone.require_a_group(f'to_dataloader(uneven="{options.uneven}")')
        try:
            self._runs.notice_a_framework()
            if not (self._feed and options.steps and place.own):
                self._close()
                self._feed = self._open(place)
        except Exception:
            in_step.report_a_failure()
            raise
        if everyone.size > 1 and not self._exchange:
            kinds = [stage.label for stage in self._runs.plan.lineage() if stage.signature()]
            self._exchange = exchange.Exchange(everyone, seeds.digest(kinds))
        if not place.own:
            self._last_whole = self._state_at(place)
        self._move(place, own=place.own or self._feed.start, loaded=None, has_moved=False)
        self._next_epoch = None
        self.dropped = self.padded = 0
        before_last = place.before_last
        return Steps(
            feed=self._feed,
            prepare=self._prepare,
            peers=in_step,
            epoch=place.epoch,
            step=place.step,
            limit=options.steps,
            pads=options.uneven == "pad",
            has_a_device=options.has_a_device,
            earlier_batch=before_last and (lambda: batch_after(self._runs, before_last())),
        )

    def _batches(self) -> Generator[Any, None, None]:
        """Yield one epoch. It begins at `next`, as Lightning calls `iter` only to test it."""
        self._pass = this_pass = object()
        try:
            steps = self._begin()
            for batch, drawn in steps:
                own, before_last = self._place.own, self._place.before_last
                if drawn:
                    own, before_last = drawn.state, own if steps.pads else None
                self._move(self._place, step=steps.step, own=own, before_last=before_last)
                self.is_padding = not drawn
                self.padded += self.is_padding
                yield batch
                if self._pass is not this_pass:
                    raise LoaderError("a later for, or a loaded state, has replaced this iterator")
            self._move(self._place, is_over=True)
            if not self._options.steps and self._options.uneven != "ignore":
                self._last_whole = JobState.at_start_of(steps.epoch + 1)
            self.dropped, self.is_padding = steps.dropped, False
        except BaseException as error:
            if self._pass is this_pass and not isinstance(error, GeneratorExit):
                self._close()
            raise
        finally:
            if self._pass is this_pass:
                self._pass = None
                if not self._options.steps:
                    self._close()

    def __iter__(self) -> Iterator[Any]:
        self._is_read_ahead = frameworks.is_in_lightning()
        return Batches(self._batches())

    def __len__(self) -> int:
        if self._options.steps is None:
            raise TypeError(f"to_dataloader() has a len() only with steps=; {_NOT_A_DATASET}")
        return self._options.steps

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(f"to_dataloader() cannot be indexed; {_NOT_A_DATASET}")

    def __bool__(self) -> bool:
        return True

    def stats(self) -> Stats:
        """Return the counts and times of this rank's stream, with the batches drawn ahead."""
        return self._runs.stats()

    def _now(self) -> Bookmark:
        return self._place if self._pass or self._next_epoch is None else self._upcoming()

    def state_dict(self) -> dict[str, str]:
        """Return the place of all ranks, to save with a checkpoint.

        All ranks must call it at the same step. If the others do not within `state_timeout`, it
        warns and returns an older state, from which some batches come again.

        Returns:
            A small dict of strings, which is the same on every rank.

        Raises:
            StateError: The stream has `deterministic=False`.
        """
        require_determinism(self._runs.plan)
        state = self._state_at(self._now())
        if self._is_read_ahead:
            warnings.warn(frameworks.LIGHTNING_READS_AHEAD, stacklevel=2)
            state = state._replace(warning=frameworks.LIGHTNING_READS_AHEAD)
        return state.to_dict()

    def _state_at(self, place: Bookmark, *, is_emergency: bool = False) -> JobState:
        """Return the state at a place, or an older one, since a checkpoint must be written."""
        if not place.own:
            return place.loaded or JobState.at_start_of(place.epoch)
        try:
            self._last_whole = self._gathered(place, is_emergency or exchange.is_emergency())
        except LoaderError as error:
            older = self._last_whole.ranks[0]
            warning = (
                f"the state of step {place.step} of epoch {place.epoch} could not be taken: "
                f"{error}. This one is older, from step {older.step} of epoch {older.epoch}, so "
                "the batches since then come again"
            )
            warnings.warn(warning, stacklevel=3)
            return self._last_whole._replace(warning=warning)
        return self._last_whole

    def _gathered(self, place: Bookmark, is_emergency: bool) -> JobState:
        assert place.own
        before_last = place.before_last and place.before_last()
        own = RankState(place.epoch, place.step, place.is_over, place.own(), before_last)
        if not self._exchange:
            return JobState([own])
        seconds = self._options.state_timeout
        seconds = min(seconds, exchange.HURRIED_SECONDS) if is_emergency else seconds
        is_in_step = self._options.uneven != "ignore" or self._options.steps
        moment = f"{place.serial} {place.epoch} {place.is_over}" if is_in_step else None
        if not (ranks := self._exchange.gather(moment, own, seconds)):
            raise StateError(
                f"one rank asked for it alone, and waited {seconds:g} s for the others"
            )
        return JobState([RankState(*rank) for rank in ranks])

    def load_state_dict(self, state: Any) -> None:
        """Make the next `for` go on where a state was taken. Call it on every rank.

        Args:
            state: What `state_dict` returned, on these ranks or on another count of them.

        Raises:
            StateError: The state does not fit this pipeline, its files or this count of ranks.
        """
        loaded = JobState.from_dict(state)
        if loaded.warning == frameworks.LIGHTNING_READS_AHEAD:
            raise StateError(loaded.warning)
        own, saved = loaded.of_rank(*self._ranks())
        if saved:
            self._list_with_the_others()
            self._runs.load(saved)
        if loaded.warning:
            warnings.warn(loaded.warning, stacklevel=2)
        before_last = (lambda: earlier) if (earlier := own.before_last) else None
        whole = JobState(loaded.ranks)
        self._return_to(Bookmark(own.epoch, own.step, own.is_over, None, before_last, whole))

    def _return_to(self, place: Bookmark) -> None:
        self._close()
        self._place, self._pass = place, None
        self._next_epoch = place.epoch + 1 if place.is_over else None


class Batches:
    """An iterator that keeps raising its error, so that a short epoch cannot pass for a whole."""

    def __init__(self, batches: Generator[Any, None, None]) -> None:
        self._batches = batches
        self._error: Exception | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._error is None:
            try:
                return next(self._batches)
            except StopIteration:
                raise
            except Exception as error:
                self._error = error
        raise self._error

    def close(self) -> None:
        self._batches.close()
