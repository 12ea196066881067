"""The bytes in a block, estimated from one of its records: counting all would cost too much."""

from collections import UserDict
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any, cast

import numpy as np

from loader.records import Block, ColumnBlock, DeferredBlock, MixedBlock

_NUMBER_BYTES, _DEEPEST, _MOST_FIELDS = 8, 4, 1024
_MOST_ITEMS: dict[type, int] = {list: 4, tuple: 16}


def of_block(block: Block) -> int:
    if isinstance(block, MixedBlock):
        return sum(map(of_block, block.parts))
    if isinstance(block, DeferredBlock):  # Its records are counted as they are made.
        return 0
    return block.nbytes if isinstance(block, ColumnBlock) else of_value(block.rows())


def of_value(value: Any, depth: int = _DEEPEST) -> int:
    """Estimate by type, since a look at attributes might run a user's code."""
    kind = type(value)
    if kind in (bytes, str, bytearray):
        return len(value)
    if kind in (int, float):
        return _NUMBER_BYTES
    if kind is np.ndarray:
        return int(value.nbytes)
    if (items := _items(value, kind)) is None:
        return _of_an_object(value, kind)
    if not items or not depth:
        return 0
    # Fields are unlike, and one may outweigh all the rest. The items of a long list are alike.
    if len(items) > _MOST_ITEMS.get(kind, _MOST_FIELDS):
        return len(items) * of_value(items[len(items) // 2], depth - 1)
    return sum([of_value(item, depth - 1) for item in items])


def _of_an_object(value: Any, kind: type) -> int:
    package = kind.__module__.partition(".")[0]
    if package == "torch" and kind.__name__ == "Tensor":
        return int(value.itemsize * value.numel())
    if package == "PIL" and hasattr(value, "getbands"):
        return int(value.width * value.height * len(value.getbands()))
    return _NUMBER_BYTES


def _items(value: Any, kind: type) -> Sequence[Any] | None:
    """Return what a container holds, or None if the value is no container."""
    if kind in (list, tuple):
        return cast(Sequence[Any], value)
    if issubclass(kind, dict):
        return list(dict.values(value))
    if issubclass(kind, tuple):
        return list(tuple.__iter__(value))
    if UserDict in kind.__mro__:  # Tokenizers and image processors give these.
        return _items(data := vars(value).get("data"), type(data))
    if is_dataclass(kind):
        return [getattr(value, field.name, None) for field in fields(kind)]
    return None
