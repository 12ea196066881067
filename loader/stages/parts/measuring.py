"""Finding something out about each record of a chunk, such as its length or its key."""

from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from loader.plan import Context, Transform
from loader.records import CHUNK_RECORDS, Chunk, Chunks, ColumnBlock
from loader.stages.parts.calling import gets_data
from loader.stages.parts.calls import Call, in_turn


def field_of(record: Any, name: str) -> Any:
    if not isinstance(record, Mapping):
        raise TypeError(f"a {type(record).__name__} record has no named fields")
    if name not in record:
        raise KeyError(f"no field {name!r}; the record has {', '.join(map(str, record))}")
    return record[name]


async def results_of(
    call: Call, chunk: Chunk, fields: tuple[str, ...] = ()
) -> tuple[list[Any], Exception | None]:
    """Return the results for the records before any that fails, and its error.

    If the function reads only `fields`, the other columns need not become Python's objects.
    """
    block = chunk.block
    if fields and isinstance(block, ColumnBlock) and not block.is_plain:
        layout = block.layout
        if all(name in layout for name in fields):
            kept = {name: layout[name] for name in (*fields, "__key__") if name in layout}
            chunk = Chunk(block.with_layout(kept), chunk.trail)

    async def slices() -> Chunks:
        for start in range(0, len(chunk), CHUNK_RECORDS):
            yield chunk.slice(start, start + CHUNK_RECORDS)

    results: list[Any] = []
    try:
        async with aclosing(slices()) as inputs, aclosing(in_turn(call, inputs)) as stretches:
            async for _, some in stretches:
                results += some
    except Exception as error:
        return results, error
    return results, None


@dataclass(frozen=True)
class Measure:
    """An argument that is a field's name or a function of the record."""

    field: str | None
    call: Call

    @classmethod
    def of(cls, stage: str, name: str, given: Any) -> "Measure":
        if isinstance(given, str):
            return cls(given, Call(stage, lambda record: field_of(record, given)))
        if not callable(given):
            raise TypeError(f"{name} must be a field's name or a function, not {given!r}")
        return cls(None, Call.of(stage, given))

    async def values(
        self, step: Transform, context: Context, chunk: Chunk, check: Callable[[Any], Any]
    ) -> tuple[list[Any], Exception | None]:
        call = replace(self.call, finish=lambda _, value: check(value))
        if self.field is not None:
            return await results_of(call, chunk, (self.field,))
        return await results_of(replace(call, gets_data=gets_data(step, context)), chunk)
