"""Where a stream begins."""

import codecs
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from loader.api.stream import Stream
from loader.formats import MEDIA_FORMAT, NAMED_FORMATS, csv_types
from loader.formats.compression import COMPRESSIONS, NONE
from loader.formats.custom import Custom
from loader.formats.filters import Filters
from loader.formats.parser import FormatOptions, FormatSpec
from loader.formats.tokens import Tokens
from loader.shards.layouts.listing import MAX_BRACE_EXPANSION
from loader.shards.source import Files
from loader.stages.from_items import FromItems
from loader.stores import scheme_of
from loader.stores.base import READ_TIMEOUT, Address, StoreOptions
from loader.util import arguments, pipe_guard
from loader.util.arguments import Autotune

_Url = str | os.PathLike[str] | Address


def read(
    urls: _Url | Iterable[_Url],
    *,
    format: str | FormatSpec | Callable[[Any], Iterable[Any]] | None = None,
    compression: str | None = None,
    columns: Iterable[str] | None = None,
    filters: Sequence[Sequence[Any]] | None = None,
    partitioning: str | None = None,
    cycle_length: int | Autotune | None = None,
    block_length: int = 1,
    num_parallel_calls: int | Autotune | None = None,
    buffer_output_elements: int | Autotune | None = None,
    prefetch_input_elements: int | Autotune | None = None,
    deterministic: bool | None = None,
    on_error: str = "raise",
    cache: str | os.PathLike[str] | None = None,
    cache_max_bytes: int = 100 << 30,
    headers: Mapping[str, str] | None = None,
    token: str | bool | None = None,
    anonymous: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    read_timeout: float = READ_TIMEOUT,
    retries: int | None = None,
    connections: int | Autotune | None = None,
    max_buffer_bytes: int | None = None,
    max_record_bytes: int = 512 << 20,
    delimiter: str | None = None,
    quotechar: str | None = '"',
    types: Mapping[str, type | str] | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    decimal: str | None = None,
    column_names: Iterable[str] | None = None,
    skipinitialspace: bool | None = None,
    field: str | None = None,
    key_ends_at: str = "first",
    max_nesting: int = 500,
    max_brace_expansion: int = MAX_BRACE_EXPANSION,
) -> Stream:
    """Stream the records of files, which may be local or remote.

    Nothing is read until you iterate. Only `urls` is needed in most programs.

    Args:
        urls: A path, URL, folder, glob or brace pattern such as `"train-{00..15}.tar"`, or a list
            of those. `"pipe:command"` reads what a shell command prints.
        format: `"webdataset"`, `"jsonl"`, `"json"`, `"csv"`, `"text"`, `"tfrecord"`, `"parquet"`,
            `"arrow"`, `"zip"` or `"files"`; a `Tokens`; or your own function, which takes an open
            binary file and yields records. None goes by each file's name.
        compression: `"gzip"`, `"zlib"`, `"zstd"`, `"bz2"`, `"xz"`, `"lz4"` or `"none"`. None goes
            by each file's name or first bytes.
        columns: The fields to keep. From Parquet, only these are fetched. None keeps all.
        filters: Conditions such as `[("lang", "==", "en")]`, all of which a record must meet. With
            a list of such lists, it must meet those of any one. None keeps all records.
        partitioning: `"hive"` turns folders named `column=value` into columns. None does not.
        cycle_length: How many shards take turns. None and `AUTOTUNE` mean 1, or the
            `max_buffer_input_shards` of a later `shuffle`, or 4 with `deterministic=False`.
        block_length: How many records a shard gives in each turn.
        num_parallel_calls: How many of those shards are read at one moment. None and `AUTOTUNE`
            mean all of them.
        buffer_output_elements: How many records each open shard reads ahead. None and `AUTOTUNE`
            mean about what two reads from the file give.
        prefetch_input_elements: How many further shards are opened early. None and `AUTOTUNE` mean
            2, or 32 where each file is one record.
        deterministic: If false, records come from whichever shard is ready, and there is no state.
            None means true, unless `with_options` says otherwise.
        on_error: `"raise"`, or `"skip"` to drop and count damaged records.
        cache: A local folder that keeps copies of remote shards. None keeps no copies.
        cache_max_bytes: The most bytes in that folder, by default 100 GiB.
        headers: HTTP headers to send to each URL's own origin, or None for none.
        token: A Hugging Face token. None uses the saved one, and False uses none.
        anonymous: If true, no AWS credentials, saved token or `.netrc` are looked for.
        storage_options: Arguments for the fsspec driver of a scheme such as `gs://`, or None for
            none.
        read_timeout: The seconds of silence after which a connection is broken, by default 30.
        retries: How often a failed request is made again. None means 7, and a server that has
            answered before is waited for up to ten minutes.
        connections: The most ranges of one shard that are fetched at once. None and `AUTOTUNE` find
            the number as it runs.
        max_buffer_bytes: The memory for reading ahead. None means 256 MiB, which the sources of a
            pipeline share.
        max_record_bytes: The largest size of one record, by default 512 MiB.
        delimiter: The character between CSV cells. None means a tab for `.tsv`, and otherwise finds
            it from the header.
        quotechar: The character that quotes a CSV cell. With None, quotes are ordinary text.
        types: `str`, `int`, `float` or `bool` for CSV columns, by name. For the other columns, or
            with None, each shard's first 1,000 rows decide.
        encoding: The encoding of a text format, such as `"cp1252"`. None means UTF-8.
        skip_rows: How many lines come before a CSV file's header, or before its data if you pass
            `column_names`. None skips none, and refuses what looks like a title.
        decimal: The decimal mark in CSV, `"."` or `","`. The other mark may then group thousands.
            None reads plain numbers such as `1.5`.
        column_names: The names of all columns, for CSV with no header. None reads the header.
        skipinitialspace: Whether to drop the spaces at the start of a CSV cell. None keeps them,
            but warns if each delimiter has one.
        field: The key under which a JSON file has its records. None means the top level.
        key_ends_at: Whether the `"first"` or the `"last"` dot in a tar member's name divides the
            sample's key from the field.
        max_nesting: How deeply a JSON record may be nested.
        max_brace_expansion: The most names that braces may expand to, by default 1,000,000.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: An argument has a bad value, or `urls` is empty.
        FetchError: While you iterate, a pattern matches nothing or a file cannot be had.
        FormatError: While you iterate, a file is damaged, passes a limit or does not fit the
            options.
    """
    arguments.flag_or_default("deterministic", deterministic)
    arguments.flag_or_default("skipinitialspace", skipinitialspace)
    if not isinstance(field, str | None):
        raise TypeError(f"field must be one key, as a string, not {field!r}")
    if _lacks_settings(format):
        raise ValueError("format needs its settings, as in Tokens(dtype, length)")
    if callable(format):
        if compression not in (None, NONE) or encoding:
            raise ValueError(
                "a function as format gets the bytes as they are stored, so compression and "
                "encoding do not apply; wrap its file, as with gzip.open or io.TextIOWrapper"
            )
        format = Custom(format)
    format_options = FormatOptions(
        columns=_columns(columns),
        max_record_bytes=arguments.integer("max_record_bytes", max_record_bytes),
        delimiter=_character("delimiter", delimiter),
        quotechar=_character("quotechar", quotechar),
        types=_column_types({} if types is None else types),
        encoding=_encoding(encoding),
        skip_rows=None if skip_rows is None else arguments.integer("skip_rows", skip_rows, 0),
        decimal=None if decimal is None else arguments.choice("decimal", decimal, (".", ",")),
        column_names=_column_names(column_names),
        skipinitialspace=skipinitialspace,
        field=field,
        key_ends_at=arguments.choice("key_ends_at", key_ends_at, ("first", "last")),
        max_nesting=arguments.integer("max_nesting", max_nesting),
        skips_damage=arguments.skips(on_error),
        filters=None if filters is None else Filters.of(filters),
        spec=format if isinstance(format, FormatSpec) else None,
    )
    optional = arguments.integer_or_default
    files = Files(
        patterns=_patterns(urls),
        format=_format_name(format),
        compression=(
            None
            if compression is None
            else arguments.choice("compression", compression, COMPRESSIONS)
        ),
        opens_archives=not (format == MEDIA_FORMAT or isinstance(format, Custom)),
        format_options=format_options,
        partitioning=(
            None
            if partitioning is None
            else arguments.choice("partitioning", partitioning, ("hive",))
        ),
        cycle_length=optional("cycle_length", cycle_length),
        block_length=arguments.integer("block_length", block_length),
        num_parallel_calls=optional("num_parallel_calls", num_parallel_calls),
        buffer_output_elements=optional("buffer_output_elements", buffer_output_elements),
        prefetch_input_elements=optional("prefetch_input_elements", prefetch_input_elements, 0),
        in_order=deterministic is not False,
        follows_the_default=deterministic is None,
        store_options=StoreOptions.of(
            read_timeout, retries, headers, token, anonymous, storage_options
        ),
        connections=optional("connections", connections),
        cache=None if cache is None else os.path.abspath(os.path.expanduser(cache)),
        cache_max_bytes=arguments.integer("cache_max_bytes", cache_max_bytes),
        max_buffer_bytes=optional("max_buffer_bytes", max_buffer_bytes),
        max_brace_expansion=arguments.integer("max_brace_expansion", max_brace_expansion),
    )
    return Stream(files)


def from_items(iterable: Iterable[Any]) -> Stream:
    """Stream items that are in memory.

    Args:
        iterable: The items. Those of a one-shot iterator are kept as they come, so that the stream
            can be iterated again.

    Raises:
        TypeError: The argument is not iterable.
    """
    if not isinstance(iterable, Iterable):
        raise TypeError(f"from_items needs an iterable, not {type(iterable).__name__}")
    return Stream(FromItems.of(iterable))


def _patterns(urls: Any) -> tuple[str | Address, ...]:
    if isinstance(urls, Stream):  # The guard sees its data only from within its own pipeline.
        urls = list(urls.flat_map(lambda url: [_pattern(url)]))
    if isinstance(urls, set | frozenset):
        urls = sorted(urls, key=str)
    several = isinstance(urls, Iterable) and not isinstance(urls, str | bytes)
    patterns = tuple(map(_pattern, urls if several else [urls]))
    if not patterns or not all(patterns):
        raise ValueError("urls must not be empty")
    return patterns


def _pattern(url: object) -> str | Address:
    if isinstance(url, os.PathLike):
        path = os.fsdecode(url)
        # A file's name, as a directory listing gave it, is never a command.
        url = os.path.join(os.curdir, path) if scheme_of(path) == "pipe" else path
    if isinstance(url, str):
        if (scheme := scheme_of(url)) == "pipe":
            pipe_guard.check(url)
        elif scheme == "file":  # The separator of Windows would escape a brace.
            url = url.replace(os.sep + "{", "/{")
    elif not isinstance(url, Address):
        raise TypeError(f"urls takes strings and paths, not {type(url).__name__}")
    elif url.scheme == "pipe":
        pipe_guard.check(f"pipe:{url.url}")
    return url


def _lacks_settings(format: object) -> bool:
    return issubclass(format, FormatSpec) if isinstance(format, type) else format == Tokens.format


def _format_name(format: str | FormatSpec | None) -> str | None:
    if isinstance(format, FormatSpec):
        return format.format
    return None if format is None else arguments.choice("format", format, NAMED_FORMATS)


def _columns(names: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(dict.fromkeys(arguments.field_names("columns", names)))


def _column_names(given: Iterable[str] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, set | frozenset):
        raise TypeError("column_names must be in the order of the columns, which a set has not")
    names = arguments.field_names("column_names", given)
    if len(set(names)) < len(names) or not all(names):
        raise ValueError(f"column_names must differ and not be empty: {list(names)}")
    return names


def _encoding(name: str | None) -> str | None:
    """Return the codec's own name, or None for UTF-8."""
    if name is None:
        return None
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"encoding must name a text encoding, not {name!r}") from None
    return None if (found := codecs.lookup(name).name).startswith("utf-8") else found


def _character(name: str, value: str | None) -> str | None:
    if value is not None and (not isinstance(value, str) or len(value) != 1 or value in "\r\n"):
        raise ValueError(f"{name} must be one character, not {value!r}")
    return value


def _column_types(types: Mapping[str, type | str]) -> dict[str, str]:
    if not isinstance(types, Mapping):
        raise TypeError(f"types must be a dict from column names to types, not {types!r}")
    return {
        name: arguments.choice(f"types[{name!r}]", getattr(kind, "__name__", kind), csv_types.TYPES)
        for name, kind in types.items()
    }
