"""Bytes in, records out, with no I/O. A new format is one file and one line here."""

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
    is_text: bool = False
    reader: str | None = None  # by name, as pyarrow is slow to import
    has_row_groups: bool = False  # it splits by those, and its reader takes the cuts


FORMATS = {
    "webdataset": Format(TarParser.extensions, TarParser, RecoveringTarParser),
    "tfrecord": Format(TFRecordParser.extensions, TFRecordParser),
    "jsonl": Format(JsonLinesParser.extensions, JsonLinesParser, is_text=True),
    "json": Format(JsonParser.extensions, JsonParser, is_text=True),
    "csv": Format(CsvParser.extensions, CsvParser, is_text=True),
    "text": Format(TextParser.extensions, TextParser, is_text=True),
    "files": Format((), WholeFileParser),
    "parquet": Format(
        ("parquet", "parq", "pq"), reader="parquet_reader:read_parquet", has_row_groups=True
    ),
    "arrow": Format(("arrow", "arrows", "feather", "ipc"), reader="arrow_reader:read_arrow"),
}


def parser_for(format: str, shard: str, path: str, options: FormatOptions) -> Parser:
    found = FORMATS[format]
    kind = (found.recovering_parser if options.skips_damage else None) or found.parser
    assert kind
    return kind(shard, path, options)


_BY_EXTENSION = {each: name for name, format in FORMATS.items() for each in format.extensions}


def format_of(path: str) -> str | None:
    """The format that a file's name announces."""
    name, _ = split_suffix(path)
    if name[-1:].isdigit():
        name = re.sub(r"([-_.]\d+(-of-\d+)?)$", "", name)
    if "." in name and (found := _BY_EXTENSION.get(name.rpartition(".")[2])):
        return found
    return "tfrecord" if re.search(r"tfrecords?$", name) else None
