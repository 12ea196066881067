"""The bytes in a block, estimated from one of its records: counting all would cost too much."""

from typing import Any

from loader.records import Block, ColumnBlock, MixedBlock

_NUMBER_BYTES, _DEEPEST, _MOST_FIELDS = 8, 4, 16


def of_block(block: Block) -> int:
    if isinstance(block, MixedBlock):
        return sum(map(of_block, block.parts))
    return block.nbytes if isinstance(block, ColumnBlock) else of_value(block.rows())


def of_value(value: Any, depth: int = _DEEPEST) -> int:
    """Estimate by type, since a look at attributes might run a user's code."""
    kind = type(value)
    if kind in (bytes, str, bytearray):
        return len(value)
    if kind in (dict, tuple, list):
        if not value or not depth:
            return 0
        items = list(value.values()) if kind is dict else value
        if kind is list or len(items) > _MOST_FIELDS:
            return len(items) * of_value(items[len(items) // 2], depth - 1)
        return sum([of_value(item, depth - 1) for item in items])
    package = kind.__module__.partition(".")[0]
    if package in ("numpy", "torch") and kind.__name__ in ("ndarray", "Tensor"):
        return int(value.itemsize * (value.size if package == "numpy" else value.numel()))
    if package == "PIL" and hasattr(value, "getbands"):
        return int(value.width * value.height * len(value.getbands()))
    return _NUMBER_BYTES
