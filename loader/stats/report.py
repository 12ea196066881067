"""What `stats()` returns: a row for each stage, and a sentence on the one that sets the pace."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from loader.stats.tally import Counts, Kind, Meter, Place

# With less waiting than this share of the time, nothing is gained by a faster supplier.
_FELT = 0.1
_ADVICE: dict[Kind, str] = {
    "network": "try cache=, more open shards with cycle_length=, or a copy nearer to you",
    "disk": "try more open shards with cycle_length=, or a faster disk",
    "parsing": "try parallel(n) after batch, or columns= to read less",
    "function": "try num_parallel_calls=AUTOTUNE if it waits or releases the GIL, else parallel(n)",
    "stage": "try parallel(n) after batch",
    "queue": "try fewer and larger elements, as batch gives",
}
_NAMES = {"network": "the network", "disk": "the disk", "parsing": "parsing"}


# The counts drawn from the streams of a mix, by number or by name.
Sources: TypeAlias = list[int] | dict[str, int]


def added_up(counts: Sequence[Any]) -> Sources:
    if isinstance(counts[0], dict):
        return {name: sum(each.get(name, 0) for each in counts) for name in counts[0]}
    return list(map(sum, zip(*counts, strict=True)))


class Snapshot(NamedTuple):
    """An iteration in one process, with its workers of `parallel`."""

    records: int
    sources: Sources | None
    own: Counts
    workers: list[Counts]
    worker_count: int  # at one time
    seconds: float
    waiting: float  # of those, for records


class StageStats(NamedTuple):
    """One row of the table that `Stats` prints.

    Attributes:
        name: The stage, with the name of your function if it has one.
        records: How many records or batches it has given. It is None for the fetching of shards.
        bytes: Their size. It is exact for the fetching of shards, and otherwise an estimate.
        busy: The seconds of its own work, added up over threads, calls and workers.
        waiting: The seconds in which it waited for its input.
        queue_fill: How full its queue was on average, from 0 to 1, or None if it has no queue.
        parallel_calls: Its latest count of calls at once, or None if it makes no parallel calls.
    """

    name: str
    records: int | None
    bytes: int
    busy: float
    waiting: float
    queue_fill: float | None
    parallel_calls: int | None

    def cells(self) -> list[str]:
        return [
            self.name,
            "" if self.records is None else f"{self.records:,}",
            f"{self.bytes / 1e6:,.1f}",
            f"{self.busy:.2f}",
            f"{self.waiting:.2f}",
            "" if self.queue_fill is None else f"{self.queue_fill:.0%}",
        ]


class Stats(dict[str, Any]):
    """The counts and times of an iteration. Print it for a table that names the bottleneck.

    It is a dict of counts. `"records"` were handed out, and `"skipped"` were dropped by `on_error`.
    Where they apply, `"skipped_by_cause"` tells why, and `"sources"` has the count drawn from each
    stream of a mix. What varies from run to run is in attributes.

    Attributes:
        stages (list[StageStats]): A row for each stage.
        retries (int): How many requests were made again.
        seconds (float): The time since the first record was asked for.
        waiting (float): How much of that time your loop has waited for data.
        bottleneck (str | None): `"network"`, `"disk"`, `"parsing"`, `"consumer"` or a stage's name.
            It is None before anything has been read.
        advice (str): A sentence that names the bottleneck, and says what to try.
    """

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        counts = [counts for each in snapshots for counts in (each.own, *each.workers)]
        super().__init__(
            records=sum(each.records for each in snapshots),
            skipped=sum(each.skipped for each in counts),
        )
        if causes := sum((Counter(each.causes) for each in counts), Counter[str]()):
            self["skipped_by_cause"] = dict(causes.most_common())
        if drawn := [each.sources for each in snapshots if each.sources]:
            self["sources"] = added_up(drawn)
        self.retries = sum(each.retries for each in counts)
        self.seconds = sum(each.seconds for each in snapshots) / len(snapshots)
        self.waiting = sum(each.waiting for each in snapshots) / len(snapshots)
        stages = _stages(snapshots)
        self.stages = [stage.row() for stage in stages]
        self.bottleneck, self.advice = _verdict(stages, self.seconds, self.waiting)

    def as_dict(self) -> dict[str, Any]:
        """Return the counts and the attributes in one dict, which can be written as JSON."""
        return {**self, **vars(self), "stages": [stage._asdict() for stage in self.stages]}

    def __repr__(self) -> str:
        counts = [(name, self[name]) for name in ("records", "skipped")]
        counts += [(f"  {cause}", n) for cause, n in self.get("skipped_by_cause", {}).items()]
        sources = self.get("sources", ())
        named = sources.items() if isinstance(sources, dict) else enumerate(sources)
        counts += [(f"source {name}", count) for name, count in named]
        rows = [[name, f"{count:,}"] for name, count in (*counts, ("retries", self.retries))]
        rows += [[""], ["stage", "records", "MB", "busy s", "waiting s", "queue"]]
        rows += [*(stage.cells() for stage in self.stages), [""]]
        width = max(len(row[0]) for row in rows)
        lines = (name.ljust(width) + "".join(c.rjust(12) for c in cells) for name, *cells in rows)
        return "\n".join([*map(str.rstrip, lines), self.advice])


class _Row(NamedTuple):
    meters: list[Meter]  # one from each worker
    processes: int

    def total(self, figure: str) -> Any:
        return sum(getattr(meter, figure) for meter in self.meters)

    @property
    def kind(self) -> Kind:
        return self.meters[0].kind

    @property
    def is_fetch(self) -> bool:
        return self.kind in ("network", "disk")

    @property
    def load(self) -> float:
        """Return the seconds that it would need by itself."""
        return float(self.total("work") + self.total("load")) / self.processes

    @property
    def starved(self) -> float:
        return max(0.0, float(self.total("asked")) - self.load * self.processes)

    def row(self) -> StageStats:
        samples, away = self.total("fill_samples"), self.total("away")
        return StageStats(
            name=self.meters[0].name,
            records=None if self.is_fetch else self.total("records"),
            bytes=self.total("bytes"),
            busy=self.total("work") + (0 if self.is_fetch else away),
            waiting=away if self.is_fetch else self.starved,
            queue_fill=self.total("fill") / samples if samples else None,
            parallel_calls=self.meters[-1].width or None,
        )


def _stages(snapshots: Sequence[Snapshot]) -> list[_Row]:
    meters: dict[tuple[Place, str], list[Meter]] = defaultdict(list)
    processes = {}
    for each in snapshots:
        for counts in (each.own, *each.workers):
            for key, meter in list(counts.meters.items()):  # the loop's thread may be adding one
                meters[key].append(meter)
                processes[key] = len(snapshots) * (1 if counts is each.own else each.worker_count)
    return [_Row(meters[key], processes[key]) for key in sorted(meters)]


def _verdict(stages: list[_Row], seconds: float, waited: float) -> tuple[str | None, str]:
    # A fetch runs ahead all the time, which matters only if its parser is left short.
    suspects = [
        stage
        for stage, later in zip(stages, [*stages[1:], *stages[-1:]], strict=True)
        if not stage.is_fetch or later.starved / later.processes > _FELT * seconds
    ]
    if not (suspects and seconds):
        return None, "Nothing has been read yet."
    slowest = max(suspects, key=lambda stage: stage.load)
    if waited < _FELT * seconds or max(slowest.load, waited) < seconds - waited:
        advice = "a faster loader would gain little"
        if waited >= _FELT * seconds:
            advice = "try prefetch(n) or parallel(n) to hide that"
        share = f"which waits for data {waited / seconds:.0%} of the time"
        return "consumer", f"The bottleneck is the consumer, {share}: {advice}."
    meter, share = slowest.meters[-1], f"{min(1, slowest.load / seconds):.0%} of the time"
    advice = _ADVICE[meter.kind]
    if meter.width:
        share += f" with {meter.width} calls at once"
        advice = f"try more {meter.width_option} if it waits, else parallel(n) or more cores"
    name = meter.kind if meter.kind in _NAMES else meter.name
    return name, f"The bottleneck is {_NAMES.get(name, name)}, busy {share}: {advice}."
