"""`loader shuffle-report`: whether a shuffle really mixes the labels."""

import json
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from loader.api.stream import Stream
from loader.cli import common
from loader.cli.label_mix import LabelMix, as_text, draw
from loader.cli.source import SourceArguments
from loader.formats.example_parser import ExampleParser
from loader.plan import chained, steps_of
from loader.util import extras

_WELL_MIXED, _PARTLY_MIXED = 0.02, 0.2  # Each is the most clumping for its verdict.
_PERFECT_TRIES = 8


def shuffle_report(
    source: SourceArguments,
    label: Annotated[str, typer.Option(help="The field; or json.name, within a JSON field.")],
    buffer_size: Annotated[
        int | None, typer.Option(min=1, help="Records in the buffer: 1000, or a config's.")
    ] = None,
    input_shards: Annotated[
        int, typer.Option(min=1, help="Shards that feed the buffer at once.")
    ] = 10,
    batch_size: Annotated[int, typer.Option(min=2, help="Records in a batch.")] = 64,
    seed: common.Seed = 0,
    count: Annotated[
        int | None, typer.Option("-n", "--count", min=2, help="Stop after this many records.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Also draw it, to a PNG, SVG or PDF.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 unless well mixed.")
    ] = False,
    as_json: common.AsJson = False,
) -> None:
    """Show the label mix over successive batches, beside that of a perfect shuffle."""
    if plot:  # Fail before the long read.
        extras.imported("matplotlib")
        if not plot.parent.is_dir():
            raise ValueError(f"there is no folder {plot.parent} for the plot")
    stream = common.listed(source.stream())
    files = common.files_of(stream)
    # Run a config's stages for one pass, and only as far as its batch.
    steps = takewhile(lambda s: not s.traits.gives_batches, steps_of(stream._plan))
    stream = Stream(chained(files, [step for step in steps if not step.traits.repeats]))
    stream = stream.map(partial(_label_of, label))
    if buffer_size and _last_shuffle(stream):
        raise ValueError(f"set buffer_size in {source.urls[0]}, not on the command line")
    if buffer_size or not source.is_config:
        size = buffer_size or 1000
        stream = stream.shuffle(buffer_size=size, seed=seed, max_buffer_input_shards=input_shards)
    shuffle = _last_shuffle(stream)
    with closing(common.tracked(stream, "Reading")) as labels:
        mix = _numbered(islice(labels, count), batch_size)

    verdict, is_whole = _verdict(mix), len(mix.labels) != count
    perfect, clumping = mix.perfectly_shuffled(), mix.clumping()
    advice = _advice(stream, shuffle, mix, verdict, is_whole)
    title = f"buffer_size={shuffle['buffer_size']:,}" if shuffle else "No shuffle"
    if plot:
        draw(mix, title, plot)
    if as_json:
        facts = {
            "records": len(mix.labels),
            "labels": dict(zip(mix.names, np.bincount(mix.labels).tolist(), strict=True)),
            "buffer_size": shuffle.get("buffer_size"),
            "batch_size": batch_size,
            "clumping": clumping,
            "labels_per_batch": mix.labels_per_batch(),
            "perfect_labels_per_batch": perfect.labels_per_batch(),
            "verdict": verdict,
            "advice": advice,
        }
        common.say_json(facts)
    else:
        lines = [
            f"{len(mix.labels):,} records, {len(mix.names):,} label(s), {title}\n",
            *as_text(mix),
            f"\nLabels in a batch of {batch_size}: {mix.labels_per_batch():.1f}; "
            f"in a perfect shuffle, {perfect.labels_per_batch():.1f}",
            f"Clumping: {clumping:.2f}, where 0 is a perfect shuffle and 1 is sorted by label",
            f"Verdict: {verdict}",
            *(f"- {each}" for each in advice),
        ]
        common.say("\n".join(lines))
    if strict and verdict != "well mixed":
        raise typer.Exit(1)


def _last_shuffle(stream: Stream) -> dict[str, Any]:
    """Return its arguments, or none if the stream is not shuffled."""
    return next((s.settings() for s in stream._plan.lineage() if s.traits.shuffles), {})


def _label_of(name: str, record: Any) -> str:
    value = ExampleParser(None)(record) if isinstance(record, bytes) else record
    for part in [name] if isinstance(value, Mapping) and name in value else name.split(".", 1):
        value = json.loads(value) if isinstance(value, bytes) else value
        if not isinstance(value, Mapping) or part not in value:
            found = ", ".join(map(str, value)) if isinstance(value, Mapping) else "no fields"
            raise ValueError(f"--label: there is no field {part!r}; the record has {found}")
        value = value[part]
    if name == "label" and isinstance(record, Mapping):
        value = record.get("label_name", value)
    if isinstance(value, list | np.ndarray) and len(value) == 1:
        [value] = value
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _numbered(labels: Iterable[str], batch_size: int) -> LabelMix:
    numbers: dict[str, int] = {}
    found = np.fromiter((numbers.setdefault(label, len(numbers)) for label in labels), np.int64)
    if len(found) < 2:
        raise ValueError(f"there are {len(found)} record(s), too few to report on")
    counts, names = np.bincount(found).tolist(), list(numbers)
    order = sorted(range(len(names)), key=lambda number: (-counts[number], names[number]))
    return LabelMix(np.argsort(order)[found], [names[number] for number in order], batch_size)


def _verdict(mix: LabelMix) -> str:
    if not 1 < len(mix.names) <= len(mix.labels) / 2:
        return "cannot tell"
    luck = max(mix.perfectly_shuffled(seed).clumping() for seed in range(_PERFECT_TRIES))
    excess = mix.clumping() - luck
    if excess <= _WELL_MIXED:
        return "well mixed"
    return "partly mixed" if excess <= _PARTLY_MIXED else "poorly mixed"


def _advice(
    stream: Stream, shuffle: dict[str, Any], mix: LabelMix, verdict: str, is_whole: bool
) -> list[str]:
    advice = [] if is_whole else ["Labels further on were not seen: run it without --count."]
    if verdict == "cannot tell":
        return [*advice, "Choose a --label that has several values, each in many records."]
    if verdict == "well mixed":
        return advice
    if not shuffle:
        return [*advice, "Add a shuffle stage."]
    files, pieces = common.files_of(stream), stream.num_shards
    cycle = shuffle["max_buffer_input_shards"]
    advice.append(
        f"Labels come in runs that are longer than the buffer. A larger buffer_size helps, and "
        f"{len(mix.labels):,} is a perfect shuffle."
    )
    if pieces > (files.cycle_length or cycle):
        option = "cycle_length" if files.cycle_length else "max_buffer_input_shards"
        advice.append(f"Read more of the {pieces:,} shards at once: raise {option}.")
    elif all(map(files.can_split, files.shards)):
        each = max(2, -(-min(max(cycle, 2 * len(mix.names)), 100) // len(files.shards)))
        advice.append(
            f"With no more memory, read from several places at once: reshard({each}) before "
            f"shuffle(max_buffer_input_shards={each * len(files.shards)})."
        )
    return [*advice, "Or shuffle the files once: loader convert SRC DST --shuffle."]
