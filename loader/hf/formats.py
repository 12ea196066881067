"""`with_format`: rows and batches as tensors, arrays or tables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from loader.hf.refusals import unsupported
from loader.hf.schemas import type_of
from loader.util import arguments, extras

_ALIASES = {"np": "numpy", "pt": "torch", "pytorch": "torch", "pd": "pandas", "pa": "arrow"}
_ALIASES |= {"pyarrow": "arrow"}
_LACKING = {"tf": "numpy", "tensorflow": "numpy", "jax": "numpy", "polars": "arrow", "pl": "arrow"}

Row = dict[str, Any]


def columns_of(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def rows_of(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"the columns differ in length: {lengths}; a batched map that changes the count of "
            "rows leaves the old columns out with remove_columns"
        )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@dataclass(frozen=True)
class Format:
    """Python's own values. `in_arrow` tells that `datasets` would hold them in Arrow by now."""

    features: Mapping[str, Any] | None
    in_arrow: bool

    is_table: ClassVar[bool] = False

    def row(self, row: dict[str, Any]) -> Any:
        return dict(row)

    def batch(self, rows: list[dict[str, Any]]) -> Any:
        return columns_of(rows)

    def columns(self, result: Any) -> Any:
        """Turn what a function has returned, or was given, into a mapping."""
        if isinstance(result, Mapping):
            return result
        if hasattr(result, "iloc"):
            result = pa.Table.from_pandas(result, preserve_index=False)
        if not isinstance(result, pa.Table):
            raise TypeError(f"the function must return a dict, not {type(result).__name__}")
        return result.to_pydict()


class _Tensors(Format, ABC):
    @abstractmethod
    def value(self, value: Any) -> Any: ...

    def _filled(self, row: dict[str, Any]) -> dict[str, Any]:
        """Arrow gives NaN for a missing number."""
        if not (self.in_arrow and self.features):
            return row
        missing = (name for name, value in row.items() if value is None)
        types = {name: getattr(self.features.get(name), "dtype", "") for name in missing}
        numbers = (name for name in types if types[name].startswith(("int", "uint", "float")))
        return row | dict.fromkeys(numbers, math.nan)

    def row(self, row: dict[str, Any]) -> Any:
        return self.value(self._filled(row))

    def batch(self, rows: list[dict[str, Any]]) -> Any:
        return self.value(columns_of(list(map(self._filled, rows))))


def _are_numbers(items: Any) -> bool:
    kinds = set(map(type, items))
    return kinds == {bool} or (bool(kinds) and kinds <= {int, float})


def _are_alike(items: list[Any], kind: Any) -> bool:
    if not all(isinstance(item, kind) for item in items):
        return False
    return len({(item.shape, item.dtype) for item in items}) == 1


def _narrowed(array: Any) -> Any:
    usual = {"i": np.int64, "u": np.int64, "f": np.float32}
    return array.astype(usual.get(array.dtype.kind, array.dtype))


class _Torch(_Tensors):
    def value(self, value: Any) -> Any:
        torch = extras.imported("torch")
        if isinstance(value, Mapping):
            return {name: self.value(each) for name, each in value.items()}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "OSU":
            return self.value(value.tolist())
        if isinstance(value, list | tuple):
            if _are_numbers(value) or (self.in_arrow and not value):
                return torch.tensor(value, dtype=None if value else torch.int64)
            items = list(map(self.value, value))
            return torch.stack(items) if _are_alike(items, torch.Tensor) else items
        if isinstance(value, np.ndarray | np.generic):
            return torch.tensor(_narrowed(value))
        if hasattr(value, "getbands"):
            return torch.tensor(np.atleast_3d(value).transpose(2, 0, 1))
        return torch.tensor(value) if isinstance(value, int | float) else value


class _NumPy(_Tensors):
    def value(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: self.value(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            if _are_numbers(value):
                return _narrowed(np.array(value)) if self.in_arrow else np.array(value)
            items = list(map(self.value, value))
            if _are_alike(items, np.ndarray | np.number):
                return np.stack(items)
            return np.fromiter(items, object, len(items))
        if hasattr(value, "detach"):
            value = value.detach().cpu().numpy()[()]
        if isinstance(value, np.ndarray):
            return _narrowed(value)
        is_plain = type(value) in (bool, int, float) or hasattr(value, "getbands")
        return np.asarray(value) if is_plain else value

    def row(self, row: dict[str, Any]) -> Any:
        if self.in_arrow:
            scalars = {n: v for n, v in self._filled(row).items() if type(v) in (int, float, str)}
            row = row | {name: np.array(value)[()] for name, value in scalars.items()}
        return self.value(row)

    def batch(self, rows: list[dict[str, Any]]) -> Any:
        batch = replace(self, in_arrow=True).value(columns_of(list(map(self._filled, rows))))
        texts = [n for n in batch if self.in_arrow and all(type(r.get(n)) is str for r in rows)]
        return batch | {name: batch[name].astype(str) for name in texts}


class _Arrow(Format):
    is_table = True

    def row(self, row: dict[str, Any]) -> Any:
        return self.batch([row])

    def batch(self, rows: list[dict[str, Any]]) -> Any:
        types = {name: type_of(feature) for name, feature in (self.features or {}).items()}
        return pa.table({n: pa.array(each, types.get(n)) for n, each in columns_of(rows).items()})


class _Pandas(_Arrow):
    def batch(self, rows: list[dict[str, Any]]) -> Any:
        return super().batch(rows).to_pandas()


_FORMATS = {"python": Format, "torch": _Torch, "numpy": _NumPy, "arrow": _Arrow, "pandas": _Pandas}


def format_named(name: str | None) -> type[Format]:
    if name in _LACKING:
        raise unsupported(f"with_format({name!r})", f"convert from with_format({_LACKING[name]!r})")
    return _FORMATS[arguments.choice("type", _ALIASES.get(name or "", name or "python"), _FORMATS)]
