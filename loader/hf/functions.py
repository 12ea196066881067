"""Calling the function of a `map` or a `filter` as `datasets` does."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from loader.api.stream import Stream
from loader.hf.formats import Format, Row, rows_of
from loader.hf.stages import Enumerate
from loader.util import arguments

_ASYNC_CALLS = 1000  # As many run at once in `datasets`.


def names_in(columns: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if columns is None:
        return None
    return (columns,) if isinstance(columns, str) else tuple(columns)


def size_of(batch_size: int | None) -> int:
    """None, or a size below 1, makes one batch of everything."""
    size = 0 if batch_size is None else arguments.integer("batch_size", batch_size, None)
    return size if size > 0 else sys.maxsize


@dataclass(frozen=True)
class Function:
    function: Callable[..., Any]
    format: Format
    with_indices: bool
    input_columns: tuple[str, ...] | None
    batch_size: int | None  # None has it called on single rows.
    kwargs: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        arguments.function("function", self.function)

    @property
    def is_per_record(self) -> bool:
        return not (self.batch_size or self.with_indices)

    def _prepared(self, item: Any) -> tuple[Any, Any, list[Any]]:
        """Return an item's row or rows, the same in the format, and the function's arguments."""
        indices = []
        if self.with_indices and self.batch_size:
            indices, item = [[index for index, _ in item]], [row for _, row in item]
        elif self.with_indices:
            *indices, item = item
        given = self.format.batch(item) if self.batch_size else self.format.row(item)
        if self.input_columns is not None:
            return item, given, [*(given[name] for name in self.input_columns), *indices]
        return item, given, [given if self.format.is_table else dict(given), *indices]

    def _results(self, stream: Stream, finish: Callable[..., Any], drop_last: bool) -> Stream:
        """Give `finish(rows, given, arguments, result)` for each call."""
        kwargs = self.kwargs or {}

        def call(item: Any) -> Any:
            rows, given, inputs = self._prepared(item)
            return finish(rows, given, inputs, self.function(*inputs, **kwargs))

        async def call_async(item: Any) -> Any:
            rows, given, inputs = self._prepared(item)
            return finish(rows, given, inputs, await self.function(*inputs, **kwargs))

        call.__name__ = call_async.__name__ = getattr(self.function, "__name__", "function")
        if self.with_indices:
            stream = stream._with(Enumerate(stream._plan))
        if self.batch_size:
            stream = stream.batch(self.batch_size, drop_last=drop_last, collate=list)
        if inspect.iscoroutinefunction(self.function):
            return stream.map(call_async, num_parallel_calls=_ASYNC_CALLS)
        return stream.map(call)

    def mapped(self, stream: Stream, removed: Sequence[str], drop_last: bool) -> Stream:
        results = self._results(stream, partial(self._merged, frozenset(removed)), drop_last)
        return results.flat_map(rows_of) if self.batch_size or self.format.is_table else results

    def _merged(
        self, removed: frozenset[str], rows: Any, given: Any, inputs: list[Any], result: Any
    ) -> Row:
        new = {} if result is None else self.format.columns(result)
        if self.format.is_table:  # The table that comes back stands for the whole batch.
            merged = dict(self.format.columns(given) if result is None else new)
        elif removed and not (inputs and result is inputs[0]):
            return {name: given[name] for name in given if name not in removed} | dict(new)
        else:
            merged = {**given, **new}
        for name in removed:
            merged.pop(name, None)
        return merged

    def filtered(self, stream: Stream) -> Stream:
        results = self._results(stream, self._kept, False)
        return results.flat_map(iter) if self.batch_size else results.filter(_is_kept)

    def _kept(self, rows: Any, given: Any, inputs: list[Any], verdicts: Any) -> Any:
        if self.format.is_table:
            verdicts = _plain(verdicts)
            verdicts = (
                verdicts[0] if isinstance(verdicts, list) and not self.batch_size else verdicts
            )
        if not self.batch_size:
            return rows if verdicts else None
        if len(verdicts) != len(rows):
            raise ValueError(f"the function gave {len(verdicts)} verdicts for {len(rows)} rows")
        return [row for row, verdict in zip(rows, verdicts, strict=True) if verdict]


def _plain(value: Any) -> Any:
    method = next((name for name in ("to_pylist", "as_py", "tolist") if hasattr(value, name)), None)
    return getattr(value, method)() if method else value


def _is_kept(row: Row | None) -> bool:
    return row is not None
