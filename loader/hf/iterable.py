"""`IterableDataset`: the methods that make one data set from another."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from loader.api.stream import Stream
from loader.hf import in_memory, loading
from loader.hf.casting import with_decoding
from loader.hf.features import Features, List
from loader.hf.formats import Format, Row, columns_of, format_named, rows_of
from loader.hf.functions import Function, names_in, size_of
from loader.hf.info import DatasetInfo
from loader.hf.iterating import Iterated
from loader.hf.recipes import Cut, Share, Shuffled, repeated, resharded
from loader.hf.refusals import check_unset, refused
from loader.hf.stages import Neighbours
from loader.stages import columns
from loader.util import arguments, seeds

_WRITE = "call loader.write(dataset.stream, path)"
_ON_THE_CARD = (
    *("builder_name", "citation", "config_name", "dataset_size", "description", "homepage"),
    *("download_checksums", "download_size", "license", "size_in_bytes", "supervised_keys"),
    *("splits", "version"),
)
Columns = str | Sequence[str]


class IterableDataset(Iterated):
    """Rows that are read as they are iterated, with the methods of the class in `datasets`.

    Get one from `load_dataset` or a `from_` method. Each method returns a new data set, which is
    at epoch 0. It can go into a torch DataLoader, whose workers divide its shards.
    """

    def _with(self, **changes: Any) -> IterableDataset:
        return IterableDataset(replace(self._pipeline, **changes))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Mapping[str, Any]]],
        features: Features | None = None,
        gen_kwargs: Mapping[str, Any] | None = None,
        split: str = "train",
    ) -> IterableDataset:
        """Stream the dicts that `generator(**gen_kwargs)` yields, as the split named `split`.

        They are cast to `features`, if any. Lists in `gen_kwargs` are shards, and lists of unlike
        lengths are a ValueError.
        """
        pipeline = in_memory.of_generator(generator, gen_kwargs or {}, features)
        return IterableDataset(pipeline.named(split))

    @staticmethod
    def from_list(
        mapping: Sequence[Mapping[str, Any]],
        features: Features | None = None,
        info: DatasetInfo | None = None,
        split: str | None = None,
        num_shards: int = 1,
    ) -> IterableDataset:
        """Stream the rows in `mapping` in `num_shards` runs, as the split named `split`.

        The `features`, or those of `info`, are inferred by default. More shards than rows are a
        ValueError.
        """
        features = info.features if info and features is None else features
        pipeline = in_memory.of_rows(list(mapping), features, num_shards)
        return IterableDataset(pipeline.named(split))

    @staticmethod
    def from_dict(
        mapping: Mapping[str, Any],
        features: Features | None = None,
        info: DatasetInfo | None = None,
        split: str | None = None,
        num_shards: int = 1,
    ) -> IterableDataset:
        """Stream the columns in `mapping`. Columns of unlike lengths are a ValueError.

        `features`, `info`, `split` and `num_shards` are those of `from_list`.
        """
        return IterableDataset.from_list(rows_of(mapping), features, info, split, num_shards)

    @staticmethod
    def _from_files(
        builder: str,
        path_or_paths: Any,
        split: str | None = None,
        features: Features | None = None,
        keep_in_memory: bool = False,
        **options: Any,
    ) -> IterableDataset:
        """Stream `path_or_paths` as the split named `split`, which is "train" by default.

        `features` and further options are those of `load_dataset`. `keep_in_memory=True` is a
        NotImplementedError.
        """
        check_unset("pass cache= to keep remote files on disk", keep_in_memory=keep_in_memory)
        name = str(split or "train")
        files = path_or_paths if isinstance(path_or_paths, Mapping) else {name: path_or_paths}
        found = loading.pipelines(builder, name, features, {"data_files": files, **options})
        return IterableDataset(found[name])

    from_csv = staticmethod(partial(_from_files, "csv"))
    from_json = staticmethod(partial(_from_files, "json"))
    from_parquet = staticmethod(partial(_from_files, "parquet"))
    from_text = staticmethod(partial(_from_files, "text"))

    @staticmethod
    def from_file(filename: str | os.PathLike[str]) -> IterableDataset:
        """Stream the Arrow file `filename`."""
        return IterableDataset._from_files("arrow", filename)

    from_pandas = staticmethod(refused("from_pandas", 'pass df.to_dict("list") to from_dict'))
    from_polars = staticmethod(refused("from_polars", "pass df.to_dicts() to from_list"))
    from_spark = staticmethod(refused("from_spark", "write Parquet, and call from_parquet"))

    @property
    def features(self) -> Features | None:
        """These describe the columns. They are None if unknown, as after most calls of `map`."""
        return self._pipeline.features

    @property
    def column_names(self) -> list[str] | None:
        """These are None if the features are unknown."""
        return None if self.features is None else list(self.features)

    @property
    def num_columns(self) -> int | None:
        """This is None if the features are unknown."""
        return None if self.features is None else len(self.features)

    @property
    def num_shards(self) -> int:
        """Count this node's shards, which is the most workers that can have work."""
        return self._pipeline.on_this_node().num_shards

    n_shards = num_shards

    @property
    def split(self) -> str | None:
        """This is the name of the split."""
        return self._pipeline.split

    @property
    def info(self) -> DatasetInfo:
        """This holds the features, and the sizes of the splits if a Hub card gives them."""
        return DatasetInfo(features=self.features, splits=self._pipeline.splits)

    def with_format(self, type: str | None = None) -> IterableDataset:
        """Give rows as `type`: "torch", "numpy", "arrow", "pandas", or by default Python's values.

        "tensorflow", "jax" and "polars" are a NotImplementedError, and others a ValueError.
        """
        return self._with(format=format_named(type))

    def map(
        self,
        function: Callable[..., Any] | None = None,
        with_indices: bool = False,
        input_columns: Columns | None = None,
        batched: bool = False,
        batch_size: int | None = 1000,
        drop_last_batch: bool = False,
        remove_columns: Columns | None = None,
        features: Features | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
    ) -> IterableDataset:
        """Update each row with the dict that `function`, plain or async, returns for it.

        It gets the row, or the values of `input_columns`; then the index, if `with_indices`; and
        `fn_kwargs`. If `batched`, it gets and returns lists, for `batch_size` rows (None is all),
        and `drop_last_batch` drops a short batch. Returned lists of unlike lengths are a
        ValueError. `remove_columns` are left out of the old row. `features` declares the result's.
        """
        size, formatter = size_of(batch_size) if batched else None, self._pipeline.formatter()
        function = _unchanged if function is None else function
        call = Function(function, formatter, with_indices, names_in(input_columns), size, fn_kwargs)
        removed = names_in(remove_columns) or ()
        apply = partial(call.mapped, removed=removed, drop_last=drop_last_batch)
        mapped = self._pipeline.cast().then(apply, is_per_record=call.is_per_record)
        return IterableDataset(replace(mapped.describing(features), in_arrow=call.format.is_table))

    def filter(
        self,
        function: Callable[..., Any] | None = None,
        with_indices: bool = False,
        input_columns: Columns | None = None,
        batched: bool = False,
        batch_size: int | None = 1000,
        fn_kwargs: Mapping[str, Any] | None = None,
    ) -> IterableDataset:
        """Keep the rows for which `function`, plain or async, is true. By default, all stay.

        `with_indices`, `input_columns`, `batch_size` and `fn_kwargs` are those of `map`. If
        `batched`, it returns a verdict for each row, and any other count is a ValueError.
        """
        if function is None:
            return self._with()
        size, formatter = size_of(batch_size) if batched else None, self._pipeline.formatter()
        call = Function(function, formatter, with_indices, names_in(input_columns), size, fn_kwargs)
        kept = self._pipeline.cast().then(call.filtered, is_per_record=call.is_per_record)
        return IterableDataset(kept.in_python())

    def shuffle(
        self,
        seed: int | None = None,
        generator: np.random.Generator | None = None,
        buffer_size: int = 1000,
        max_buffer_input_shards: int = 10,
    ) -> IterableDataset:
        """Permute the shards, and mix the rows of `max_buffer_input_shards` in `buffer_size` slots.

        The order follows from `seed`, which is 0 by default, or from a NumPy `generator`, and from
        the epoch. After a `take` or a `skip`, the shards keep their order.
        """
        size = arguments.integer("buffer_size", buffer_size)
        shards = arguments.integer("max_buffer_input_shards", max_buffer_input_shards)
        if generator is not None:
            seed = int(copy.deepcopy(generator.bit_generator).random_raw())
        seed, recipe = arguments.integer("seed", seed or 0, 0), self._pipeline.recipe
        recipe, shards = (recipe, 1) if recipe.has_fixed_order else (recipe.permuted(seed), shards)
        # An epoch is added to the seed below, which must not make it the next seed's order.
        return self._with(recipe=Shuffled(recipe, size, seeds.derive(seed), shards))

    def shard(self, num_shards: int, index: int, contiguous: bool = True) -> IterableDataset:
        """Keep part `index` of `num_shards`: a run of the shards if `contiguous`, or every so many.

        An index outside the parts is a ValueError.
        """
        if arguments.integer("index", index, 0) >= arguments.integer("num_shards", num_shards):
            raise ValueError(f"index must be below num_shards ({num_shards}), not {index}")
        share = Share(int(num_shards), int(index), bool(contiguous))
        return self._with(recipe=self._pipeline.recipe.shard(share))

    def reshard(self) -> IterableDataset:
        """Make a shard of each Parquet row group, and of each file in a folder of media."""
        return self._with(recipe=self._pipeline.recipe.rebuilt(resharded))

    def _cut(self, method: Callable[[Stream, int], Stream], n: int) -> IterableDataset:
        recipe, is_divided = self._pipeline.recipe, not self._pipeline.node
        return self._with(recipe=Cut(recipe, method, arguments.integer("n", n, 0), is_divided))

    def take(self, n: int) -> IterableDataset:
        """Keep the first `n` rows. Workers and later splits divide `n` among themselves."""
        return self._cut(Stream.take, n)

    def skip(self, n: int) -> IterableDataset:
        """Leave out the first `n` rows. Workers and later splits divide `n` among themselves."""
        return self._cut(Stream.skip, n)

    def repeat(self, num_times: int | None) -> IterableDataset:
        """Give the same rows in the same order `num_times` times, or for ever if that is None."""
        times = (
            None if num_times is None else max(0, arguments.integer("num_times", num_times, None))
        )
        apply = partial(repeated, times=times)
        return IterableDataset(self._pipeline.then(apply, is_per_record=False))

    def batch(
        self,
        batch_size: int | None = None,
        by_column: Columns | None = None,
        drop_last_batch: bool = False,
    ) -> IterableDataset:
        """Make a row of lists from each `batch_size` rows. `drop_last_batch` drops a short one.

        With `by_column`, a batch is a whole run of rows that agree in those columns, whatever the
        size, and `drop_last_batch` is a NotImplementedError. Giving neither is a ValueError.
        """
        if keys := names_in(by_column):
            check_unset("with by_column, filter the batches", drop_last_batch=drop_last_batch)
        elif batch_size is None:
            raise ValueError("batch needs batch_size or by_column")
        size = size_of(batch_size)

        def batches(stream: Stream) -> Stream:
            if keys:
                return stream._with(Neighbours(stream._plan, keys)).map(columns_of)
            return stream.batch(size, drop_last=drop_last_batch, collate=columns_of)

        pipeline = self._pipeline.cast().then(batches, is_per_record=False)
        features, stored = (
            Features({name: List(feature) for name, feature in each.items()}) if each else None
            for each in (pipeline.features, pipeline.stored)
        )
        in_arrow = pipeline.format is not Format
        return IterableDataset(
            replace(pipeline, features=features, stored=stored, in_arrow=in_arrow)
        )

    def add_column(self, name: str, column: Any) -> IterableDataset:
        """Add the values in `column` under `name`. A name that a row has is a ValueError."""

        def add_column(row: Row, index: int) -> Row:
            if name in row:
                raise ValueError(f"there is a column {name!r} already")
            return {name: column[index]}

        added = self.with_format().map(add_column, with_indices=True)
        return added._with(format=self._pipeline.format)

    def rename_column(self, original_column_name: str, new_column_name: str) -> IterableDataset:
        """Rename `original_column_name` to `new_column_name`, as `rename_columns` does."""
        return self.rename_columns({original_column_name: new_column_name})

    def rename_columns(self, column_mapping: Mapping[str, str]) -> IterableDataset:
        """Rename the keys of `column_mapping` to its values.

        An old name that is missing, or a new one that is taken, is a ValueError.
        """
        names, keeps_places = dict(column_mapping), self.features is not None

        def rename_columns(row: Row) -> Row:
            if names.keys() - row.keys() or not row.keys().isdisjoint(names.values()):
                raise ValueError(f"cannot rename {names} among the columns {list(row)}")
            order = row if keeps_places else [*(name for name in row if name not in names), *names]
            return {names.get(name, name): row[name] for name in order}

        renamed = self._pipeline.arranged(lambda stream: stream.map(rename_columns), rename_columns)
        return IterableDataset(renamed.in_python())

    def remove_columns(self, column_names: Columns) -> IterableDataset:
        """Leave out the columns `column_names`, where they exist."""
        if not (names := names_in(column_names)):
            return self._with()
        rest = self._pipeline.arranged(
            lambda s: s.remove_columns(names), partial(columns.remove, names)
        )
        return IterableDataset(rest.in_python())

    def select_columns(self, column_names: Columns) -> IterableDataset:
        """Keep only the columns `column_names`. One that the features lack is a ValueError."""
        names = arguments.field_names("select_columns", column_names)
        if self.features is not None and (missing := set(names) - self.features.keys()):
            raise ValueError(f"there is no column {min(missing)!r} among {self.column_names}")
        select = partial(columns.select, names)
        return IterableDataset(self._pipeline.arranged(lambda s: s.select_columns(names), select))

    def cast(self, features: Features) -> IterableDataset:
        """Cast the rows to `features`. A column that they lack is None, and others are left out."""
        return self._with(features=Features(features))

    def _resolve_features(self) -> IterableDataset:
        """Infer unknown features from a few rows. Many programs call this private method."""
        return IterableDataset(self._pipeline.with_known_features())

    def cast_column(self, column: str, feature: Any) -> IterableDataset:
        """Cast `column` to `feature`. Unknown features are first inferred from a few rows."""
        known = self._pipeline.with_known_features().features or Features()
        return self.cast(Features({**known, column: feature}))

    def decode(self, enable: bool = True, num_threads: int | None = None) -> IterableDataset:
        """Have media decoded if `enable`, or else given as `{"bytes", "path"}`.

        `num_threads` decode them, and by default as many as help. Unknown features are a
        ValueError.
        """
        if self.features is None:
            raise ValueError("decode needs known features: call cast first")
        threads = arguments.integer_or_default("num_threads", num_threads, 0)
        return self._with(features=Features(with_decoding(self.features, enable)), threads=threads)

    def __getitem__(self, column_name: str) -> IterableColumn:
        if not isinstance(column_name, str):
            raise TypeError("a streamed data set has no row numbers; call skip and take")
        return IterableColumn(self, column_name)

    def to_list(self) -> list[Row]:
        """Read all the rows into a list. Media are `{"bytes", "path"}`."""
        plain = self.with_format()
        return list(plain.decode(False) if self.features else plain)

    def to_dict(self, batch_size: int | None = None, batched: bool = False) -> dict[str, list[Any]]:
        """Read all the rows into lists. `batch_size` and `batched` are a NotImplementedError."""
        check_unset("call iter for batches", batch_size=batch_size, batched=batched)
        return columns_of(self.to_list())

    def to_pandas(self, batch_size: int | None = None, batched: bool = False) -> Any:
        """Read all the rows into a frame. `batch_size` and `batched` are a NotImplementedError."""
        check_unset('call with_format("pandas").iter', batch_size=batch_size, batched=batched)
        return format_named("pandas")(self.features, True).batch(self.to_list())

    to_csv = refused("to_csv", _WRITE)
    to_json = refused("to_json", _WRITE)
    to_parquet = refused("to_parquet", _WRITE)
    to_polars = refused("to_polars", "pass to_dict() to polars.DataFrame")
    to_sql = refused("to_sql", "call to_pandas().to_sql")
    push_to_hub = refused("push_to_hub", f"{_WRITE}, and upload the files with huggingface_hub")

    def __getattr__(self, name: str) -> Any:
        if name in _ON_THE_CARD:
            return getattr(self.info, name)
        raise AttributeError(f"an IterableDataset has no attribute {name!r}")

    def __repr__(self) -> str:
        features, shards = self.column_names or "Unknown", self.num_shards
        return f"IterableDataset({{\n    features: {features},\n    num_shards: {shards}\n}})"


class IterableColumn:
    """The values of `column_name` in the rows of `source`. Indexing it gives a field of those."""

    def __init__(self, source: Iterable[Any], column_name: str) -> None:
        self.source, self.column_name = source, column_name

    def __iter__(self) -> Iterator[Any]:
        return (row[self.column_name] for row in self.source)

    def __getitem__(self, column_name: str) -> IterableColumn:
        return IterableColumn(self, column_name)


def _unchanged(*inputs: Any) -> None:
    """Stand in for the function of a `map` that only removes columns."""
