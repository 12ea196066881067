"""`IterableDatasetDict`."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from loader.hf.iterable import IterableDataset
from loader.hf.refusals import refused


def _on_each(name: str) -> Callable[..., IterableDatasetDict]:
    def method(self: IterableDatasetDict, *args: Any, **kwargs: Any) -> IterableDatasetDict:
        each = {split: getattr(rows, name)(*args, **kwargs) for split, rows in self.items()}
        return IterableDatasetDict(each)

    method.__wrapped__ = getattr(IterableDataset, name)  # type: ignore[attr-defined]
    method.__doc__ = f"Call `IterableDataset.{name}` on each split, with these arguments."
    return method


class IterableDatasetDict(dict[str, IterableDataset]):
    """A data set for each split, by name. It takes the arguments of `dict`."""

    @property
    def column_names(self) -> dict[str, list[str] | None]:
        """These are each split's."""
        return {split: rows.column_names for split, rows in self.items()}

    @property
    def num_columns(self) -> dict[str, int | None]:
        """These are each split's."""
        return {split: rows.num_columns for split, rows in self.items()}

    def map(
        self,
        function: Callable[..., Any] | None = None,
        with_indices: bool = False,
        with_split: bool = False,
        input_columns: Any = None,
        batched: bool = False,
        batch_size: int | None = 1000,
        drop_last_batch: bool = False,
        remove_columns: Any = None,
        fn_kwargs: dict[str, Any] | None = None,
    ) -> IterableDatasetDict:
        """Call `IterableDataset.map` on each split, with these arguments.

        If `with_split`, `function` gets the split's name after its other positional arguments.
        """
        mapped = IterableDatasetDict()
        batching = batched, batch_size, drop_last_batch
        for split, rows in self.items():
            own = _told(function, split) if function and with_split else function
            mapped[split] = rows.map(
                own, with_indices, input_columns, *batching, remove_columns, fn_kwargs=fn_kwargs
            )
        return mapped

    cast = _on_each("cast")
    cast_column = _on_each("cast_column")
    filter = _on_each("filter")
    remove_columns = _on_each("remove_columns")
    rename_column = _on_each("rename_column")
    rename_columns = _on_each("rename_columns")
    select_columns = _on_each("select_columns")
    shuffle = _on_each("shuffle")
    with_format = _on_each("with_format")
    push_to_hub = refused("push_to_hub", "write each split with loader.write, and upload the files")

    def __repr__(self) -> str:
        splits = "\n".join(f"{split}: {rows!r}" for split, rows in self.items())
        return f"IterableDatasetDict({{\n{textwrap.indent(splits, '    ')}\n}})"


def _told(function: Callable[..., Any], split: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, split, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(function) else call
