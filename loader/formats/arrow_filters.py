"""`filters` on Arrow columns, and on the statistics of Parquet's row groups.

They use pyarrow's functions and not its expressions, whose threads would outlive the iterator.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from loader.errors import FormatError
from loader.formats.arrow_block import ArrowBlock
from loader.formats.arrow_schemas import selected
from loader.formats.filters import Condition, Filters
from loader.records import Indices

_FUNCTIONS = {
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_REFUSALS = FormatError, pa.ArrowException, ValueError, TypeError, OverflowError


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Return a type that holds the same values, and that pyarrow can compare."""
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    stand_ins = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    return {**stand_ins, "halffloat": pa.float32()}.get(str(kind), kind)


class _Test:
    """A condition for a column of one type."""

    def __init__(self, condition: Condition, kind: pa.DataType, shard: str) -> None:
        self.condition, self._kind, self._shard = condition, _plain_type(kind), shard
        try:
            self._values = self._as_an_array(condition.values)
            pc.equal(pa.nulls(0, self._kind), self._values[:0])  # `is_in` would parse strings
        except _REFUSALS:
            if not pa.types.is_null(kind):
                raise condition.mismatch(f"a column of {kind}", shard) from None

    def _as_an_array(self, values: Sequence[Any]) -> pa.Array:
        # Or uint64 would be compared as int64, which half of its values do not fit.
        is_unsigned = pa.types.is_uint64(self._kind) and all(
            value is None or (type(value) is int and value >= 0) for value in values
        )
        is_typeless = all(value is None for value in values)
        array = pa.array(values, self._kind if is_unsigned or is_typeless else None)
        # pyarrow compares instants only if their zones have the same name.
        if getattr(array.type, "tz", None) and (zone := getattr(self._kind, "tz", None)):
            return array.cast(pa.timestamp(array.type.unit, zone))
        return array

    def mask(self, column: pa.Array) -> pa.Array:
        """Return true for the values that pass, and false or null for the others."""
        if pa.types.is_null(self._kind):
            return pa.repeat(self.condition.holds(None), len(column))
        operator = self.condition.operator
        try:
            if not pa.types.is_timestamp(column.type):  # INT96 comes in either of two units.
                column = column.cast(self._kind)
            if self.condition.is_a_comparison:
                return _FUNCTIONS[operator](column, self._values[0])
            found = pc.is_in(column, self._values)
        except _REFUSALS as error:
            found = f"a column of {self._kind}: {error}"
            raise self.condition.mismatch(found, self._shard) from None
        return found if operator == "in" else pc.invert(found)

    def may_pass(self, statistics: pq.Statistics | None, rows: int) -> bool:
        """Tell whether a row group may hold a value that passes. In any doubt, it may."""
        if statistics is None:
            return True
        nulls = statistics.null_count if statistics.has_null_count else None
        if nulls != 0 and self.condition.holds(None):
            return True
        if nulls == rows:
            return False
        try:
            return not statistics.has_min_max or self._may_pass_within(self._bounds(statistics))
        except _REFUSALS:
            return True

    def _bounds(self, statistics: pq.Statistics) -> pa.Array:
        if getattr(self._kind, "unit", None) == "ns":  # which Python's own types cannot hold
            return pa.array([statistics.min_raw, statistics.max_raw], self._kind)
        return pa.array([statistics.min, statistics.max], self._kind)

    def _may_pass_within(self, bounds: pa.Array) -> bool:
        operator, (low, high) = self.condition.operator, bounds
        if pa.types.is_floating(self._kind):
            # Bounds leave NaN out, but for those of old writers.
            passes_nan = operator == "not in" or self.condition.holds(math.nan)
            if passes_nan or math.isnan(low.as_py()) or math.isnan(high.as_py()):
                return True
        if operator in ("==", "in"):
            values = self._values.cast(self._kind) if operator == "in" else self._values
            within = pc.and_(pc.less_equal(low, values), pc.greater_equal(high, values))
            return bool(within.true_count)
        if operator in ("!=", "not in") and low != high:
            return True
        return bool(self.mask(bounds).true_count)


class ArrowFilters:
    """Making one checks that the filters fit the shard's columns."""

    def __init__(self, filters: Filters, schema: pa.Schema, shard: str) -> None:
        schema = selected(schema, filters.columns, shard)
        self._columns = list(filters.columns)
        self._alternatives = [
            [_Test(each, schema.field(each.column).type, shard) for each in conditions]
            for conditions in filters.alternatives
        ]

    def kept(self, block: ArrowBlock) -> Indices:
        batch = block.reshaped({}, self._columns).batch()
        masks = (
            reduce(pc.and_kleene, (test.mask(batch[test.condition.column]) for test in tests))
            for tests in self._alternatives
        )
        return np.from_dlpack(pc.indices_nonzero(reduce(pc.or_kleene, masks))).astype(np.int64)

    def may_keep(self, statistics: Mapping[str, pq.Statistics | None], rows: int) -> bool:
        return any(
            all(test.may_pass(statistics.get(test.condition.column), rows) for test in tests)
            for tests in self._alternatives
        )
