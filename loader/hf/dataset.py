"""As much of the map-style `Dataset` as a streaming program begins with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from loader.hf.features import Features
from loader.hf.formats import rows_of
from loader.hf.info import DatasetInfo
from loader.hf.iterable import IterableDataset
from loader.hf.refusals import refused

_NEAREST = "call to_iterable_dataset() first, or use loader.Dataset"


class Dataset:
    """Rows in memory, to be streamed. Get one from `from_dict` or `from_list`."""

    def __init__(self, streamed: Callable[[int], IterableDataset], num_rows: int) -> None:
        self._streamed, self.num_rows = streamed, num_rows

    @staticmethod
    def from_list(
        mapping: Sequence[Mapping[str, Any]],
        features: Features | None = None,
        info: DatasetInfo | None = None,
        split: str | None = None,
    ) -> Dataset:
        """Hold the rows in `mapping`, as the split named `split`.

        The `features`, or those of `info`, are inferred by default.
        """
        rows = list(mapping)
        return Dataset(partial(IterableDataset.from_list, rows, features, info, split), len(rows))

    @staticmethod
    def from_dict(
        mapping: Mapping[str, Any],
        features: Features | None = None,
        info: DatasetInfo | None = None,
        split: str | None = None,
    ) -> Dataset:
        """Hold the columns in `mapping`. Columns of unlike lengths are a ValueError.

        `features`, `info` and `split` are those of `from_list`.
        """
        return Dataset.from_list(rows_of(mapping), features, info, split)

    def to_iterable_dataset(self, num_shards: int = 1) -> IterableDataset:
        """Stream the rows in `num_shards` runs. More shards than rows are a ValueError."""
        return self._streamed(num_shards)

    def __len__(self) -> int:
        return self.num_rows

    __getitem__ = refused("indexing a Dataset", _NEAREST)
    from_generator = staticmethod(refused("Dataset.from_generator", "use IterableDataset's"))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"loader.hf does not support Dataset.{name}; {_NEAREST}")


class DatasetDict:
    """Making one is a NotImplementedError. Programs may still name it in `isinstance`."""

    __init__ = refused("DatasetDict", "use IterableDatasetDict")
