"""Filling sequences of numbers up to one length."""

import cmath
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loader.records.block import Indices
from loader.records.collate import EXACT_IN_A_FLOAT

_NUMBERS = (int, float, np.bool_, np.integer, np.floating)


def array_of(value: Any) -> NDArray[Any]:
    """This is `np.asarray`, but three times as quick on a list of tokens. Only read the result.

    In a list that starts with an int, whatever Python takes as an index counts as one.
    """
    if type(value) is list and value and type(value[0]) is int:
        with suppress(struct.error, TypeError):  # Not all of them are integers of 64 bits.
            return np.frombuffer(struct.Struct(f"{len(value)}q").pack(*value), np.int64)
    return np.asarray(value)


def checked_pad(pad: Any) -> Any:
    """Check a user's `pad`. A dict is copied, as a plan never changes."""

    def number(value: Any) -> Any:
        if not isinstance(value, _NUMBERS):
            raise TypeError(f"pad must be a number, or a dict of numbers by field, not {pad!r}")
        return value.item() if isinstance(value, np.generic) else value

    if isinstance(pad, Mapping):
        return {name: number(value) for name, value in pad.items()}
    return None if pad is None else number(pad)


def check_fits(pad: float, dtype: np.dtype[Any], what: str) -> None:
    """A float may be rounded to a narrower float. No other change of value is allowed."""
    try:
        with np.errstate(all="ignore"):
            held = np.array(pad).astype(dtype).item()
    except OverflowError:
        held = None
    if held == pad:
        return
    is_rounded = isinstance(pad, float) and isinstance(held, float | complex)
    if not (is_rounded and cmath.isfinite(held) == cmath.isfinite(pad)):
        raise ValueError(
            f"the pad {pad!r} does not fit {what}, which holds {dtype}; "
            "give each field its own pad in a dict, or convert the field"
        )


def filled(values: NDArray[Any], lengths: Indices, width: int, pad: float) -> NDArray[Any]:
    """Make a row of `width` from each of the sequences that lie end to end in `values`."""
    rows = np.full((len(lengths), width, *values.shape[1:]), pad, values.dtype)
    rows[np.arange(width) < lengths[:, None]] = values
    return rows


def padded(batch: Any, pad: Any) -> Any:
    """Turn the sequences of a collated batch into arrays: those that `pad` names, or all."""
    if isinstance(batch, tuple):
        return tuple(padded(dict(enumerate(batch)), pad).values())
    if not isinstance(pad, dict):
        if not isinstance(batch, dict):
            return _column(batch, pad, "the record") if _has_sequences(batch) else batch
        pad = {name: pad for name, column in batch.items() if _has_sequences(column)}
    for name in pad:
        if not isinstance(batch, dict):
            raise TypeError(f"pad names the field {name!r}, but the records have no fields")
        if name not in batch:
            raise KeyError(f"no field {name!r} to pad; the batch has {', '.join(map(str, batch))}")
    return batch | {name: _column(batch[name], pad[name], repr(name)) for name in pad}


def _is_sequence(value: Any) -> bool:
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes | bytearray | memoryview)
    return hasattr(value, "__array__") and bool(getattr(value, "shape", None))


def _begins_with_number(value: Any) -> bool:
    if not _is_sequence(value):
        return isinstance(value, (*_NUMBERS, complex))
    if isinstance(value, Sequence):
        return bool(value) and _begins_with_number(value[0])
    return len(value) > 0 and np.asarray(value).dtype.kind in "biufc"


def _has_sequences(column: Any) -> bool:
    """Tell whether one pad for all fields applies here. It does not to lists of text or dicts."""
    if not isinstance(column, list):
        return False
    if any(_is_sequence(value) and _begins_with_number(value) for value in column):
        return True
    return all(_is_sequence(value) and not len(value) for value in column)


def _array(value: Any, what: str, number: int) -> NDArray[Any]:
    try:
        array = array_of(value) if _is_sequence(value) else None
    except ValueError:  # Its own items are ragged.
        array = None
    if array is None or (array.size and array.dtype.kind not in "biufc"):
        raise TypeError(
            f"cannot pad {what}: in record {number} of the batch it is a {type(value).__name__} "
            "that makes no array of numbers; a dict as pad names the only fields to fill"
        )
    return array


def _column(column: Any, pad: float, what: str) -> NDArray[Any]:
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return column
    arrays = [_array(value, what, number) for number, value in enumerate(column, 1)]
    lengths = np.array([len(array) for array in arrays])
    # An empty list has no dtype or further axes of its own.
    known = [array for array in arrays if len(array)]
    known = known or [np.asarray(value) for value in column if not isinstance(value, Sequence)]
    if len(shapes := {array.shape[1:] for array in known}) > 1:
        raise ValueError(
            f"cannot pad {what}: only the first axis is filled, and the others differ within the "
            f"batch: {sorted(shapes)}; a dict as pad names the only fields to fill"
        )
    values = np.concatenate(known) if known else np.full(0, pad)
    if values.dtype in (np.float64, np.complex128) and _spoils_integers(column, known, values):
        raise ValueError(f"cannot pad {what}: no one dtype holds the batch's values exactly")
    if lengths.min() == lengths.max():
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
    check_fits(pad, values.dtype, what)
    return filled(values, lengths, lengths.max(), pad)


def _spoils_integers(column: Any, arrays: list[NDArray[Any]], values: NDArray[Any]) -> bool:
    if {array.dtype.kind for array in arrays} == {"i", "u"}:
        return True
    return bool((abs(values) >= EXACT_IN_A_FLOAT).any()) and any(
        isinstance(item, int | np.integer) and abs(int(item)) > EXACT_IN_A_FLOAT
        for value in column
        for item in np.asarray(value, object).flat
    )
