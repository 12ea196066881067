"""What a stage says about itself. The rest of the package asks this, and never a stage's class."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    """The defaults suit a stage that holds records and resumes through `Replay`."""

    # Its position is more than its input's and a count, so it runs once for each job.
    holds_records: bool = True
    # It gives one record for each that it gets, in the same order.
    is_one_to_one: bool = False
    # A `take` or `skip` below it still picks from the listed order, alike on every layout.
    keeps_order: bool = True
    # A `shuffle` below it may permute the shards above it.
    lets_shards_shuffle: bool = True
    # A batch above it may change its size between saving and resuming.
    allows_rebatching: bool = False
    # Its blocks stay in columns, so that they keep their types and features.
    keeps_columns: bool = False
    # It has a field `seed`, which ranks may set differently.
    has_seed: bool = False
    # Its records hold text from files, which the program has not written.
    gives_data: bool = False
    # Each of its records is a batch. Those of a batched map do not count: they are taken apart.
    gives_batches: bool = False
    # It may run streams whose stages are not known beforehand.
    makes_streams: bool = False
    # It is a buffer that gives its records in a random order.
    shuffles: bool = False
    # It makes several passes over its input.
    repeats: bool = False
    # Why its position cannot move to another layout of ranks and workers, if it cannot.
    cannot_move: str | None = None

    batch_size: int = 0  # of the groups that it makes, if it only cuts its input into them
    takes: int | None = None  # the most records that it gives
    skips: int | None = None
    workers: int = 0  # that run the stages above it
    queue_depth: int = 0

    @property
    def selects(self) -> bool:
        return self.takes is not None or self.skips is not None

    @property
    def is_per_record(self) -> bool:
        """Tell whether it treats each record by itself, and passes its position on unchanged."""
        return not (self.holds_records or self.batch_size or self.selects or self.workers)
