"""`mix` of named sources, whose weights and sources may change at a resume.

Nothing in its positions or seeds depends on which other sources there are. A stage below that
reads its input again needs the draws as they were, so the job brings the earlier weights:
see `resume/weights.py`.
"""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

from loader.plan import Context, Stage
from loader.records import Chunk, Chunks, Indices, Position, SourceProgress, Wrapped
from loader.records.trail import EVERY_DRAW
from loader.stages.mix import AtRandom, Mix, budget_shares
from loader.stages.parts.inputs import Input
from loader.stages.parts.merge import Rule, merge


class _Phase(NamedTuple):
    stop: int  # It lasts until so many records have been drawn.
    rule: AtRandom
    is_endless: bool


class _InPhases(Rule):
    def __init__(self, phases: list[_Phase]) -> None:
        self._phases, self.stops_at_first = phases, phases[0].rule.stops_at_first

    async def candidates(self, inputs: Sequence[Input], alive: list[int]) -> list[int]:
        count = sum(each.drawn for each in inputs)
        while True:
            stop, rule, is_endless = self._phases[0]
            weighted = [index for index in alive if rule.weights[index]]
            if count < stop:
                return weighted
            if count == stop and not is_endless and await self._was_over(rule, inputs, alive):
                return []
            del self._phases[0]

    async def _was_over(self, rule: AtRandom, inputs: Sequence[Input], alive: list[int]) -> bool:
        """Tell whether the old weights had no more to give, since new ones must not revive it."""
        needed = [index for index in alive if rule.weights[index]]
        if self.stops_at_first:
            needed = rule.picks([each.drawn for each in inputs], 0, needed, 1).tolist()
        # A source that fails has not ended. It may be retired for that very reason.
        with suppress(Exception):
            for index in needed:
                if await inputs[index].has_more():
                    return False
            return True
        return False

    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        stop, rule, _ = self._phases[0]
        return rule.picks(drawn, ended, candidates, min(most, stop - sum(drawn)))


class _ByName(Wrapped, frozen=True):
    names: tuple[str, ...]

    def after(self, i: int) -> Position:
        merged = self.inner.after(i)
        entries = zip(self.names, merged["drawn"], merged["inputs"], strict=True)
        sources = {name: [drawn, position] for name, drawn, position in entries if drawn}
        return {"sources": sources, "ended": [self.names[index] for index in merged["ended"]]}

    def progress(self, i: int) -> SourceProgress:
        counts = self.inner.progress(i).drawn
        drawn = {name: counts[index] for index, name in enumerate(self.names) if counts[index]}
        return SourceProgress(drawn=drawn, last_draw=(sum(drawn.values()),))


@dataclass(frozen=True)
class NamedMix(Mix):
    names: tuple[str, ...]  # sorted, so that the order of the user's dict does not matter

    @property
    def named_plans(self) -> dict[str, Stage]:
        return dict(zip(self.names, self.plans, strict=True))

    @property
    def named_weights(self) -> dict[str, int]:
        return {name: w for name, w in zip(self.names, self.weights, strict=True) if w}

    def without_named_plans(self) -> Self:
        return replace(self, plans=(), weights=(), names=())

    def signature(self) -> list[Any]:
        return [*super().signature(), self.names]

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "names": self.names}

    def _phases(self, context: Context) -> list[_Phase]:
        seed, phases = context.seed(self.seed, "named mix", context.path), []
        latest = (*context.passes, EVERY_DRAW), self.named_weights
        for (*passes, stop), named in (*context.job.earlier_weights, latest):
            if tuple(passes) >= context.passes:
                then = replace(self, weights=tuple(named.get(name, 0) for name in self.names))
                rule = AtRandom(seed, then.weights, self.stop == "first")
                stop = stop if tuple(passes) == context.passes else EVERY_DRAW
                phases.append(_Phase(stop, rule, then.is_endless))
        return phases

    def _merge_start(self, start: Position) -> Position:
        saved = [start["sources"].get(name, (0, None)) for name in self.names]
        drawn, inputs = zip(*saved, strict=True)
        return {"inputs": inputs, "drawn": drawn, "ended": [*map(self.names.index, start["ended"])]}

    async def chunks(self, context: Context, start: Position) -> Chunks:
        phases, openers = self._phases(context), []
        heaviest = list(map(max, zip(*(phase.rule.weights for phase in phases), strict=True)))
        above = replace(context, job=replace(context.job, earlier_weights=()))
        for number, share in enumerate(budget_shares(above, heaviest)):
            name = self.names[number]
            inner = replace(self.within(share, number, f"{name}: "), path=(*context.path, name))
            openers.append(partial(self.plans[number].run, inner))
        merged = merge(openers, _InPhases(phases), start and self._merge_start(start))
        async with aclosing(merged):
            async for chunk in merged:
                yield Chunk(chunk.block, _ByName(chunk.trail, self.names))
