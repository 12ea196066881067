"""`fetch`: adds to each record the bytes of the file that it names."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass
from typing import Any

from loader.plan import Context, Traits
from loader.records import Chunks, Position
from loader.stages.parts.call_window import CallWindow, Claim, Errand, Width
from loader.stages.parts.calling import Calling, as_chunks

# Beyond the second, slow links would more often be taken for dead, and sockets run short.
_TUNED = Width(32, 256)


@dataclass(frozen=True)
class Fetch(Calling):
    """Its call's function opens the stores, and gives a way to make the errand for a name."""

    field: str
    into: str

    signed = ("fetch", "field", "into")
    traits = Traits(
        holds_records=False, is_one_to_one=True, allows_rebatching=True, gives_data=True
    )

    async def chunks(self, context: Context, start: Position) -> Chunks:
        calls = self.call.parallelism
        width = Width(calls, calls) if isinstance(calls, int) else _TUNED
        meter = self.meter(context)
        meter.width_option = "concurrency"
        opening: AbstractAsyncContextManager[Callable[[Any], Errand]] = self.call.function(context)
        async with opening as errand_for:
            errands = self._errands(errand_for)
            window = CallWindow(self.call, errands, width, meter, context, self.budget(context))
            inputs = self.upstream.run(context, start)
            async with aclosing(as_chunks(inputs, aclosing(window.results(inputs)))) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _errands(self, errand_for: Callable[[Any], Errand]) -> Callable[[Any], Errand]:
        def errand(record: Any) -> Errand:
            if not isinstance(record, Mapping):
                raise TypeError(f"fetch needs named fields, not a {type(record).__name__} record")
            if self.field not in record:
                fields = ", ".join(map(repr, record))
                raise ValueError(f"there is no field {self.field!r}; the record has {fields}")
            found = errand_for(record[self.field])

            async def run(claim: Claim) -> dict[str, Any]:
                return {**record, self.into: await found.run(claim)}

            return Errand(run, found.lane, found.most)

        return errand
