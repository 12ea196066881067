"""Streams that draw on other streams."""

from collections.abc import Iterable

from loader.api.stream import Stream
from loader.plan.stage import has_workers
from loader.stages.mix import WEIGHT_UNITS, Mix
from loader.util import arguments


def mix(
    streams: Iterable[Stream],
    weights: Iterable[float] | None = None,
    *,
    seed: int = 0,
    stop: str = "first",
) -> Stream:
    """Draw each record from one of `streams`, at random by `weights`.

    It ends when the `"first"` stream runs out, or when `"all"` have. None is restarted: `repeat`
    those that should be.
    """
    given = list(streams) if not isinstance(streams, Stream) else [None]
    runs = [stream._runs for stream in given if isinstance(stream, Stream)]
    if len(runs) < len(given):
        raise TypeError("mix takes a list of streams")
    if not runs:
        raise ValueError("mix needs at least one stream")
    if len({run.placement for run in runs}) > 1:
        raise ValueError("distribute all the streams alike, or call distribute on the mix")
    if any(has_workers(run.plan) for run in runs):
        raise ValueError("call parallel on the mix, not on its streams")
    if any(run.loaded for run in runs):
        raise ValueError("call load_state_dict on the finished pipeline, not on a part of a mix")
    weights = [1] * len(runs) if weights is None else weights
    shares = [arguments.positive("a weight", weight) for weight in weights]
    if len(shares) != len(runs):
        raise ValueError(f"there are {len(runs)} streams and {len(shares)} weights")
    plan = Mix(
        plans=tuple(run.plan for run in runs),
        weights=tuple(max(1, round(share / max(shares) * WEIGHT_UNITS)) for share in shares),
        seed=arguments.integer("seed", seed, None),
        stop=arguments.choice("stop", stop, ("first", "all")),
    )
    mixed = Stream(plan, max(run.epoch for run in runs), runs[0].placement)
    mixed._runs.made_from(runs)
    return mixed
