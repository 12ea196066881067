"""What the batching stages share: how a group of records becomes a batch."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from loader.plan import Context, Transform
from loader.records import Block, Chunks, ColumnBlock, DeferredBlock, ListBlock
from loader.records.collate import collate
from loader.records.padding import checked_pad, padded
from loader.stages.parts.calling import as_chunks, gets_data
from loader.stages.parts.calls import Call, in_turn
from loader.util import arguments


@dataclass(frozen=True)
class Collation:
    function: Callable[[list[Any]], Any] | None = None
    pad: Any = None
    # The batches go straight to the caller, who may as well make each when it is wanted. Its
    # values are then used and freed while they are in the processor's cache.
    may_defer: bool = False

    @classmethod
    def of(cls, function: Callable[[list[Any]], Any] | None, pad: Any) -> "Collation":
        if function is not None:
            arguments.function("collate", function)
            if pad is not None:
                raise ValueError("give pad or collate, not both: collate gets the records as is")
        return cls(function, checked_pad(pad))

    def batches(self, step: Transform, context: Context, groups: Chunks) -> Chunks:
        """Each record of `groups` is a block, which becomes one batch."""
        label = str(step.label)
        if custom := self.function:
            guarded = replace(Call.of(label, custom), gets_data=gets_data(step, context))

            def collate_rows(block: Block) -> Any:
                with guarded.guard(rows := block.rows()):
                    return custom(rows)

            call = Call(guarded.label, collate_rows)
        elif self.pad is not None:
            call = Call(label, lambda block: padded(collate(block), self.pad))
        elif self.may_defer:
            # Groups in columns pass for their own results, and are collated when they are read.
            results = in_turn(Call(label, collate, several=_if_in_columns), groups)
            make = partial(step.meter(context).count_late, collate)
            return as_chunks(groups, aclosing(results), partial(_block_of, make))
        else:
            call = Call(label, collate)
        return as_chunks(groups, aclosing(in_turn(call, groups)))


def _if_in_columns(groups: list[Block]) -> list[Block] | None:
    """Only these are put off, since collating others may run a user's code or take long."""
    return groups if all(isinstance(group, ColumnBlock) for group in groups) else None


def _block_of(make: Callable[[Block], Any], results: list[Any]) -> Block:
    block = ListBlock(results)
    return DeferredBlock(block, make) if isinstance(results[0], ColumnBlock) else block
