"""`filters`, and what they mean for Python's values. That is what they mean in pyarrow.

A null passes no comparison, and NaN only `!=`. To `in` and `not in`, they are values like others.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from loader.errors import FormatError

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPERATORS = (*_COMPARISONS, "in", "not in")
# Values of one kind can be compared. A bool is also an int, and a datetime a date, so order counts.
_KINDS = (bool, (int, float, Decimal), (str, bytes), datetime, date, time, timedelta)
_EXAMPLE = 'such as [("lang", "==", "en")], or a list of such lists'


def _kind_of(value: Any) -> object:
    return next((kind for kind in _KINDS if isinstance(value, kind)), None)


def _comparable(value: Any) -> Any:
    """Text compares as its UTF-8, so that a string can match a tar sample's bytes."""
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    values: tuple[Any, ...]  # one, unless it tests for membership

    @property
    def is_a_comparison(self) -> bool:
        return self.operator in _COMPARISONS

    def __repr__(self) -> str:
        shown = self.values[0] if self.is_a_comparison else list(self.values)
        return repr((self.column, self.operator, shown))

    def mismatch(self, found: str, shard: str | None = None) -> FormatError:
        cause = f"the filter {self!r:.200} cannot be applied to {found}"
        return FormatError(cause, shard).unskippable()

    @cached_property
    def _kind(self) -> Any:
        return next(filter(None, map(_kind_of, self.values)), object)

    @cached_property
    def _fitting_types(self) -> set[type]:
        return {type(None)}

    @cached_property
    def _test(self) -> Callable[[Any], bool]:
        values = list(map(_comparable, self.values))
        if compare := _COMPARISONS.get(self.operator):
            return lambda value: value is not None and compare(value, values[0])
        members, has_nan = set(values), any(value != value for value in values)
        is_wanted = self.operator == "in"
        return lambda value: (value in members if value == value else has_nan) == is_wanted

    def __reduce__(self) -> tuple[Any, ...]:
        return Condition, (self.column, self.operator, self.values)

    def holds(self, value: Any) -> bool:
        try:
            if type(value) not in self._fitting_types:
                if self._kind not in (object, _kind_of(value)):
                    raise TypeError
                self._fitting_types.add(type(value))
            return self._test(_comparable(value))
        except (TypeError, ArithmeticError):  # such as times with and without a zone
            raise self.mismatch(f"the {type(value).__name__} {value!r:.80}") from None


@dataclass(frozen=True)
class Filters:
    """A record is kept if it meets all the conditions of any alternative."""

    alternatives: tuple[tuple[Condition, ...], ...]

    @classmethod
    def of(cls, given: Any) -> Filters:
        if not _is_a_list(given) or not all(map(_is_a_list, given)):
            raise TypeError(f"filters must be a list of conditions, {_EXAMPLE}, not {given!r}")
        if not given or not all(given):
            raise ValueError("filters must not hold an empty list; pass None to keep every record")
        lists = [given] if isinstance(given[0][0], str) else given
        return cls(tuple(tuple(map(_condition, each)) for each in lists))

    def __repr__(self) -> str:
        return " or ".join(" and ".join(map(repr, each)) for each in self.alternatives)

    @property
    def conditions(self) -> list[Condition]:
        return [condition for each in self.alternatives for condition in each]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(condition.column for condition in self.conditions))

    @property
    def keeps_nothing(self) -> bool:
        return not self.alternatives

    def keeps(self, record: Mapping[str, Any]) -> bool:
        """Every condition is tried, so that none hides another's mismatch."""
        is_kept = False
        for conditions in self.alternatives:
            meets_all = True
            for condition in conditions:
                meets_all &= condition.holds(record.get(condition.column))
            is_kept |= meets_all
        return is_kept

    def given(self, known: Mapping[str, Any]) -> Filters | None:
        """Return what is left to test in records that have these values, or None if all pass."""
        left = []
        for each in self.alternatives:
            verdicts = [c.holds(known[c.column]) for c in each if c.column in known]
            if all(verdicts):
                left.append(tuple(c for c in each if c.column not in known))
        return Filters(tuple(left)) if all(left) else None


def _is_a_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _condition(given: Any) -> Condition:
    if not _is_a_list(given) or len(given) != 3 or not isinstance(given[0], str):
        raise TypeError(f"filters needs (column, operator, value), {_EXAMPLE}, not {given!r}")
    column, name, value = given
    name = "==" if name == "=" else name
    if name not in _OPERATORS:
        raise ValueError(f"the operator of {given!r} must be one of {', '.join(_OPERATORS)}")
    if name in _COMPARISONS:
        if value is None:
            raise ValueError(f"no record can pass {given!r}; use 'in' or 'not in' with [None]")
        return Condition(column, name, (_value(column, value),))
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise TypeError(f"the value of {given!r} must be a list or a set")
    values = [_value(column, each) for each in value]
    if len({_kind_of(each) for each in values if each is not None}) > 1:
        raise TypeError(f"the values of the filter on {column!r} are of several types")
    # A set's order differs between processes, and the fingerprint must not.
    return Condition(column, name, tuple(sorted(values, key=repr)))


def _value(column: str, value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        # Nanoseconds have no type in Python, but most are whole microseconds.
        if (
            isinstance(value.item(), int)
            and (us := value.astype(f"{value.dtype.kind}8[us]")) == value
        ):
            value = us
        value = value.item() if not isinstance(value.item(), int) else value
    elif isinstance(value, np.generic):
        value = value.item()
    if value is not None and not _kind_of(value):
        kinds = "a number, a bool, text, bytes or a value from datetime"
        raise TypeError(f"the filter on {column!r} needs {kinds}, not {value!r}")
    return value
