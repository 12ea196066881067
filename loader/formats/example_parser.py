"""`parse_example`: from an Example's features to a record, by a spec or without."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

import numpy as np

from loader.errors import FormatError
from loader.formats import examples
from loader.formats.example_columns import Column, columns_of
from loader.records import ListBlock
from loader.records.collate import collate, column_of
from loader.util import arguments

# Each key of a spec has a counterpart in TensorFlow's FixedLenFeature and its kin.
_MOST_BYTES_AT_ONCE = 4 << 20
_KEYS = {"dtype": "dtype", "shape": "shape", "default": "default_value"}
_ALIASES = {"string": "bytes", "int": "int64", "float": "float32"}
_NUMBERS = ("int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "float32", "float64")


def _kind_of(values: Any) -> str:
    return "bytes" if isinstance(values, list) else str(values.dtype.type.__name__)


@dataclass(frozen=True)
class _Spec:
    dtype: str
    shape: tuple[int, ...] | None = None  # any count of values
    default: Any = None

    @classmethod
    def of(cls, name: str, given: Any) -> "_Spec":
        if hasattr(given, "_fields"):
            given = {key: given._asdict().get(field) for key, field in _KEYS.items()}
        given = given if isinstance(given, Mapping) else {"dtype": given}
        for key in given:
            arguments.choice(f"a key of features[{name!r}]", key, _KEYS)
        dtype = given.get("dtype")
        dtype = getattr(dtype, "__name__", getattr(dtype, "name", dtype))
        choices = (*_NUMBERS, "bytes", "str", *_ALIASES)
        dtype = arguments.choice(f"the dtype of {name!r}", dtype, choices)
        if (shape := given.get("shape")) is not None:
            sizes = shape if isinstance(shape, list | tuple) else [shape]
            shape = tuple(arguments.integer(f"the shape of {name!r}", size, -1) for size in sizes)
        spec = cls(_ALIASES.get(dtype, dtype), shape)
        if (default := given.get("default")) is None:
            return spec
        try:
            return replace(spec, default=spec._as_stored(default))
        except ValueError as error:
            raise ValueError(f"the default of {name!r} does not fit: {error}") from None

    def _as_stored(self, default: Any) -> Any:
        values = np.array(default, dtype=object)
        if not values.ndim and self.shape and -1 not in self.shape:
            values = np.broadcast_to(values, self.shape)
        flat = values.ravel().tolist()
        if all(isinstance(value, str | bytes) for value in flat) and self.dtype not in _NUMBERS:
            stored: Any = [value.encode() if isinstance(value, str) else value for value in flat]
        else:
            stored = np.array(flat, self.dtype if "float" in self.dtype or not flat else None)
        self.shaped(stored)
        return stored

    def shaped(self, values: Any) -> Any:
        if values is None:
            if self.default is None and self.shape is not None and -1 not in self.shape:
                raise ValueError("it is missing, and the spec has no default")
            values = self._as_stored([]) if self.default is None else self.default
        array = self._typed(values)
        try:
            array = array if self.shape is None else array.reshape(self.shape)
        except ValueError:
            raise ValueError(f"it has {len(values)} value(s), for the shape {self.shape}") from None
        return array[()] if self.dtype in _NUMBERS else array.tolist()

    def _typed(self, values: Any) -> Any:
        found = _kind_of(values)
        if found == "bytes" and self.dtype not in _NUMBERS:
            return np.array([v.decode() for v in values] if self.dtype == "str" else values, object)
        are_numbers = found != "bytes" and self.dtype in _NUMBERS
        if not are_numbers or ("int" in found) != ("int" in self.dtype):
            raise ValueError(f"it holds {found}, not {self.dtype}")
        array = values.astype(self.dtype)
        if "int" in found and found != self.dtype and (array != values).any():
            raise ValueError(f"a value does not fit {self.dtype}")
        return array

    def steps(self, steps: list[Any]) -> Any:
        shaped = list(map(self.shaped, steps))
        if self.dtype not in _NUMBERS or self.shape is None or -1 in self.shape:
            return shaped
        return np.array(shaped, self.dtype).reshape(len(steps), *self.shape)


class ExampleParser:
    def __init__(self, features: Mapping[str, Any] | None) -> None:
        if not isinstance(features, Mapping | None):
            raise TypeError(f"features must be a dict by name, not {type(features).__name__}")
        self._specs = features and {name: _Spec.of(name, spec) for name, spec in features.items()}

    def __call__(self, record: Any) -> Any:
        if isinstance(record, bytes):
            return self._one(record)
        if not isinstance(record, list) or not all(map(isinstance, record, repeat(bytes))):
            raise TypeError(f"parse_example takes bytes or a batch of them, not {record!r:.60}")
        with suppress(ValueError):  # one by one, they are all read, or the culprit is named
            return self._batch(columns_of(record), len(record))
        places = (f"record {index} of the batch: " for index in range(len(record)))
        return collate(ListBlock(list(map(self._one, record, places))))

    def several(self, batches: list[Any]) -> list[Any] | None:
        """Parse usual batches together, since NumPy has a cost for each call however short."""
        if len(batches) < 2 or not all(type(batch) is list and batch for batch in batches):
            return None
        records = list(chain.from_iterable(batches))
        if set(map(type, records)) != {bytes} or sum(map(len, records)) > _MOST_BYTES_AT_ONCE:
            return None
        with suppress(ValueError):
            edges = np.cumsum([0, *map(len, batches)])
            parts = {name: column.split(edges) for name, column in columns_of(records).items()}
            return [
                self._batch({name: each[number] for name, each in parts.items()}, len(batch))
                for number, batch in enumerate(batches)
            ]
        return None

    def _batch(self, columns: dict[str, Column], count: int) -> dict[str, Any]:
        batch = {}
        for name in columns if self._specs is None else self._specs:
            spec, column = self._specs[name] if self._specs else None, columns.get(name)
            if column and (column.counts == column.counts[0]).all():
                spec = spec or _Spec(_kind_of(column.values))
                shape = (-1,) if spec.shape is None else spec.shape
                batch[name] = _Spec(spec.dtype, (count, *shape)).shaped(column.values)
            else:
                rows: list[Any] = [None] * count
                if column:
                    rows = np.split(column.values, column.counts.cumsum()[:-1])
                batch[name] = column_of(list(map(spec.shaped if spec else np.array, rows)))
        return batch

    def _one(self, data: bytes, place: str = "") -> dict[str, Any]:
        name = None
        try:
            features, lists = examples.parse(data)
            record = {}
            for name in sorted({*features, *lists}) if self._specs is None else self._specs:
                spec = self._specs[name] if self._specs else None
                if name not in lists:
                    values = examples.values_of(features[name]) if name in features else None
                    record[name] = spec.shaped(values) if spec else _or_empty(values)
                elif name in features:
                    raise ValueError("both the context and the feature lists have it")
                else:
                    steps = list(map(examples.values_of, lists[name].step))
                    record[name] = spec.steps(steps) if spec else list(map(_or_empty, steps))
        except ValueError as error:
            feature = "" if name is None else f"the feature {name!r}: "
            raise FormatError(f"{place}{feature}{error}") from None
        return record


def _or_empty(values: Any) -> Any:
    return [] if values is None else values
