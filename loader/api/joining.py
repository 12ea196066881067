"""Streams that draw on other streams."""

from collections.abc import Iterable, Mapping
from typing import Any

from loader.api.stream import Stream
from loader.plan import Stage
from loader.plan.stage import has_workers
from loader.runtime.runs import Runs
from loader.stages.concat import Concat
from loader.stages.mix import Mix, in_units
from loader.stages.named_mix import NamedMix
from loader.util import arguments


def mix(
    streams: Iterable[Stream] | Mapping[str, Stream],
    weights: Iterable[float] | Mapping[str, float] | None = None,
    *,
    seed: int = 0,
    stop: str = "first",
) -> Stream:
    """Draw each record from one of several streams, at random.

    No stream is restarted, so `repeat` those that should go round. If the streams have names, a
    resume may change the weights, add streams, and retire one with a weight of 0.

    Args:
        streams: A list of streams, or a dict of them by name.
        weights: How often each is drawn, as a list or a dict to match `streams`. They need not add
            up to 1, and only those in a dict may be 0. None makes them equal.
        seed: Decides the draws, together with the epoch.
        stop: `"first"` ends when a stream that has run out is drawn. `"all"` goes on with the rest,
            until all have run out.

    Raises:
        TypeError: One of `streams` is no stream, or only one of `streams` and `weights` is a dict.
        ValueError: There are no streams, or the weights do not fit them. Or a stream is parallel,
            has a loaded state or is distributed unlike the others; do those on the mix.
    """
    seed = arguments.integer("seed", seed, None)
    stop = arguments.choice("stop", stop, ("first", "all"))
    if isinstance(streams, Mapping):
        if not all(isinstance(name, str) for name in streams):
            raise TypeError(f"the names of a mix must be strings, not {list(streams)!r}")
        names = tuple(sorted(streams))
        runs = _parts("mix", [streams[name] for name in names])
        units = in_units(_named_weights(names, weights))
        return _joined(NamedMix(_plans(runs), units, seed, stop, names), runs)
    runs = _parts("mix", streams)
    if isinstance(weights, Mapping):
        raise TypeError("weights by name need streams by name: pass a dict of streams")
    given = [1] * len(runs) if weights is None else weights
    shares = [arguments.positive("a weight", weight) for weight in given]
    if len(shares) != len(runs):
        raise ValueError(f"there are {len(runs)} streams and {len(shares)} weights")
    return _joined(Mix(_plans(runs), in_units(shares), seed, stop), runs)


def concat(streams: Iterable[Stream]) -> Stream:
    """Give the records of several streams, one stream after another.

    Args:
        streams: A list of streams. Ranks and workers share each of them.

    Raises:
        TypeError: One of them is no stream.
        ValueError: There are no streams, or one before the last is endless. Or a stream is
            parallel, has a loaded state or is distributed unlike the others; do those on the
            result.
    """
    runs = _parts("concat", streams)
    for number, run in enumerate(runs[:-1]):
        if run.plan.is_endless:
            raise ValueError(f"stream {number} is endless, so those after it would never be read")
    return _joined(Concat(_plans(runs)), runs)


def _named_weights(names: tuple[str, ...], weights: Any) -> list[float]:
    weights = dict.fromkeys(names, 1) if weights is None else weights
    if not isinstance(weights, Mapping):
        raise TypeError("streams by name need weights by name: pass a dict of weights")
    for name in (*names, *weights):
        if name not in weights or name not in names:
            raise ValueError(
                f"there is no {'stream' if name in weights else 'weight'} for {name!r}"
            )
    shares = [arguments.not_negative(f"the weight of {name!r}", weights[name]) for name in names]
    if not any(shares):
        raise ValueError("at least one weight must be positive")
    return shares


def _parts(name: str, streams: Iterable[Stream]) -> list[Runs]:
    given = list(streams) if not isinstance(streams, Stream) else [None]
    runs = [stream._runs for stream in given if isinstance(stream, Stream)]
    if len(runs) < len(given):
        raise TypeError(f"{name} takes a list of streams")
    if not runs:
        raise ValueError(f"{name} needs at least one stream")
    if len({run.placement for run in runs}) > 1:
        raise ValueError(f"distribute all the streams alike, or call distribute on the {name}")
    if any(has_workers(run.plan) for run in runs):
        raise ValueError(f"call parallel on the {name}, not on its streams")
    if any(run.loaded for run in runs):
        raise ValueError(
            f"call load_state_dict on the finished pipeline, not on a part of a {name}"
        )
    return runs


def _plans(runs: list[Runs]) -> tuple[Stage, ...]:
    return tuple(run.plan for run in runs)


def _joined(plan: Stage, runs: list[Runs]) -> Stream:
    stream = Stream(plan, max(run.epoch for run in runs), runs[0].placement)
    stream._runs.made_from(runs)
    return stream
