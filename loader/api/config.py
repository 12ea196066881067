"""`from_config`: a pipeline in a TOML file. Its keys are the arguments of the functions."""

import difflib
import inspect
import os
import pkgutil
import tomllib
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from loader.api.filter_text import parse_filters
from loader.api.joining import concat, mix
from loader.api.load_dataset import load_dataset
from loader.api.sources import read
from loader.api.stream import Stream
from loader.decoders.audio import Audio
from loader.decoders.images import Image
from loader.decoders.video import Video
from loader.formats.tokens import Tokens
from loader.util import arguments
from loader.util.arguments import AUTOTUNE

_SOURCES = ("mix", "concat", "read", "load_dataset")
_STAGES = (
    *("batch", "decode", "distribute", "filter", "flat_map", "interleave", "map", "pack"),
    *("parallel", "parse_example", "prefetch", "remove_columns", "rename_column", "repeat"),
    *("reshard", "select_columns", "shuffle", "skip", "take", "to_tuple", "with_options"),
    *("batch_by_key", "batch_by_length", "fetch", "split"),
)
_MEDIA = {"image": Image, "audio": Audio, "video": Video}
_FUNCTIONS = ("fn", "collate")
_FIELDS_OR_FUNCTIONS = ("key", "length")
_NOT_FOR_CONFIGS = ("self", "more", "options", "streaming", "cache_dir")


def from_config(path: str | os.PathLike[str]) -> Stream:
    """Build the stream that a TOML file describes.

    A config can import functions and run `pipe:` commands, so trust it as you would a script.

    Args:
        path: The file. Its keys are the arguments of the functions and methods that it names.

    Raises:
        ValueError: The file has a mistake. The message says where.
        OSError: The file cannot be opened.
    """
    try:
        with open(path, encoding="utf-8-sig") as file:
            return _stream(tomllib.loads(file.read()))
    except ValueError as error:
        raise ValueError(f"{os.fsdecode(path)}: {error}") from None


def _unknown(what: str, given: object, choices: Collection[str]) -> ValueError:
    near = difflib.get_close_matches(str(given), choices, 1)
    hint = f" (did you mean {near[0]!r}?)" if near else ""
    return ValueError(f"unknown {what} {given!r}{hint}; choose from {', '.join(choices)}")


def _stream(config: dict[str, Any]) -> Stream:
    for key in config:
        if key not in (*_SOURCES, "stages"):
            raise _unknown("key", key, (*_SOURCES, "stages"))
    sources = [key for key in _SOURCES if key in config]
    if len(sources) != 1 or not isinstance(config[sources[0]], dict):
        raise ValueError(
            "it needs one source: a [read] or a [load_dataset] table, a [mix] or a [concat]"
        )
    functions: dict[str, Callable[..., Stream]] = {"read": read, "mix": _mixed, "concat": _chained}
    stream = _called(sources[0], functions.get(sources[0], _streamed), config[sources[0]])
    stages = config.get("stages", [])
    if not isinstance(stages, list) or not all(isinstance(stage, dict) for stage in stages):
        raise ValueError("stages must be a list of tables, each headed [[stages]]")
    for number, settings in enumerate(stages):
        if (name := settings.pop("stage", None)) not in _STAGES:
            raise ValueError(f"stages[{number}].stage: {_unknown('stage', name, _STAGES)}")
        method = partial(_part, stream) if name == "split" else getattr(stream, name)
        stream = _called(f"stages[{number}] ({name})", method, settings)
    return stream


def _streams(configs: Any) -> Any:
    """Each is a config of its own. Return a dict for tables by name, and a list for a list."""
    named = dict(enumerate(configs)) if isinstance(configs, list) else configs
    if not isinstance(named, dict) or not all(isinstance(each, dict) for each in named.values()):
        raise ValueError("each of the streams is a table, such as [mix.streams.NAME.read]")
    built = {}
    for name, config in named.items():
        try:
            built[name] = _stream(config)
        except ValueError as error:
            place = f"streams[{name}]" if isinstance(name, int) else f"streams.{name}"
            raise ValueError(f"{place}: {error}") from None
    return list(built.values()) if isinstance(configs, list) else built


def _mixed(streams: Any, weights: Any = None, seed: int = 0, stop: str = "first") -> Stream:
    return mix(_streams(streams), weights, seed=seed, stop=stop)


def _chained(streams: Any) -> Stream:
    built = _streams(streams)
    return concat(built.values() if isinstance(built, dict) else built)


def _part(
    stream: Stream, fractions: list[float], part: int, key: str = "__key__", seed: int = 0
) -> Stream:
    parts = stream.split(fractions, key=key, seed=seed)
    if arguments.integer("part", part, 0) >= len(parts):
        raise ValueError(f"part must be below {len(parts)}, the count of fractions")
    return parts[part]


def _streamed(**settings: Any) -> Stream:
    found = load_dataset(**settings, streaming=True)
    if not isinstance(found, Stream):
        raise ValueError(f"the key 'split' is missing; choose from {', '.join(map(str, found))}")
    return found


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    found = dict(inspect.signature(function).parameters)
    if function is _streamed:
        found = {**inspect.signature(load_dataset).parameters, **_parameters(read)}
        del found["urls"]
    return {name: each for name, each in found.items() if name not in _NOT_FOR_CONFIGS}


def _called(place: str, function: Callable[..., Stream], settings: dict[str, Any]) -> Stream:
    parameters, positional = _parameters(function), []
    try:
        for key in settings:
            if key not in parameters:
                raise _unknown("key", key, parameters)
        settings = {key: _value(key, value) for key, value in settings.items()}
        for name, parameter in parameters.items():
            if name not in settings and parameter.default is parameter.empty:
                raise ValueError(f"the key {name!r} is missing")
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional = [settings.pop(name)]
            is_flag = type(parameter.default) is bool and name not in _MEDIA
            if is_flag and type(settings.get(name, False)) is not bool:
                raise ValueError(f"{name} must be true or false, not {settings[name]!r}")
        return function(*positional, **settings)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from None


def _value(key: str, value: Any) -> Any:
    if key == "decoders" and isinstance(value, dict):
        return {name: _decoder(each) for name, each in value.items()}
    if key in _MEDIA and isinstance(value, dict):
        return _MEDIA[key](**value)
    if key in ("image", "quotechar") and value is False:  # TOML has no None.
        return None
    if key == "format" and isinstance(value, dict):
        return Tokens(**value)
    if key == "filters" and isinstance(value, str):
        return parse_filters([value])
    if key in _FIELDS_OR_FUNCTIONS and isinstance(value, dict) and value.keys() == {"fn"}:
        return function_named(key, value["fn"])
    if key in _FUNCTIONS or (key == "format" and ":" in str(value)):
        return function_named(key, value)
    return AUTOTUNE if value == "AUTOTUNE" else value


def _decoder(value: Any) -> Any:
    """It is a function's name, a table such as {image = {size = 224}}, or false for none."""
    if value is False:
        return None
    if not isinstance(value, dict):
        return function_named("decoders", value)
    if len(value) != 1 or not value.keys() <= _MEDIA.keys():
        raise ValueError(f"a table among decoders has one key, of {', '.join(_MEDIA)}")
    [(kind, settings)] = value.items()
    return _MEDIA[kind](**settings)


def function_named(key: str, name: Any) -> Any:
    """Import what `name` stands for. `key` is the setting that an error blames."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ValueError(f"{key} must name a function as 'module:name': {error}") from None
