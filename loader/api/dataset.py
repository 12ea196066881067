"""The map-style `Dataset`. It holds an Arrow table, and does its work through streams."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from loader.api.stream import Stream
from loader.decoders.images import Image
from loader.plan import Stage
from loader.records import Indices
from loader.runtime.iterators import chunks_of
from loader.stages import columns
from loader.stages.parts.calling import Calling
from loader.util import arguments, seeds

if TYPE_CHECKING:  # pyarrow is slow to import.
    from loader.tables.rows import Rows
    from loader.tables.table import Table


class Dataset:
    """Rows that can be counted and indexed. Get one from `from_dict` or `load_dataset`.

    It supports `len` and `for`, and goes into a torch `DataLoader`. Its methods return a new
    `Dataset`, and leave this one as it is.
    """

    def __init__(self, rows: Rows, decode: Calling | None = None) -> None:
        self._rows, self._decode = rows, decode

    @classmethod
    def _of(cls, table: Table) -> Dataset:
        from loader.tables.rows import Rows

        return cls(Rows(table, None, {name: name for name in table.schema.names}))

    @classmethod
    def _stored(cls, plan: Stage) -> Dataset:
        from loader.tables.table import Table

        return cls._of(Table.temporary(chunk.block for chunk in chunks_of(plan)))

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> Dataset:
        """Build a `Dataset` in memory.

        Args:
            mapping: The columns by name, each a list or an array.

        Raises:
            TypeError: It is not a dict of lists or arrays, or a column mixes types.
            ValueError: The columns differ in length.
        """
        from loader.tables.cells import batch_of_columns
        from loader.tables.table import Table

        if not isinstance(mapping, Mapping) or any(
            isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__")
            for column in mapping.values()
        ):
            raise TypeError("from_dict takes a dict of lists or arrays")
        lengths = {name: len(column) for name, column in mapping.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns differ in length: {lengths}")
        # Arrow would share a flat array's memory, which its owner may change.
        own = {n: c.copy() if isinstance(c, np.ndarray) else list(c) for n, c in mapping.items()}
        batch = batch_of_columns(own, packs=True)
        return cls._of(Table(batch.schema, [batch]))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def num_rows(self) -> int:
        """The count of rows, which `len` gives too."""
        return len(self)

    @property
    def column_names(self) -> list[str]:
        """The names of the columns, in order."""
        return list(self._rows.names)

    def _indices(self, wanted: Any) -> Indices:
        if isinstance(wanted, slice):
            return np.arange(*wanted.indices(len(self)))
        indices = np.asarray(wanted if hasattr(wanted, "__array__") else list(wanted))
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError(f"indices must be a flat sequence of integers, not of {indices.dtype}")
        if (outside := indices[(indices < -len(self)) | (indices >= len(self))]).size:
            raise IndexError(f"there is no row {outside[0]} among {len(self)}")
        return indices.astype(np.int64) % max(1, len(self))

    def __getitems__(self, indices: Iterable[int] | slice) -> list[dict[str, Any]]:
        """Return several rows at once. A torch DataLoader uses this."""
        block = self._rows.block(self._indices(indices))
        if not self._decode:
            return block.rows()
        if self._decode.traits.has_seed:
            raise ValueError(
                "a Dataset has no epochs, so a row would get the same random crop or flip each "
                "time: read it through to_iterable_dataset()"
            )
        pairs = zip(block.rows(), block.features(), strict=True)
        return [self._decode.call.function((row, features, 0)) for row, features in pairs]

    def __getitem__(self, key: Any) -> Any:
        """Look up rows or a column, as in `rows[3]`, `rows[2:5]` or `rows["text"]`.

        Args:
            key: An index, a slice, a list of indices, or a column's name.

        Returns:
            A dict for one row, a dict of lists for several, and a list for a column.

        Raises:
            IndexError: There is no such row.
            KeyError: There is no such column.
            ValueError: `decode` was given a random crop or flip, which needs a stream's epochs.
        """
        if isinstance(key, str):
            return [row[key] for row in self.select_columns(key)]
        if not isinstance(key, slice | Iterable) or getattr(key, "ndim", None) == 0:
            return self.__getitems__([operator.index(key)])[0]
        rows = self.__getitems__(key)
        return {name: [row[name] for row in rows] for name in self.column_names}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        step = 1 if self._decode else self._rows.rows_at_once
        for start in range(0, len(self), step):
            yield from self.__getitems__(slice(start, start + step))

    def _with(self, **changes: Any) -> Dataset:
        return Dataset(replace(self._rows, **changes), self._decode)

    def select(self, indices: Iterable[int]) -> Dataset:
        """Keep these rows, in this order. No data is copied.

        Args:
            indices: The rows' numbers. A negative one counts from the end.

        Raises:
            IndexError: There is no such row.
            TypeError: The indices are not integers.
        """
        return self._with(indices=self._rows.stored(self._indices(indices)))

    def shuffle(self, seed: int = 0) -> Dataset:
        """Put all the rows in a random order. No data is copied.

        Args:
            seed: Decides the order.
        """
        seed = seeds.derive(arguments.integer("seed", seed, None), "dataset")
        return self.select(seeds.permutation(seed, len(self)))

    def flatten_indices(self) -> Dataset:
        """Write the rows anew in their present order, so that reading them in order is fast."""
        if self._rows.indices is None or not len(self):
            return self
        return Dataset(self._stored(self._rows)._rows, self._decode)

    def map(self, fn: Callable[..., Any], **options: Any) -> Dataset:
        """Replace each row by `fn(row)` now, and keep the results in a temporary file.

        Args:
            fn: A plain or async function.
            **options: Further options of `Stream.map`.
        """
        return self._stored(self.to_iterable_dataset().map(fn, **options)._plan)

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        """Keep the rows for which `fn(row)` is true, which is tested now. No data is copied.

        Args:
            fn: A plain or async function.
        """
        verdicts = self.to_iterable_dataset().map(fn).map(bool)
        kept = (verdict for chunk in chunks_of(verdicts._plan) for verdict in chunk.block.rows())
        return self.select(np.flatnonzero(np.fromiter(kept, bool)))

    def decode(self, image: Image | str | None = "rgb8", **options: Any) -> Dataset:
        """Decode rows as `Stream.decode` does, each time that they are read.

        Args:
            image: An `Image`, or just its mode. None leaves images as bytes.
            **options: Further options of `Stream.decode`.

        Raises:
            ValueError: `on_error` is `"skip"`. To skip rows, call `to_iterable_dataset` first.
        """
        decode = Stream(self._rows).decode(image, **options)._plan
        if not decode.traits.is_one_to_one:
            raise ValueError(
                'to skip rows, call to_iterable_dataset() before decode(on_error="skip")'
            )
        return Dataset(self._rows, cast(Calling, decode))

    def select_columns(self, column_names: str | Iterable[str]) -> Dataset:
        """Keep only these columns, in this order. No data is copied.

        Args:
            column_names: A name, or a list of names.

        Raises:
            KeyError: There is no such column.
        """
        names = arguments.field_names("select_columns", column_names)
        return self._with(names=columns.select(names, self._rows.names))

    def remove_columns(self, column_names: str | Iterable[str]) -> Dataset:
        """Drop these columns, where they exist. No data is copied.

        Args:
            column_names: A name, or a list of names.

        Raises:
            ValueError: No column would be left.
        """
        names = arguments.field_names("remove_columns", column_names)
        if set(names) >= set(self.column_names):
            raise ValueError("a Dataset must keep a column")
        return self._with(names=columns.remove(names, self._rows.names))

    def rename_column(self, original_column_name: str, new_column_name: str) -> Dataset:
        """Give a column another name. No data is copied.

        Args:
            original_column_name: The name that it has.
            new_column_name: The name that it gets.

        Raises:
            KeyError: There is no such column.
            ValueError: Another column has the new name.
        """
        names = columns.rename(original_column_name, new_column_name, self._rows.names)
        return self._with(names=names)

    def to_iterable_dataset(self, num_shards: int = 1) -> Stream:
        """Return a stream of the rows.

        Args:
            num_shards: How many shards the stream has. Each is a run of consecutive rows.

        Raises:
            ValueError: There would be more shards than rows.
        """
        if arguments.integer("num_shards", num_shards) > max(1, len(self)):
            raise ValueError(f"{len(self)} rows cannot make {num_shards} shards")
        rows = replace(self._rows, shards=num_shards)
        return Stream(replace(self._decode, upstream=rows) if self._decode else rows)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} rows: {', '.join(self.column_names)}>"
