"""`interleave_datasets` and `concatenate_datasets`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from loader.hf import schemas
from loader.hf.features import Features
from loader.hf.formats import Format
from loader.hf.info import DatasetInfo
from loader.hf.iterable import IterableDataset
from loader.hf.merging import ALL, EACH_ONCE, FIRST
from loader.hf.pipeline import Pipeline
from loader.hf.recipes import Abreast, Concatenation, Interleaving, Recipe
from loader.hf.refusals import check_unset
from loader.stages.mix import in_units
from loader.util import arguments


def interleave_datasets(
    datasets: Sequence[IterableDataset],
    probabilities: Sequence[float] | None = None,
    seed: int | None = None,
    info: DatasetInfo | None = None,
    split: str | None = None,
    stopping_strategy: str = FIRST,
) -> IterableDataset:
    """Take rows from `datasets` in turn, or at random by `probabilities` and `seed` (default 0).

    The `stopping_strategy` "first_exhausted" ends with the first to run out. "all_exhausted"
    starts each again until all have run out, and "all_exhausted_without_replacement" gives each
    row once. A column that one lacks is None there. The result is the split named `split`.

    Features that disagree, or probabilities whose sum is not 1, are a ValueError. `info` is a
    NotImplementedError.
    """
    stop = arguments.choice("stopping_strategy", stopping_strategy, (FIRST, ALL, EACH_ONCE))
    parts, weights = _parts(datasets, info), None
    if probabilities is not None:
        shares = [arguments.not_negative("a probability", each) for each in probabilities]
        if len(shares) != len(parts) or not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise ValueError(f"{len(parts)} probabilities must add up to 1, unlike {shares}")
        if stop != FIRST and not all(shares):
            raise ValueError(f"with a probability of 0, {stop} would never end")
        weights = in_units(shares)
    own = arguments.integer("seed", seed or 0, None)
    joined = _stacked(parts, lambda recipes: Interleaving(recipes, stop, weights, own))
    return IterableDataset(joined.named(split))


def concatenate_datasets(
    dsets: Sequence[IterableDataset],
    info: DatasetInfo | None = None,
    split: str | None = None,
    axis: int = 0,
) -> IterableDataset:
    """Give the rows of `dsets` one after another, or with `axis=1` their columns side by side.

    A value that one lacks is None. The result is the split named `split`. Features that disagree,
    or with `axis=1` a repeated column, are a ValueError. `info` is a NotImplementedError.
    """
    parts = _parts(dsets, info)
    if axis == 0:
        joined = _stacked(parts, Concatenation)
    elif axis == 1:
        columns = [pair for part in parts for pair in (part.features or {}).items()]
        if len(features := Features(columns)) < len(columns):
            raise ValueError(f"a column is repeated among {[name for name, _ in columns]}")
        recipe, in_arrow = Abreast([p.recipe for p in parts]), all(p.in_arrow for p in parts)
        joined = Pipeline(recipe, None, features, in_arrow, node=parts[0].node)
    else:
        raise ValueError(f"axis must be 0 or 1, not {axis!r}")
    formats = {part.format for part in parts}
    joined = replace(joined, format=formats.pop() if len(formats) == 1 else Format)
    return IterableDataset(joined.named(split))


def _parts(datasets: Sequence[IterableDataset], info: DatasetInfo | None) -> list[Pipeline]:
    check_unset("call cast on the result to set its features", info=info)
    if not datasets or not all(isinstance(each, IterableDataset) for each in datasets):
        raise ValueError("pass a list of at least one IterableDataset of loader.hf")
    if len({each._pipeline.node for each in datasets}) > 1:
        raise ValueError("split all the data sets by node alike, or split the result")
    return [each._pipeline.with_known_features() for each in datasets]


def _stacked(parts: list[Pipeline], join: Callable[[list[Recipe]], Recipe]) -> Pipeline:
    """Give all the parts the same columns, with their files still encoded if all are."""
    features = Features(schemas.aligned([part.features or {} for part in parts]))
    decodes = any(part.stored is None or part.has_decoded for part in parts)
    alike = [replace(p, features=features, format=Format).cast(decodes=decodes) for p in parts]
    recipe, in_arrow = join([part.recipe for part in alike]), all(part.in_arrow for part in parts)
    return Pipeline(recipe, alike[0].stored, features, in_arrow, node=parts[0].node)
