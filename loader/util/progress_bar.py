"""A progress bar on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, records: int, shards_done: int | None = None) -> None: ...


@contextmanager
def progress_bar(
    title: str, shards: int | None = None, total: int | None = None
) -> Iterator[Advance]:
    """The bar follows the records if their `total` is known, and otherwise the shards."""
    from rich import progress
    from rich.console import Console

    out_of = "" if total is None else f" of {total:,}"
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[records]:,}" + f"{out_of} records"),
        progress.TimeElapsedColumn(),
    )
    count = 0

    def advance(records: int, shards_done: int | None = None) -> None:
        nonlocal count
        count += records
        bar.update(task, completed=shards_done if total is None else count, records=count)

    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=shards if total is None else total, records=0)
        yield advance
        bar.update(task, total=1, completed=1)
