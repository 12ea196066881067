"""The fluent plan."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from loader.decoders import Decoder, RecordDecoder
from loader.decoders import options as decoding
from loader.decoders.audio import Audio
from loader.decoders.images import Image
from loader.decoders.limits import MAX_DECODED_BYTES, MAX_PIXELS
from loader.decoders.video import Video
from loader.formats.example_parser import ExampleParser
from loader.links.download import Links, is_a_dead_link, patience
from loader.links.names import Folders
from loader.plan.stage import Stage, has_workers, source_of, with_default_order, with_source
from loader.records.collate import uncollate
from loader.runtime import counting
from loader.runtime.iterators import AsyncStreamIterator, StreamIterator
from loader.runtime.loop_thread import wait_for
from loader.runtime.ranks import Placement
from loader.runtime.runs import Runs
from loader.stages import columns
from loader.stages.batch import Batch
from loader.stages.batch_by_key import BatchByKey
from loader.stages.batch_by_length import BatchByLength
from loader.stages.decode import Decode, RandomDecode
from loader.stages.fetch import Fetch
from loader.stages.filter import Filter
from loader.stages.flat_map import FlatMap
from loader.stages.from_generator import FromGenerator
from loader.stages.interleave import Interleave
from loader.stages.map import Map, RandomMap, merge_result
from loader.stages.pack import packing
from loader.stages.parallel import Parallel
from loader.stages.parts.calls import Call
from loader.stages.parts.ring import INPUTS_AHEAD, RingOptions
from loader.stages.parts.shuffle_order import MAX_BUFFER_SIZE
from loader.stages.parts.skipping import is_of_the_record, skipping, skipping_damage
from loader.stages.prefetch import DEFAULT_DEPTH, Prefetch
from loader.stages.repeat import Repeat
from loader.stages.shuffle import Shuffle
from loader.stages.skip import Skip
from loader.stages.split import splits
from loader.stages.take import Take
from loader.stats.report import Stats
from loader.stores.base import READ_TIMEOUT, StoreOptions
from loader.util import arguments, extras
from loader.util.arguments import AUTOTUNE, Autotune
from loader.workers.pool import WorkerPool

if TYPE_CHECKING:
    from loader.integrations.dataloader.epochs import DataLoader
    from loader.integrations.torch import TorchDataset

_DEFAULT_CYCLE_LENGTH = 4  # It decides the order, so it cannot be the count of CPUs.
_ENGINES = {"process": "loader.workers.process", "ray": "loader.integrations.ray"}


class Stream:
    """A plan for producing records. Get one from `read` or `from_items`.

    Each method returns a new plan. Nothing is read until it is iterated, with `for` or
    `async for`, and it can be iterated any number of times.
    """

    def __init__(self, plan: Stage, epoch: int = 0, placement: Placement | None = None) -> None:
        self._runs = Runs(plan, placement, epoch)

    @property
    def _plan(self) -> Stage:
        return self._runs.plan

    def _with(self, plan: Stage) -> Stream:
        if self._runs.loaded:
            warnings.warn(
                "the loaded state stays with the stream that it was loaded into; "
                "call load_state_dict on the finished pipeline",
                stacklevel=3,
            )
        stream = Stream(plan, self._runs.epoch, self._runs.placement)
        stream._runs.deterministic = self._runs.deterministic
        stream._runs.made_from([self._runs])
        stream._runs.cuts = self._runs.cuts
        return stream

    def _cut(self, plan: Take | Skip) -> Stream:
        if self._runs.cuts is not None:
            self._runs.cuts.note(plan.signed[0], plan.n)
        stream = self._with(plan)
        stream._runs.cuts = None
        return stream

    @staticmethod
    def from_generator(
        fn: Callable[..., Any], gen_kwargs: Mapping[str, Any] | None = None
    ) -> Stream:
        """Stream what `fn(**gen_kwargs)` yields. It is plain or async.

        Lists among `gen_kwargs` are shards: `fn` is called for each item, in a list of one.
        """
        arguments.function("fn", fn)
        if not isinstance(gen_kwargs, Mapping | None):
            raise TypeError(f"gen_kwargs must be a dict, not {type(gen_kwargs).__name__}")
        return Stream(FromGenerator(fn, dict(gen_kwargs or {})))

    def shuffle(
        self, *, buffer_size: int = 1000, seed: int = 0, max_buffer_input_shards: int = 10
    ) -> Stream:
        """Permute the shards, interleave several, and mix their records through a buffer."""
        size = min(arguments.integer("buffer_size", buffer_size), MAX_BUFFER_SIZE)
        shards = arguments.integer("max_buffer_input_shards", max_buffer_input_shards)
        seed = arguments.integer("seed", seed, None)
        stream = self._with(Shuffle(self._plan, size, seed, shards))
        stream._runs.cuts = self._runs.cuts_when_shuffled
        return stream

    def map(
        self,
        fn: Callable[..., Any],
        *,
        num_parallel_calls: int | Autotune | None = None,
        batched: bool = False,
        batch_size: int = 1000,
        merge: bool = False,
        with_rng: bool = False,
        seed: int = 0,
        on_error: str = "raise",
        deterministic: bool = True,
    ) -> Stream:
        """Replace each record by `fn(record)`, in order. `fn` is plain or async.

        With `batched`, `fn` takes and returns columns. With `merge`, its dict is merged into
        the record. With `with_rng`, it also gets a NumPy generator seeded for that record.
        `on_error="skip"` drops and counts a record on which it fails. With `deterministic=False`,
        parallel calls give their results as they finish, and the stream has no state.
        """
        arguments.flag_or_default("deterministic", deterministic)
        if (skips := arguments.skips(on_error)) and batched:
            raise ValueError('with batched=True, on_error="skip" would drop whole batches')
        call = Call.mapping("map", fn, num_parallel_calls, merge_result if merge else None)
        call = replace(call, in_order=deterministic is not False)
        size = arguments.integer("batch_size", batch_size)
        seed = arguments.integer("seed", seed, None)
        plan = Batch(self._plan, size, is_undone=True) if batched else self._plan
        step = RandomMap(plan, call, seed) if with_rng else Map(plan, call)
        plan = skipping(step, is_of_the_record) if skips else step
        return self._with(FlatMap(plan, Call(call.label, uncollate)) if batched else plan)

    def filter(self, fn: Callable[[Any], Any]) -> Stream:
        """Keep the records for which `fn`, plain or async, is true."""
        return self._with(Filter(self._plan, Call.of("filter", fn)))

    def flat_map(self, fn: Callable[[Any], Any]) -> Stream:
        """Replace each record by the items of `fn(record)`, a plain or async iterable."""
        return self._with(FlatMap(self._plan, Call.of("flat_map", fn), _plan_to_flatten))

    def interleave(
        self,
        fn: Callable[..., Any],
        cycle_length: int | Autotune | None = None,
        block_length: int = 1,
        *,
        num_parallel_calls: int | Autotune | None = None,
        buffer_output_elements: int | Autotune | None = None,
        prefetch_input_elements: int | Autotune | None = None,
        deterministic: bool | None = None,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Stream:
        """Have the streams `fn(record, *args, **kwargs)` take turns, as in tf.data."""
        arguments.flag_or_default("deterministic", deterministic)
        optional = arguments.integer_or_default
        cycle = optional("cycle_length", cycle_length) or _DEFAULT_CYCLE_LENGTH
        block = arguments.integer("block_length", block_length)
        ahead = optional("prefetch_input_elements", prefetch_input_elements, 0)
        options = RingOptions(
            cycle_length=cycle,
            block_length=block,
            deterministic=self._runs.deterministic if deterministic is None else deterministic,
            parallel_calls=optional("num_parallel_calls", num_parallel_calls) or cycle,
            inputs_ahead=INPUTS_AHEAD if ahead is None else ahead,
            records_ahead=optional("buffer_output_elements", buffer_output_elements) or 2 * block,
        )
        function = partial(_with_more, fn, tuple(args), dict(kwargs or {}))
        call = replace(Call.of("interleave", fn), function=function)
        return self._with(Interleave(self._plan, call, _inner_plan, options, deterministic is None))

    def with_options(self, *, deterministic: bool | None = None) -> Stream:
        """Set the default for every `read` and `interleave` of the pipeline, before or after."""
        arguments.flag_or_default("deterministic", deterministic)
        if deterministic is None:
            return self._with(self._plan)
        stream = self._with(with_default_order(self._plan, deterministic))
        stream._runs.deterministic = deterministic
        return stream

    def decode(
        self,
        image: Image | str | None = "rgb8",
        *,
        image_size: int | tuple[int, int] | None = None,
        audio: Audio | bool = True,
        video: Video | bool = True,
        class_names: bool = False,
        allow_pickle: bool = False,
        decoders: Mapping[str, Decoder | None] | None = None,
        num_parallel_calls: int | Autotune | None = None,
        on_error: str | None = None,
        max_pixels: int = MAX_PIXELS,
        max_decoded_bytes: int = MAX_DECODED_BYTES,
    ) -> Stream:
        """Decode each field by the extension in its name, and the Hub's media columns.

        `image_size` resizes images to (height, width), which is faster than doing so afterwards.
        `decoders` has your own functions of the bytes, by extension or field name. They,
        `image`, `audio` and `video` also take an `Image`, an `Audio` or a `Video`.
        `on_error="skip"` drops and counts a damaged record. By default, its source decides.
        """
        skips = None if on_error is None else arguments.skips(on_error)
        by_kind, own = decoding.by_kind(image, image_size, audio, video), decoding.own(decoders)
        limits = decoding.limits(max_pixels, max_decoded_bytes, *by_kind.values(), *own.values())
        decoder = RecordDecoder(
            by_kind, own, limits, class_names=class_names, allow_pickle=allow_pickle is True
        )
        call, seed = Call.mapping("decode", decoder, num_parallel_calls), decoder.seed
        step = Decode(self._plan, call) if seed is None else RandomDecode(self._plan, call, seed)
        return self._with(skipping_damage(step, skips))

    def fetch(
        self,
        field: str,
        into: str,
        *,
        base: str | os.PathLike[str] | None = None,
        allow: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        concurrency: int | Autotune = AUTOTUNE,
        on_error: str = "raise",
        connections_per_host: int | None = None,
        timeout: float | None = None,
        max_bytes: int = 512 << 20,
        retries: int | None = None,
        headers: Mapping[str, str] | None = None,
        token: str | bool | None = None,
        anonymous: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Stream:
        """Put the bytes of the file that `field` names into the field `into`, in order.

        Relative names are under `base`. Others must be under `base` or a folder in `allow`, or be
        HTTP(S) URLs of public addresses. `headers` and credentials go only to those folders.
        `on_error="skip"` drops a record whose file cannot be had, and counts it by cause.
        `timeout` and `max_bytes` are for one file. docs/links.md describes all options.
        """
        field, into = arguments.field_names("fetch", [field, into])
        skips = arguments.skips(on_error)
        timeout, retries = patience(skips, timeout, retries)
        links = Links(
            Folders.of(base, allow),
            StoreOptions.of(
                min(timeout, READ_TIMEOUT), retries, headers, token, anonymous, storage_options
            ),
            into,
            timeout,
            arguments.integer("max_bytes", max_bytes),
            arguments.integer_or_default("connections_per_host", connections_per_host),
        )
        calls = arguments.integer_or_default("concurrency", concurrency) or AUTOTUNE
        call = Call(f"fetch({field})", links.opened, parallelism=calls)
        step = Fetch(self._plan, call, field, into)
        return self._with(skipping(step, is_a_dead_link) if skips else step)

    def parse_example(self, features: Mapping[str, Any] | None = None) -> Stream:
        """Parse `tf.train.Example` or `SequenceExample` records, or batches of them.

        `features` gives, by name, a dtype or a dict of `dtype`, `shape` and `default`.
        """
        parser = ExampleParser(features)
        parse = Map(self._plan, Call("parse_example", parser, several=parser.several))
        return self._with(skipping_damage(parse))

    def _fields(self, label: str, arrange: Callable[..., Any], *settings: Any) -> Stage:
        return columns.Fields(self._plan, Call(label, partial(arrange, *settings)))

    def to_tuple(self, *fields: str) -> Stream:
        """Make each record a tuple of these fields. `"jpg;png"` takes the first that exists."""
        names = arguments.field_names("to_tuple", *fields)
        return self._with(self._fields("to_tuple", columns.to_tuple, names))

    def select_columns(self, column_names: str | Iterable[str], *more: str) -> Stream:
        """Keep only these fields, in this order."""
        names = arguments.field_names("select_columns", column_names, *more)
        return self._with(self._fields("select_columns", columns.select, names))

    def remove_columns(self, column_names: str | Iterable[str], *more: str) -> Stream:
        """Drop these fields from the records that have them."""
        names = arguments.field_names("remove_columns", column_names, *more)
        return self._with(self._fields("remove_columns", columns.remove, names))

    def rename_column(self, original_column_name: str, new_column_name: str) -> Stream:
        names = arguments.field_names("rename_column", [original_column_name, new_column_name])
        return self._with(self._fields("rename_column", columns.rename, *names))

    def batch(
        self,
        size: int,
        *,
        drop_last: bool = False,
        collate: Callable[[list[Any]], Any] | None = None,
        pad: Any = None,
    ) -> Stream:
        """Join records into columns, or into `collate(list_of_records)`.

        `pad`, a value or a dict by field, fills ragged sequences up to the batch's longest.
        """
        return self._with(Batch.of(self._plan, size, drop_last, collate, pad))

    def batch_by_length(
        self,
        length: str | Callable[[Any], int],
        max_tokens: int,
        *,
        buffer_size: int,
        pad: Any = None,
        collate: Callable[[list[Any]], Any] | None = None,
        seed: int = 0,
    ) -> Stream:
        """Batch records of like length, so that count times longest is at most `max_tokens`.

        `length` is a field, whose number or length counts, or a function. A longer record is
        alone. The batches of each `buffer_size` records come in a seeded random order.
        """
        return self._with(
            BatchByLength.of(self._plan, length, max_tokens, buffer_size, pad, collate, seed)
        )

    def batch_by_key(
        self,
        key: str | Callable[[Any], Any],
        size: int,
        *,
        buffer_size: int,
        pad: Any = None,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> Stream:
        """Batch records with equal keys. `key` is a field or a function.

        A rare key waits for no more than `buffer_size` records, and then leaves as a short batch.
        """
        return self._with(BatchByKey.of(self._plan, key, size, buffer_size, pad, collate))

    def take(self, n: int) -> Stream:
        return self._cut(Take(self._plan, arguments.integer("n", n, 0)))

    def skip(self, n: int) -> Stream:
        return self._cut(Skip(self._plan, arguments.integer("n", n, 0)))

    def split(
        self,
        fractions: Iterable[float],
        *,
        key: str | Callable[[Any], Any] = "__key__",
        seed: int = 0,
    ) -> list[Stream]:
        """Return a stream for each fraction, by a hash of a field's value or a function's.

        A record is in the same one for any order, epoch, layout and arrangement of the files.
        """
        return [self._with(part) for part in splits(self._plan, fractions, key, seed)]

    def repeat(self, times: int | None = None) -> Stream:
        """Make `times` passes, or endless ones, each shuffled anew."""
        times = None if times is None else arguments.integer("times", times, 0)
        return self._with(Repeat(self._plan, times))

    def prefetch(self, n: int | Autotune) -> Stream:
        """Prepare `n` records or batches in the background. The output stays the same."""
        depth = DEFAULT_DEPTH if n is AUTOTUNE else arguments.integer("n", n)
        return self._with(Prefetch(self._plan, depth))

    def pack(
        self,
        length: int,
        field: str | Sequence[str],
        *,
        pad: int | Mapping[str, Any] | None = None,
        split: bool = True,
        buffer_size: int = 1000,
    ) -> Stream:
        """Join the token sequences in one field or several into rows of `length`.

        `segment_ids` and `position_ids` mark the documents. A row may be short, unless `pad`, a
        value or a dict by field, fills it. With `split=False`, documents stay whole and are
        fitted together from `buffer_size` of them; only one longer than a row is cut.
        """
        return self._with(packing(self._plan, length, field, pad, split, buffer_size))

    def distribute(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        partitions: int | None = None,
    ) -> Stream:
        """Keep this rank's share. By default, torch.distributed or the environment tells which.

        With `partitions`, the pipeline runs once for each, and the ranks share those. Each step
        then has the same elements on any count of ranks that divides it.
        """
        if self._runs.placement:
            raise ValueError("this stream is distributed already")
        stream = self._with(self._plan)
        stream._runs.placement = Placement.of(rank, world_size, partitions)
        return stream

    def reshard(self, pieces: int | None = None) -> Stream:
        """Split each shard into `pieces`. By default: row groups, or 64 MiB of other formats."""
        pieces = None if pieces is None else arguments.integer("pieces", pieces)
        return self._with(with_source(self._plan, lambda source: source.resharded(pieces)))

    def parallel(self, workers: int, *, engine: str = "process") -> Stream:
        """Run all the stages so far in `workers` processes or Ray actors, each on its share.

        The processes wait for the next epoch, and end when the stream is dropped.
        """
        workers = arguments.integer("workers", workers)
        if has_workers(self._plan):
            raise ValueError("this stream is parallel already")
        run = extras.imported(_ENGINES[arguments.choice("engine", engine, _ENGINES)]).run
        # Ready records wait in the iterator's queue, so a step never waits for the loop.
        return self._with(
            Prefetch(Parallel(self._plan, workers, run, WorkerPool(workers)), depth=2)
        )

    def to_dataloader(
        self,
        *,
        steps: int | None = None,
        uneven: str = "stop",
        device: Any = None,
        pin_memory: bool = False,
        group: Any = None,
        state_timeout: float = 30,
        partitions: int | None = None,
    ) -> DataLoader:
        """Return a loader of this rank's batches as torch tensors. Each `for` is an epoch.

        When one rank runs out before the others, `uneven` says to "stop", to "pad" or to "ignore"
        that. With `steps`, the stream is endless and an epoch has that many. `group` is the
        data-parallel group. `state_dict` waits `state_timeout` seconds for the other ranks.
        `partitions` is that of `distribute`.
        """
        from loader.integrations.dataloader import plan
        from loader.integrations.dataloader.epochs import DataLoader, Options

        tensors = extras.imported("loader.integrations.dataloader.tensors")
        options = Options(
            steps=None if steps is None else arguments.integer("steps", steps),
            uneven=arguments.choice("uneven", uneven, ("stop", "pad", "ignore")),
            group=group,
            has_a_device=device is not None,
            state_timeout=arguments.positive("state_timeout", state_timeout),
        )
        placement = plan.placed(self._runs.placement, group, partitions)
        is_partitioned = bool(placement.partitions)
        runs = self._with(plan.endless(self._plan, is_partitioned) if steps else self._plan)._runs
        runs.placement = placement
        return DataLoader(runs, tensors.Transfer(device, bool(pin_memory)), options)

    def to_torch(self) -> TorchDataset:
        """Return an IterableDataset that splits itself among a DataLoader's workers."""
        torch = extras.imported("loader.integrations.torch")
        if not isinstance(self._runs, torch.SharedRuns):
            self._runs = torch.SharedRuns(self._runs)
        dataset: TorchDataset = torch.TorchDataset(self._runs)
        return dataset

    @property
    def num_shards(self) -> int:
        """Count the shards of all ranks, with the pieces of `reshard`. This may list files."""
        return len(source_of(wait_for(self._plan.listed)).shard_names())

    def count(self) -> int:
        """Count the elements over all ranks: from footers and sizes, or else by reading."""
        runs = self._runs
        return counting.exact(runs.plan, runs.epoch, runs.consumer().ranks, runs.partitions)

    def set_epoch(self, n: int) -> None:
        """Add `n` to every seed, and deal anew. A loaded state of another epoch is dropped."""
        self._runs.set_epoch(arguments.integer("n", n, 0))

    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON dict that describes what the latest iterator has handed out."""
        return self._runs.state_dict()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Set the state's epoch, and make the next iteration continue where it was taken.

        With the list of all ranks' states, the counts of ranks and workers may have changed.
        """
        self._runs.load(state)

    def stats(self) -> Stats:
        """Return the latest iterator's counts and times. Printed, they name the bottleneck."""
        return self._runs.stats()

    def __iter__(self) -> StreamIterator:
        return StreamIterator(self._runs.start())

    def __aiter__(self) -> AsyncStreamIterator:
        return AsyncStreamIterator(self._runs.start())

    def __len__(self) -> int:
        """Raise with advice, since a DataLoader or a Trainer asks this of a stream first."""
        raise TypeError(
            "a Stream has no len(). To train on it, call stream.batch(n).to_dataloader(); for a "
            "torch DataLoader, to_torch(); for transformers.Trainer, use "
            "loader.integrations.transformers.TrainerMixin"
        )

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {"_runs": copy.copy(self._runs)}

    def __repr__(self) -> str:
        kinds = [type(stage).__name__ for stage in self._plan.lineage()]
        return f"<Stream {' -> '.join(reversed(kinds))}>"


def _with_more(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], record: Any
) -> Any:
    return function(record, *args, **kwargs)


def _inner_plan(stream: Any) -> Stage:
    if not isinstance(stream, Stream):
        kind = type(stream).__name__
        raise TypeError(f"the function must return a Stream, not {kind}; try loader.from_items")
    if stream._runs.placement or has_workers(stream._plan):
        raise ValueError("call distribute and parallel on the outer stream")
    stream._runs.note_an_inner_run()
    return stream._plan


def _plan_to_flatten(result: Any) -> tuple[Stage, int] | None:
    """Return a stream's plan and epoch, unless it has ranks, workers or a state of its own."""
    if not isinstance(result, Stream):
        return None
    runs = result._runs
    if not runs.consumer().is_alone or runs.partitions or runs.loaded or has_workers(runs.plan):
        return None
    runs.note_an_inner_run()
    return runs.plan, runs.epoch
