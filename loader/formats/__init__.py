"""Bytes in, records out, with no I/O. A new format is one file and one record here."""

import re
from typing import NamedTuple

from loader.formats.compression import split_suffix
from loader.formats.csv import CsvParser
from loader.formats.json_array import JsonParser
from loader.formats.lines import JsonLinesParser, TextParser
from loader.formats.parser import FormatOptions, Parser
from loader.formats.tar import TarParser
from loader.formats.tar_recovery import RecoveringTarParser
from loader.formats.tfrecord import TFRecordParser
from loader.formats.whole_file import WholeFileParser


class Format(NamedTuple):
    """A format has a parser, which is fed bytes, or else a reader, which fetches what it needs."""

    extensions: tuple[str, ...]
    parser: type[Parser] | None = None
    recovering_parser: type[Parser] | None = None  # for on_error="skip"
    reader: str | None = None  # by name, as pyarrow is slow to import
    counter: str | None = None  # by name too; it counts a plain file's records from a few bytes
    needs_spec: bool = False  # a `FormatSpec` chooses it, and never a name
    usual_extensions: tuple[str, ...] = ()  # pick its files from a folder, once it is chosen
    endings: tuple[str, ...] = ()  # of names that announce it with no dot before them
    own_options: tuple[str, ...] = ()  # Another format refuses these, lest they be lost in silence.
    is_text: bool = False
    is_arrow: bool = False  # its blocks are Arrow's batches
    is_whole_file: bool = False  # a file is one record, which a metadata file may describe
    holds_examples: bool = False  # its records are usually serialized tf.train.Examples
    has_encoded_fields: bool = False  # they are bytes, which `decode` reads by their names
    has_row_groups: bool = False  # it splits by those, and its reader takes the cuts
    has_even_records: bool = False  # its reader takes cuts, if the file is plain and has a size
    only_if_alone: bool = False  # beside other data, it is taken for illustrations or a copy
    counts_as: str | None = None  # the format with which it may share a split on the Hub
    priority: int = 0  # the highest wins among equally common formats in such a split


FORMATS = {
    "webdataset": Format(("tar",), TarParser, RecoveringTarParser, has_encoded_fields=True),
    "tfrecord": Format(
        ("tfrecord", "tfrecords", "tfrec"),
        TFRecordParser,
        endings=("tfrecord", "tfrecords"),
        holds_examples=True,
    ),
    "jsonl": Format(("jsonl", "ndjson", "jsonlines"), JsonLinesParser, is_text=True, priority=1),
    "json": Format(("json",), JsonParser, own_options=("field",), is_text=True, counts_as="jsonl"),
    "csv": Format(("csv", "tsv"), CsvParser, own_options=("column_names",), is_text=True),
    "text": Format(("txt", "text"), TextParser, is_text=True),
    "files": Format((), WholeFileParser, is_whole_file=True, only_if_alone=True),
    "parquet": Format(
        ("parquet", "parq", "pq"),
        reader="parquet_reader:read_parquet",
        counter="parquet_reader:count_rows",
        is_arrow=True,
        has_row_groups=True,
        priority=2,
    ),
    "arrow": Format(
        ("arrow", "arrows", "feather", "ipc"),
        reader="arrow_reader:read_arrow",
        is_arrow=True,
        only_if_alone=True,
    ),
    "tokens": Format(
        (),
        reader="readers.token_reader:read_tokens",
        counter="readers.token_reader:count_records",
        needs_spec=True,
        usual_extensions=("bin", "npy"),
        has_even_records=True,
    ),
    "zip": Format(("zip",)),  # Its members have formats of their own.
    "custom": Format((), reader="readers.custom_reader:read_custom", needs_spec=True),
}
NAMED_FORMATS = [name for name, format in FORMATS.items() if not format.needs_spec]
MEDIA_FORMAT, PIPE_FORMAT = "files", "webdataset"  # unless the user names another
ARCHIVE_FORMAT = "zip"


def parser_for(format: str, shard: str, path: str, options: FormatOptions) -> Parser:
    found = FORMATS[format]
    kind = (found.recovering_parser if options.skips_damage else None) or found.parser
    assert kind
    return kind(shard, path, options)


_BY_EXTENSION = {each: name for name, format in FORMATS.items() for each in format.extensions}


def format_of(path: str) -> str | None:
    """Return the format that a file's name announces."""
    name, _ = split_suffix(path)
    if name[-1:].isdigit():
        name = re.sub(r"([-_.]\d+(-of-\d+)?)$", "", name)
    if "." in name and (found := _BY_EXTENSION.get(name.rpartition(".")[2])):
        return found
    return next((key for key, format in FORMATS.items() if name.endswith(format.endings)), None)
