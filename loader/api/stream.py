"""The fluent plan."""

from __future__ import annotations

import copy
import os
import sys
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
    """A plan for producing records. Get one from `read`, `from_items` or `load_dataset`.

    A method that adds a stage returns a new stream, and leaves this one as it is. Nothing is read
    until you iterate, with `for` or `async for`, and you can iterate any number of times. A stream
    has no `len()`; use `count` instead.

    A bad argument raises `TypeError` or `ValueError` at the call. Errors that depend on the records
    come while you iterate. An error in your own function keeps its type, and gains a note that
    names the record.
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
        """Stream what a generator function yields.

        Args:
            fn: A plain or async generator function. It is called anew for each epoch.
            gen_kwargs: The keyword arguments for `fn`, or None for none. Lists among them are
                shards: `fn` is called once for each item, which it gets in a list of one.

        Raises:
            ValueError: The lists in `gen_kwargs` differ in length.
        """
        arguments.function("fn", fn)
        if not isinstance(gen_kwargs, Mapping | None):
            raise TypeError(f"gen_kwargs must be a dict, not {type(gen_kwargs).__name__}")
        return Stream(FromGenerator(fn, dict(gen_kwargs or {})))

    def shuffle(
        self, *, buffer_size: int = 1000, seed: int = 0, max_buffer_input_shards: int = 10
    ) -> Stream:
        """Permute the shards, read several in turn, and mix their records through a buffer.

        Args:
            buffer_size: How many records the next one is drawn from. A larger buffer mixes better,
                and takes more memory.
            seed: Decides the order, together with the epoch.
            max_buffer_input_shards: How many shards feed the buffer at once, unless `read` was
                given a `cycle_length`.
        """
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
        """Replace each record by `fn(record)`.

        Args:
            fn: A plain or async function.
            num_parallel_calls: How many calls run at once: on threads for a plain function, and as
                tasks for an async one. `AUTOTUNE` finds the number as it runs. With None, the calls
                run one at a time on the event loop.
            batched: If true, `fn` takes a batch of columns. It returns columns or a list, of any
                length, which become records again.
            batch_size: How many records such a batch has.
            merge: If true, the dict that `fn` returns is merged into the record.
            with_rng: If true, the call is `fn(record, rng)`. That is a NumPy generator, which draws
                the same numbers for this record after a resume.
            seed: Seeds `rng`, together with the epoch and the record's place in the stream.
            on_error: `"raise"` passes on an error of `fn`. `"skip"` drops the record and counts it
                in `stats`, unless the error is an `ImportError` or a `MemoryError`.
            deterministic: If false, parallel calls give their results as they finish, and the
                stream has no state.

        Raises:
            ValueError: `batched` is combined with `on_error="skip"`.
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
        """Keep the records for which `fn(record)` is true.

        Args:
            fn: A plain or async function.
        """
        return self._with(Filter(self._plan, Call.of("filter", fn)))

    def flat_map(self, fn: Callable[[Any], Any]) -> Stream:
        """Replace each record by the items of `fn(record)`.

        Args:
            fn: A plain or async function. It returns a plain or async iterable, a stream, or a dict
                of columns.
        """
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
        """Make a stream from each record, and have several of those take turns, as tf.data does.

        Args:
            fn: A plain or async function. `fn(record, *args, **kwargs)` returns a `Stream`.
            cycle_length: How many streams take turns. None and `AUTOTUNE` mean 4.
            block_length: How many records a stream gives in each turn.
            num_parallel_calls: How many of those streams are read at one moment. None and
                `AUTOTUNE` mean all of them.
            buffer_output_elements: How many records each open stream reads ahead. None and
                `AUTOTUNE` mean two blocks.
            prefetch_input_elements: How many further streams are opened early. None and `AUTOTUNE`
                mean 2.
            deterministic: If false, records come from whichever stream is ready, and there is no
                state. None means true, unless `with_options` says otherwise.
            args: Further positional arguments for `fn`.
            kwargs: Keyword arguments for `fn`, or None for none.

        Raises:
            TypeError: While you iterate, `fn` returns something other than a `Stream`.
            ValueError: While you iterate, `fn` returns a distributed or parallel stream.
        """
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
        """Set a default for every `read` and `interleave` of the pipeline, before or after.

        Args:
            deterministic: If false, they give whichever records are ready, and the stream has no
                state. None changes nothing.
        """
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
        """Turn the bytes in each field into a value, by the extension in the field's name.

        The image, audio and video columns of Hugging Face data sets are decoded too. Other fields
        stay as they are.

        Args:
            image: An `Image`, or just its mode. None leaves images as bytes.
            image_size: Resizes images to (height, width), or to a square for one number. That is
                faster than resizing afterwards. None keeps each image's size.
            audio: An `Audio`. True means `Audio()`, and False leaves sounds as bytes.
            video: A `Video`. True means `Video()`, and False leaves videos as bytes.
            class_names: If true, a Hugging Face `ClassLabel` column gives names, not numbers.
            allow_pickle: If true, pickles are loaded, which runs code from the data.
            decoders: Your own decoders, by extension or field name, or None for none. Each is a
                function of the bytes, an `Image`, an `Audio`, a `Video`, or None to leave such a
                field alone.
            num_parallel_calls: How many threads decode. `AUTOTUNE` finds the number as it runs.
                With None, records are decoded one at a time on the event loop.
            on_error: `"raise"`, or `"skip"` to drop and count a damaged record. None follows the
                `on_error` of `read`.
            max_pixels: The most pixels in an image or a frame, by default 178,956,970.
            max_decoded_bytes: The most bytes that a `gz`, `npz`, audio or video field may decode
                to, by default 2 GiB.

        Raises:
            ValueError: `image_size` is given with an `Image` or with `image=None`, or a size has
                more than `max_pixels`.
            FormatError: While you iterate, a field cannot be decoded or passes a limit.
            ImportError: While you iterate, a field needs the `images` or `media` extra.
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
        """Add to each record the bytes of the file that it names. The records keep their order.

        A name must lie under `base` or `allow`, or be an HTTP(S) URL of a public address. Headers
        and credentials go only to `base` and `allow`.

        Args:
            field: The field that holds a path or a URL.
            into: The field that gets the bytes. `decode` goes by this name, such as `"jpg"`.
            base: The folder or URL that relative names are under. None refuses such names.
            allow: Further folders or URLs that names may lie under.
            concurrency: How many files are under way at once. `AUTOTUNE` starts with 32, and tunes
                that up to 256.
            on_error: `"raise"`, or `"skip"` to drop a record whose file cannot be had. `stats`
                counts those by cause.
            connections_per_host: The most connections to one host. None means 16, and no limit for
                `base` and `allow`.
            timeout: The seconds for one file, with its retries. None means 300, or 20 with
                `"skip"`.
            max_bytes: The largest size of one file, by default 512 MiB.
            retries: How often a failed request is made again. None means 7, or 2 with `"skip"`.
            headers: HTTP headers to send, or None for none.
            token: A Hugging Face token. None uses the saved one, and False uses none.
            anonymous: If true, no saved credentials are looked for.
            storage_options: Arguments for the fsspec driver of a scheme such as `gs://`, or None
                for none.

        Raises:
            FetchError: While you iterate, a file cannot be had or its name is not allowed.
            ValueError: While you iterate, a record lacks `field`.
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
        """Parse `tf.train.Example` or `SequenceExample` records into dicts.

        After `batch`, it parses each batch into columns, which is usually much faster.

        Args:
            features: The features to keep, by name. Each is a dtype, or a dict of `dtype`, `shape`
                and `default`. None keeps all, as they are stored.

        Raises:
            FormatError: While you iterate, a record is no Example or does not fit `features`.
        """
        parser = ExampleParser(features)
        parse = Map(self._plan, Call("parse_example", parser, several=parser.several))
        return self._with(skipping_damage(parse))

    def _fields(self, label: str, arrange: Callable[..., Any], *settings: Any) -> Stage:
        return columns.Fields(self._plan, Call(label, partial(arrange, *settings)))

    def to_tuple(self, *fields: str) -> Stream:
        """Make each record a tuple of some of its fields.

        Args:
            *fields: Their names, in order. `"jpg;png"` takes the first of those that exists.

        Raises:
            KeyError: While you iterate, a record lacks a field.
        """
        names = arguments.field_names("to_tuple", *fields)
        return self._with(self._fields("to_tuple", columns.to_tuple, names))

    def select_columns(self, column_names: str | Iterable[str], *more: str) -> Stream:
        """Keep only these fields, in this order.

        Args:
            column_names: A name, or a list of names.
            *more: Further names.

        Raises:
            KeyError: While you iterate, a record lacks a field.
        """
        names = arguments.field_names("select_columns", column_names, *more)
        return self._with(self._fields("select_columns", columns.select, names))

    def remove_columns(self, column_names: str | Iterable[str], *more: str) -> Stream:
        """Drop these fields from the records that have them.

        Args:
            column_names: A name, or a list of names.
            *more: Further names.
        """
        names = arguments.field_names("remove_columns", column_names, *more)
        return self._with(self._fields("remove_columns", columns.remove, names))

    def rename_column(self, original_column_name: str, new_column_name: str) -> Stream:
        """Give a field another name.

        Args:
            original_column_name: The name that it has.
            new_column_name: The name that it gets.

        Raises:
            KeyError: While you iterate, a record lacks the field.
            ValueError: While you iterate, a record has the new name already.
        """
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
        """Join records into batches. Dicts become a dict of columns, and tuples a tuple of them.

        A column of numbers, or of arrays of one shape, is a NumPy array. Any other is a list.

        Args:
            size: How many records a batch has.
            drop_last: If true, a short last batch is dropped.
            collate: A function that makes the batch from a list of records. None makes columns.
            pad: The value that fills sequences up to the longest in their batch, or a dict of such
                values by field. None pads nothing.

        Raises:
            ValueError: Both `pad` and `collate` are given.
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
        """Batch records of like length, so that little padding is needed.

        Args:
            length: A function that gives a record's length, or a field. A field counts as the
                number that it holds, or else as its `len`.
            max_tokens: The limit on a batch's count of records times its longest length. A record
                that is longer gets a batch of its own.
            buffer_size: How many records are sorted by length at a time.
            pad: A fill value, or a dict of them by field, as for `batch`. None pads nothing.
            collate: A function that makes the batch from a list of records. None makes columns.
            seed: Decides the order of each buffer's batches, together with the epoch.

        Raises:
            ValueError: Both `pad` and `collate` are given. Or, while you iterate, a length is
                negative or not finite.
            KeyError: While you iterate, a record lacks the field.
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
        """Batch records whose keys are equal, such as images of one shape.

        Args:
            key: A field, or a function of the record.
            size: How many records a full batch has.
            buffer_size: How many records a batch may wait for, counted from its first. It then
                leaves short.
            pad: A fill value, or a dict of them by field, as for `batch`. None pads nothing.
            collate: A function that makes the batch from a list of records. None makes columns.

        Raises:
            ValueError: Both `pad` and `collate` are given. Or, while you iterate, a key is NaN.
            TypeError: While you iterate, a key is not hashable.
            KeyError: While you iterate, a record lacks the field.
        """
        return self._with(BatchByKey.of(self._plan, key, size, buffer_size, pad, collate))

    def take(self, n: int) -> Stream:
        """Keep only the first `n` records.

        Args:
            n: How many to keep, 0 or more. After `batch`, it counts batches.
        """
        return self._cut(Take(self._plan, arguments.integer("n", n, 0)))

    def skip(self, n: int) -> Stream:
        """Leave out the first `n` records.

        Args:
            n: How many to leave out, 0 or more. After `batch`, it counts batches.
        """
        return self._cut(Skip(self._plan, arguments.integer("n", n, 0)))

    def split(
        self,
        fractions: Iterable[float],
        *,
        key: str | Callable[[Any], Any] = "__key__",
        seed: int = 0,
    ) -> list[Stream]:
        """Divide the records into parts, such as one to train on and one to hold out.

        A hash of its key decides a record's part, so that is the same for any order, epoch and
        count of ranks.

        Args:
            fractions: Each part's share of the records, on average.
            key: A field, or a function of the record. Records with equal keys stay together. Tar
                samples have `"__key__"`; for a table, name a column.
            seed: Another seed gives another split.

        Returns:
            A stream for each fraction. Each reads all the files, and keeps its share.

        Raises:
            ValueError: The fractions do not add up to 1.
            KeyError: While you iterate, a record lacks the field.
            TypeError: While you iterate, a key is not text, bytes, a number, a date or None, or a
                list or dict of those.
        """
        return [self._with(part) for part in splits(self._plan, fractions, key, seed)]

    def repeat(self, times: int | None = None) -> Stream:
        """Go through the records several times. A `shuffle` before it has a new order each time.

        Args:
            times: How many passes to make. None goes on for ever.
        """
        times = None if times is None else arguments.integer("times", times, 0)
        return self._with(Repeat(self._plan, times))

    def prefetch(self, n: int | Autotune) -> Stream:
        """Prepare records in the background, while your loop works. The output stays the same.

        Args:
            n: How many to keep ready. After `batch`, it counts batches. `AUTOTUNE` means 4.
        """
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
        """Join token sequences into rows of one length.

        A row has the packed fields, and `segment_ids` and `position_ids`, which mark its documents.
        Other fields are dropped, and no separator is added.

        Args:
            length: How many tokens a full row has.
            field: The field that holds the tokens, or a list of fields to pack side by side.
            pad: The value that fills a short row, or a dict of such values by field. None leaves
                the row short.
            split: If true, a document may run on into the next row. If false, documents stay whole,
                and only one that is longer than a row is cut.
            buffer_size: With `split=False`, how many documents are fitted together at a time.

        Raises:
            ValueError: A dict in `pad` does not name just the packed fields. Or, while you iterate,
                the fields of a record differ in length.
            KeyError: While you iterate, a record lacks a field.
        """
        return self._with(packing(self._plan, length, field, pad, split, buffer_size))

    def distribute(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        partitions: int | None = None,
    ) -> Stream:
        """Keep only this rank's share of the records. `to_dataloader` does this for you.

        Args:
            rank: This process's number, from 0. None asks torch.distributed, and then the variables
                of torchrun, MPI or Slurm. Outside such a job, it is 0.
            world_size: How many ranks there are. None finds it in the same way, or else means 1.
            partitions: Runs the pipeline on this many fixed shares of the data, which the ranks
                divide. Each step then has the same records on any count of ranks that divides this
                number. None makes one share for each rank.

        Raises:
            ValueError: The stream is distributed already, `rank` is not below `world_size`, or
                there are more ranks than partitions. Or only one of `rank` and `world_size` is
                given, and the other cannot be found.
        """
        if self._runs.placement:
            raise ValueError("this stream is distributed already")
        stream = self._with(self._plan)
        stream._runs.placement = Placement.of(rank, world_size, partitions)
        return stream

    def reshard(self, pieces: int | None = None) -> Stream:
        """Cut the shards into pieces, so that ranks and workers can share a few large files.

        A shard that cannot be cut, such as a CSV or a compressed file, stays whole, with a warning.

        Args:
            pieces: How many pieces to make of each shard. None makes one of each Parquet row group,
                and one of every 64 MiB in other formats.
        """
        pieces = None if pieces is None else arguments.integer("pieces", pieces)
        return self._with(with_source(self._plan, lambda source: source.resharded(pieces)))

    def parallel(self, workers: int, *, engine: str = "process") -> Stream:
        """Run all the stages so far in worker processes, each on its share of the data.

        The processes wait for the next epoch, and end when the stream is dropped.

        Args:
            workers: How many workers this rank has.
            engine: `"process"` for processes on this machine, or `"ray"` for Ray actors, which are
                new for each epoch.

        Raises:
            ValueError: The stream is parallel already, or the engine is `"process"` on Windows.
            ImportError: The engine is `"ray"`, and Ray is not installed.
            LoaderError: While you iterate, workers keep dying, or `ray.init()` was not called.
        """
        workers = arguments.integer("workers", workers)
        if has_workers(self._plan):
            raise ValueError("this stream is parallel already")
        if engine == "process" and sys.platform == "win32":
            raise ValueError(
                "parallel needs Linux or macOS; on Windows, pass to_torch() to a torch DataLoader "
                "with num_workers"
            )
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
        """Return a loader that gives this rank's batches as torch tensors.

        Call `batch` first, and use the result in place of a torch `DataLoader`.

        Args:
            steps: How many batches an epoch has. The stream then repeats without end, and each
                epoch goes on where the last stopped. With None, an epoch is one pass.
            uneven: What happens when a rank runs out before the others. `"stop"` ends the epoch for
                all. `"pad"` gives that rank its last batch again until all have run out. `"ignore"`
                lets each rank end by itself.
            device: The torch device that tensors are moved to. None leaves them on the CPU.
            pin_memory: If true, tensors come in pinned memory. With a CUDA `device`, they are
                pinned on their way in any case.
            group: The torch.distributed group whose ranks share the data. None means all ranks.
            state_timeout: The seconds for which `state_dict` waits for the other ranks.
            partitions: As for `distribute`. None keeps what that was given, if anything.

        Raises:
            ValueError: `partitions` or `group` disagrees with an earlier `distribute`.
            TypeError: `group` is not a group that this rank belongs to.
            ImportError: torch is not installed.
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
        """Return a torch `IterableDataset` that divides itself among a `DataLoader`'s workers.

        To divide it among ranks too, call `distribute` first.

        Raises:
            ImportError: torch is not installed.
        """
        torch = extras.imported("loader.integrations.torch")
        if not isinstance(self._runs, torch.SharedRuns):
            self._runs = torch.SharedRuns(self._runs)
        dataset: TorchDataset = torch.TorchDataset(self._runs)
        return dataset

    @property
    def num_shards(self) -> int:
        """The count of shards over all ranks, with the pieces of `reshard`.

        Raises:
            FetchError: The files have to be listed for this, and cannot be.
        """
        return len(source_of(wait_for(self._plan.listed)).shard_names())

    def count(self) -> int:
        """Count the records over all ranks, or the batches after `batch`.

        It uses footers and file sizes where it can, and otherwise runs the stream once.

        Raises:
            ValueError: The stream is endless.
            LoaderError: The files cannot be read.
        """
        runs = self._runs
        return counting.exact(runs.plan, runs.epoch, runs.consumer().ranks, runs.partitions)

    def set_epoch(self, n: int) -> None:
        """Choose the epoch of later iterations. Each epoch has its own shuffles and random draws.

        A loaded state of another epoch is dropped.

        Args:
            n: The epoch, from 0. It is added to every seed.
        """
        self._runs.set_epoch(arguments.integer("n", n, 0))

    def state_dict(self) -> dict[str, Any]:
        """Return the place of the latest iterator, to save with a checkpoint.

        Returns:
            A small dict that can be written as JSON. It holds no records.

        Raises:
            StateError: The stream has `deterministic=False`, or the workers of a torch `DataLoader`
                have read it.
        """
        return self._runs.state_dict()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration go on where a state was taken, in that state's epoch.

        Call it on the finished pipeline, since streams that you make from this one start afresh.

        Args:
            state: What `state_dict` returned. If the count of ranks or workers has changed, pass
                the list of all the old ranks' states.

        Raises:
            StateError: The state does not fit this pipeline or its files. A changed file may show
                only once you iterate.
        """
        self._runs.load(state)

    def stats(self) -> Stats:
        """Return the counts and times of the latest iterator. Print them to see the bottleneck."""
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
