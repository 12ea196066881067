"""The flags that say how to read shards. Every command has them, and each is declared here."""

import json
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from loader.api.config import function_named
from loader.api.filter_text import parse_filters
from loader.formats import NAMED_FORMATS
from loader.formats.compression import COMPRESSIONS
from loader.formats.tokens import Tokens


class Flag(NamedTuple):
    kind: Any
    metavar: str | None  # A switch has none.
    help: str
    convert: Callable[[Any], Any] = lambda value: value
    spelling: str | None = None  # It is needed where the flag is not named as its argument is.


def _format(name: str) -> Any:
    return function_named("format", name) if ":" in name else name


def _names(text: str) -> list[str] | None:
    return text.split(",") if text else None


def _dtype(name: str) -> Any:
    try:
        return np.dtype(name)
    except TypeError:
        raise ValueError(f"--dtype must be an integer type, such as uint16, not {name!r}") from None


def _delimiter(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


def _quotechar(text: str) -> str | None:
    return None if text.lower() in ("none", "") else text


def _pairs(texts: list[str], separator: str, advice: str) -> dict[str, str]:
    """The error shows nothing of the texts, which may hold secrets."""
    parts = [text.partition(separator) for text in texts]
    if not all(name and value for name, _, value in parts):
        raise ValueError(advice)
    return {name: value for name, _, value in parts}


def _types(texts: list[str]) -> dict[str, str]:
    return _pairs(texts, "=", "--types takes COLUMN=TYPE, such as zip=str")


def _headers(texts: list[str]) -> dict[str, str]:
    headers = _pairs(texts, ":", "--header takes 'Name: value', within quotes")
    return {name: value.strip() for name, value in headers.items()}


def _storage_options(texts: list[str]) -> dict[str, Any]:
    options = _pairs(texts, "=", "--storage-option takes NAME=VALUE")
    return {name: _json_or_text(value) for name, value in options.items()}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


# The keys are the arguments of `read` and of `Tokens`, under their headings in the help.
_PANELS = {
    "What to read": {
        "format": Flag(
            str,
            "NAME",
            f"If the names do not tell: {', '.join(NAMED_FORMATS)}, or your module:function.",
            _format,
        ),
        "compression": Flag(str, "NAME", f"If the names do not tell: {', '.join(COMPRESSIONS)}."),
        "columns": Flag(str, "A,B", "Read only these fields.", _names),
        "filters": Flag(
            list[str],
            "TEST",
            "Keep the records that pass, as in 'lang == en'. Repeatable.",
            parse_filters,
            "--filter",
        ),
        "partitioning": Flag(str, "hive", "Make fields of folder names such as lang=en."),
        "on_error": Flag(str, "raise|skip", "Stop at a damaged record, or go on past it."),
        "field": Flag(str, "KEY", "The key under which a JSON file has its records."),
        "key_ends_at": Flag(str, "first|last", "The dot that ends a sample's key in a tar."),
        "encoding": Flag(str, "NAME", "The encoding of text that is not UTF-8."),
    },
    "CSV": {
        "delimiter": Flag(str, "CHAR", "The character between cells, or 'tab'.", _delimiter),
        "quotechar": Flag(str, "CHAR", "The character around cells, or 'none'.", _quotechar),
        "column_names": Flag(str, "A,B", "The names, for a file with no header.", _names),
        "types": Flag(list[str], "COLUMN=TYPE", "A type, as in zip=str. Repeatable.", _types),
        "skip_rows": Flag(int, "N", "Skip this many lines at the top."),
        "decimal": Flag(str, "CHAR", "The decimal mark, '.' or ','."),
        "skipinitialspace": Flag(bool, None, "Drop the spaces after each delimiter."),
    },
    "Token files": {
        "dtype": Flag(str, "TYPE", "The type of a token, such as uint16.", _dtype),
        "length": Flag(int, "N", "The count of tokens in a record."),
        "header_bytes": Flag(int, "N", "The count of bytes before the first token."),
    },
    "Remote files": {
        "headers": Flag(
            list[str], "'NAME: VALUE'", "Send this HTTP header. Repeatable.", _headers, "--header"
        ),
        "storage_options": Flag(
            list[str],
            "NAME=VALUE",
            "Pass this to the fsspec driver. Repeatable.",
            _storage_options,
            "--storage-option",
        ),
        "anonymous": Flag(bool, None, "Use no credentials for S3.", spelling="--anonymous"),
        "cache": Flag(str, "DIR", "Keep copies of remote shards in this folder."),
        "cache_max_bytes": Flag(int, "N", "The most that the cache may hold."),
        "read_timeout": Flag(float, "SECONDS", "The longest wait for more bytes."),
        "retries": Flag(int, "N", "How often a failed request is tried again."),
    },
    "Limits": {
        "cycle_length": Flag(int, "N", "How many shards take turns."),
        "max_buffer_bytes": Flag(int, "N", "The most memory for reading ahead."),
        "max_record_bytes": Flag(int, "N", "The size of the largest record."),
        "max_nesting": Flag(int, "N", "The depth of the deepest JSON."),
        "max_brace_expansion": Flag(int, "N", "The most names that a pattern may give."),
    },
}
FLAGS = {name: flag for panel in _PANELS.values() for name, flag in panel.items()}


def spelled(name: str) -> str:
    """Return the flag that stands for an argument."""
    return (name in FLAGS and FLAGS[name].spelling) or "--" + name.replace("_", "-")


def parameters() -> list[Parameter]:
    """Return the flags in the form in which typer finds them in a signature."""
    found = []
    for panel, flags in _PANELS.items():
        for name, flag in flags.items():
            spelling = spelled(name)
            if flag.kind is bool and not flag.spelling:
                spelling += f"/--no-{spelling[2:]}"
            option = typer.Option(
                spelling, metavar=flag.metavar, help=flag.help, rich_help_panel=panel
            )
            kind = Annotated[flag.kind | None, option]  # type: ignore[name-defined]
            found.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind))
    return found


def as_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `read` for the flags that were given."""
    options = {name: FLAGS[name].convert(value) for name, value in given.items()}
    tokens = {name: options.pop(name) for name in _PANELS["Token files"] if name in options}
    if tokens or options.get("format") == Tokens.format:
        if options.get("format", Tokens.format) != Tokens.format:
            raise ValueError(f"{spelled(min(tokens))} is for token files; leave out --format")
        if not {"dtype", "length"} <= tokens.keys():
            raise ValueError("token files need both --dtype and --length")
        options["format"] = Tokens(**tokens)
    return options
