"""`to_tuple` and the column methods.

Each is a function from a record to a record that only moves values about. Applied to a
columnar block's layout, the same function rearranges the whole block at once.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from loader.chunk import Block, Chunk, Chunks, ColumnBlock, ListBlock, Position
from loader.stages.base import Context
from loader.stages.map import Calling


@dataclass(frozen=True)
class Fields(Calling):
    allows_rebatching = is_one_to_one = True

    def signature(self) -> list[Any]:
        return ["map"]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        arrange = self.call.function
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                if block := _arranged_columns(chunk.block, arrange):
                    yield Chunk(block, chunk.trail)
                    continue
                rows = []
                try:
                    for record in chunk.block.rows():
                        rows.append(arrange(record))
                except Exception as error:
                    self.call.explain(error, chunk.trail, len(rows), record)
                    if rows:
                        yield Chunk(ListBlock(rows), chunk.trail)
                    raise
                yield Chunk(ListBlock(rows), chunk.trail)


def _arranged_columns(block: Block, arrange: Callable[[Any], Any]) -> Block | None:
    if isinstance(block, ColumnBlock):
        with suppress(KeyError, TypeError, ValueError):  # the first row will raise it again
            if layout := arrange(block.layout):
                return block.with_layout(layout)
    return None


def _as_dict(record: Any) -> Mapping[str, Any]:
    if type(record) is dict or isinstance(record, Mapping):
        return record
    raise TypeError(f"a {type(record).__name__} record has no named fields")


def _missing(record: Mapping[str, Any], name: str) -> KeyError:
    return KeyError(f"no field {name!r}; the record has {', '.join(map(str, record))}")


def _first_of(record: Mapping[str, Any], alternatives: str) -> Any:
    for name in alternatives.split(";"):
        if name in record:
            return record[name]
    raise _missing(record, alternatives)


def to_tuple(names: tuple[str, ...], record: Any) -> tuple[Any, ...]:
    fields = _as_dict(record)
    return tuple([fields[name] if name in fields else _first_of(fields, name) for name in names])


def select(names: tuple[str, ...], record: Any) -> dict[str, Any]:
    fields = _as_dict(record)
    for name in names:
        if name not in fields:
            raise _missing(fields, name)
    return {name: fields[name] for name in names}


def remove(names: tuple[str, ...], record: Any) -> dict[str, Any]:
    return {name: value for name, value in _as_dict(record).items() if name not in names}


def rename(old: str, new: str, record: Any) -> dict[str, Any]:
    fields = _as_dict(record)
    if old not in fields:
        raise _missing(fields, old)
    if new in fields and new != old:
        raise ValueError(f"cannot rename {old!r} to {new!r}: the record has that field already")
    return {new if name == old else name: value for name, value in fields.items()}
