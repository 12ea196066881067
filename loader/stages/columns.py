"""`to_tuple` and the column methods.

Each is a function from a record to a record that only moves values about. Applied to a
columnar block's layout, the same function rearranges the whole block at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from loader.plan import Context, Traits
from loader.records import (
    Block,
    Chunk,
    Chunks,
    ColumnBlock,
    ListBlock,
    MixedBlock,
    Position,
    concat,
)
from loader.stages.parts.calling import Calling


@dataclass(frozen=True)
class Fields(Calling):
    signed = ("map",)
    traits = Traits(
        holds_records=False, is_one_to_one=True, allows_rebatching=True, keeps_columns=True
    )

    async def chunks(self, context: Context, start: Position) -> Chunks:
        arrange = self.call.function
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                try:
                    block = _arranged(chunk.block, arrange)
                except Exception as failure:
                    index, record, error = _first_refused(chunk.block, arrange) or (
                        0,
                        None,
                        failure,
                    )
                    self.call.explain(error, chunk.trail, index, record)
                    if index:
                        yield Chunk(_arranged(chunk.block.slice(0, index), arrange), chunk.trail)
                    raise error from None
                yield Chunk(block, chunk.trail)


def _arranged(block: Block, arrange: Callable[[Any], Any]) -> Block:
    if isinstance(block, MixedBlock):
        return concat([_arranged(part, arrange) for part in block.parts]).permuted(block.order)
    if isinstance(block, ColumnBlock) and (layout := arrange(block.layout)):
        return block.with_layout(layout)
    return ListBlock(list(map(arrange, block.rows())))


def _first_refused(
    block: Block, arrange: Callable[[Any], Any]
) -> tuple[int, Any, Exception] | None:
    for index, record in enumerate(block.rows()):
        try:
            arrange(record)
        except Exception as error:
            return index, record, error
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
