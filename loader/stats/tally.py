"""One iteration's counters, and the clock that tells which stage the event loop is running."""

import re
import types
import warnings
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import Struct

from loader.errors import FormatError, LoaderError
from loader.records import Block
from loader.stats import sizes

T = TypeVar("T")

# Those of the last kind wait for tasks, whose work is counted where it is done.
Kind: TypeAlias = Literal["network", "disk", "parsing", "function", "stage", "queue"]
Place: TypeAlias = tuple[float, ...]  # sorts the stages in the order in which records pass them
_ADDED_UP = ("records", "bytes", "work", "away", "load", "asked", "fill", "fill_samples")
_MOST_CAUSES = 100
# Our own messages begin with a fixed phrase, and the details follow.
_CAUSE = re.compile(r"HTTP \d+|[^:;,(]*")
_SIZED_ONE_IN = 17  # blocks; a prime, so that it does not fall in step with a cycle of shards


@dataclass(slots=True)
class Meter:
    """It is written to at every step, which is faster with plain slots than in a Struct."""

    name: str
    kind: Kind
    records: int = 0
    bytes: int = 0
    work: float = 0  # seconds on the loop
    away: float = 0  # seconds in threads and awaited calls, added up
    load: float = 0  # the same, divided by how many could run at once
    asked: float = 0  # seconds that the next stage has waited for this one
    fill: float = 0
    fill_samples: int = 0
    blocks: int = 0
    bytes_each: float = 0
    width: int = 0  # a map's parallel calls, lately
    width_option: str = "num_parallel_calls"
    waits: int = 0  # under way, since
    since: float = 0

    def count(self, block: Block) -> None:
        length, self.blocks = len(block), self.blocks + 1
        if self.blocks < _SIZED_ONE_IN or not self.blocks % _SIZED_ONE_IN:
            self.bytes_each = sizes.of_block(block) / length
        self.records += length
        self.bytes += round(length * self.bytes_each)

    def count_late(self, make: Callable[[T], Any], source: T) -> Any:
        """Make a record that the stage has put off, and count that as its work."""
        began = perf_counter()
        record = make(source)
        seconds = perf_counter() - began
        self.work, self.asked = self.work + seconds, self.asked + seconds
        self.bytes += sizes.of_value(record)
        return record

    def add_away(self, seconds: float, width: int = 1) -> None:
        self.away += seconds
        self.load += seconds / width

    def saw_fill(self, fill: float) -> None:
        self.fill += min(fill, 1)
        self.fill_samples += 1

    def count_waits(self, change: int, now: float) -> None:
        """Waits that overlap count once."""
        if self.waits:
            self.add_away(now - self.since)
        self.waits, self.since = self.waits + change, now


class Counts(Struct):
    """The part of a tally that a worker sends to its parent."""

    skipped: int = 0
    causes: dict[str, int] = {}  # of the records that a stage was told to skip
    retries: int = 0
    has_read_data: bool = False
    commands: set[str] = set()  # the beginnings of `pipe:` commands in the data
    meters: dict[tuple[Place, str], Meter] = {}

    def plus(self, later: "Counts") -> "Counts":
        meters = self.meters | later.meters
        for key in self.meters.keys() & later.meters.keys():
            both = self.meters[key], later.meters[key]
            sums: dict[str, Any] = {n: sum(getattr(each, n) for each in both) for n in _ADDED_UP}
            meters[key] = replace(later.meters[key], **sums)
        return Counts(
            self.skipped + later.skipped,
            dict(Counter(self.causes) + Counter(later.causes)),
            self.retries + later.retries,
            self.has_read_data or later.has_read_data,
            self.commands | later.commands,
            meters,
        )


class Tally:
    def __init__(self) -> None:
        self.counts = Counts()
        # The latest from each running worker, and under None the sum of those that have ended.
        self.workers: dict[object, Counts] = {}
        self._warned_of: set[object] = set()
        self._running: Meter | None = None
        self._switched = self._idled = 0.0
        self._is_claimed = False

    @contextmanager
    def worker(self) -> Iterator[object]:
        """Give a key of `workers` that lasts for as long as one worker runs."""
        try:
            yield (key := object())
        finally:
            running = dict(self.workers)  # another thread may be reading the old one
            running[None] = running.get(None, Counts()).plus(running.pop(key, Counts()))
            self.workers = running

    def is_first(self, subject: object) -> bool:
        """Tell whether `subject` is new, so that an iteration warns of it only once."""
        is_new = subject not in self._warned_of
        self._warned_of.add(subject)
        return is_new

    def has_read_data(self) -> bool:
        return any(counts.has_read_data for counts in (self.counts, *self.workers.values()))

    def commands(self) -> set[str]:
        return self.counts.commands.union(*(counts.commands for counts in self.workers.values()))

    def skip(self, damage: FormatError, count: int = 1, what: str = "a damaged record") -> None:
        self.counts.skipped += count
        if self.is_first(("damage", damage.shard)):
            message = f"skipping {what}, and any more in that shard without a warning: {damage}"
            warnings.warn(message, stacklevel=1)

    def skip_failure(self, error: Exception, stage: str, origin: str) -> None:
        """Only our own errors are quoted, since the text of another may hold a secret."""
        cause = shown = type(error).__name__
        if isinstance(error, LoaderError):
            cause, shown = next(_CAUSE.finditer(error.cause))[0].strip(), error.cause
        causes = self.counts.causes
        if cause not in causes and len(causes) >= _MOST_CAUSES:
            cause = "other"
        self.counts.skipped += 1
        self.counts.causes = {**causes, cause: causes.get(cause, 0) + 1}  # A thread may be reading.
        if self.is_first((stage, cause)):
            message = f"{stage} skips the record from {origin}, and more like it without a warning"
            warnings.warn(f"{message}: {shown}", stacklevel=1)

    def meter(self, place: Place, name: str, kind: Kind) -> Meter:
        return self.counts.meters.setdefault((place, name), Meter(name, kind))

    def idle_clock(self) -> float:
        """It stands still while any stage runs."""
        return self._idled + (0 if self._running else perf_counter() - self._switched)

    def charged(
        self, meter: Meter, items: AsyncGenerator[T, None], note: Callable[[T], None] | None = None
    ) -> AsyncGenerator[T, None]:
        """With `note`, these are the stage's own output, and the wait for them counts too."""
        return _Charged(self, meter, items, note)


class _Charged(AsyncGenerator[T, None]):
    """It charges a meter for all the time in `items` that no inner one takes."""

    def __init__(
        self,
        tally: Tally,
        meter: Meter,
        items: AsyncGenerator[T, None],
        note: Callable[[T], None] | None,
    ) -> None:
        self._tally, self._meter, self._items, self._note = tally, meter, items, note
        self._counts_waits = meter.kind not in ("parsing", "queue")

    @types.coroutine
    def asend(self, value: None = None) -> Generator[Any, Any, T]:
        """Drive the next item's steps. This runs so often that it calls no helper."""
        tally, meter, steps = self._tally, self._meter, self._items.asend(None)
        failure: BaseException | None = None
        began = now = perf_counter()
        while True:
            if (outer := tally._running) is not None:
                outer.work += now - tally._switched
            else:
                tally._idled += now - tally._switched
            tally._running, tally._switched, tally._is_claimed = meter, now, False
            try:
                future = steps.send(None) if failure is None else steps.throw(failure)
            except StopIteration as stop:
                item: T = stop.value
                break
            finally:
                failure, now = None, perf_counter()
                meter.work += now - tally._switched
                tally._running, tally._switched = outer, now
                if self._note:
                    meter.asked, began = meter.asked + now - began, now
            # With no future, it only lets other tasks have a turn.
            is_waiting = self._counts_waits and future is not None and not tally._is_claimed
            tally._is_claimed = True
            if is_waiting:
                meter.count_waits(1, tally._idled)
            try:
                yield future
            except BaseException as error:
                failure = error
            if is_waiting:
                meter.count_waits(-1, tally.idle_clock())
            now = perf_counter()
        if self._note:
            self._note(item)
        return item

    __anext__ = asend

    def athrow(self, *error: Any) -> Any:
        return self._items.athrow(*error)

    def aclose(self) -> Any:
        return self._items.aclose()
