"""Bytes in, records out, with no I/O. A new streaming format is one file and one line here."""

import re

from loader.formats.compression import split_suffix
from loader.formats.csv import CsvParser
from loader.formats.json_array import JsonParser
from loader.formats.lines import JsonLinesParser, TextParser
from loader.formats.parser import FormatOptions, Parser
from loader.formats.tar import TarParser
from loader.formats.tar_recovery import RecoveringTarParser
from loader.formats.tfrecord import TFRecordParser
from loader.formats.whole_file import WholeFileParser

PARSERS: dict[str, type[Parser]] = {
    "webdataset": TarParser,
    "tfrecord": TFRecordParser,
    "jsonl": JsonLinesParser,
    "json": JsonParser,
    "csv": CsvParser,
    "text": TextParser,
    "files": WholeFileParser,
}
_RECOVERING: dict[str, type[Parser]] = {"webdataset": RecoveringTarParser}
FORMATS = (*PARSERS, "parquet", "arrow")
TEXT_FORMATS = ("jsonl", "json", "csv", "text")

_BY_EXTENSION = {
    **{extension: name for name, parser in PARSERS.items() for extension in parser.extensions},
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
}


def parser_for(format: str, shard: str, path: str, options: FormatOptions) -> Parser:
    kind = _RECOVERING.get(format) if options.skips_damage else None
    return (kind or PARSERS[format])(shard, path, options)


def format_of(path: str) -> str | None:
    """The format that a file's name announces."""
    name, _ = split_suffix(path)
    if name[-1:].isdigit():
        name = re.sub(r"([-_.]\d+(-of-\d+)?)$", "", name)
    if "." in name and (found := _BY_EXTENSION.get(name.rpartition(".")[2])):
        return found
    return "tfrecord" if re.search(r"tfrecords?$", name) else None
