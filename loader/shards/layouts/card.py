"""The configs in a Hub data set's card, and the options of `read` that their settings stand for."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from loader.formats import ARCHIVE_FORMAT, FORMATS
from loader.shards.layouts.sorting import LayoutError

Config = Mapping[str, Any]

_TEXT = ("csv", "json", "jsonl", "text")
# By a card's key: our option, and the formats for which `datasets` heeds it.
_OPTIONS = {
    "sep": ("delimiter", ("csv",)),
    "delimiter": ("delimiter", ("csv",)),
    "quotechar": ("quotechar", ("csv",)),
    "decimal": ("decimal", ("csv",)),
    "skipinitialspace": ("skipinitialspace", ("csv",)),
    "skiprows": ("skip_rows", ("csv",)),
    "names": ("column_names", ("csv",)),
    "column_names": ("column_names", ("csv",)),
    "usecols": ("columns", ("csv",)),
    "columns": ("columns", ("parquet",)),
    "field": ("field", ("json", "jsonl")),
    "encoding": ("encoding", _TEXT),
}
_QUOTE_NONE = 3
# These would change the rows, unless they have one of these values or none.
_HARMLESS: dict[str, tuple[Any, ...]] = {
    "quoting": (0, 1, _QUOTE_NONE),
    "header": ("infer", 0),
    "sample_by": ("line",),
    "on_bad_lines": ("error",),
    "lineterminator": ("\n",),
    **dict.fromkeys(("doublequote", "skip_blank_lines"), (True,)),
    **dict.fromkeys(("keep_linebreaks", "skipfooter", "drop_metadata", "index_col"), (False,)),
    **dict.fromkeys(("filters", "nrows", "comment", "escapechar", "dialect", "thousands"), ()),
    **dict.fromkeys(("na_values", "true_values", "false_values", "converters"), ()),
}


def parsed(readme: str, standalone: str) -> tuple[dict[str, Config], Any]:
    """Return the configs by name, and `dataset_info`. `.huggingface.yaml` overrules the README."""
    top = re.match(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", readme, re.DOTALL)
    try:
        header = ((top and yaml.safe_load(top[1])) or {}) | (yaml.safe_load(standalone) or {})
        configs = {_name_of(config): config for config in header.get("configs") or []}
    except yaml.YAMLError as error:
        raise LayoutError(f"its YAML header is invalid: {error}") from None
    except (AttributeError, TypeError):
        raise LayoutError("`configs` in its YAML header is not a list of configs") from None
    return configs, header.get("dataset_info")


def _name_of(config: Config) -> str:
    return str(config.get("config_name", "default"))


def info_of(config: Config, infos: Any) -> Any:
    """Find a config's entry in `dataset_info`. An invalid one is left for its user to refuse."""
    for info in infos if isinstance(infos, list) else [infos]:
        if not isinstance(info, Mapping) or _name_of(info) == _name_of(config):
            return info
    return None


def choose_config(configs: Mapping[str, Config], name: str | None, has_files: bool) -> Config:
    """A user who `has_files` of their own choosing needs no config."""
    configs = configs or {"default": {}}
    if name is None:
        defaults = (key for key in configs if key == "default" or configs[key].get("default"))
        name = next(iter(configs)) if len(configs) == 1 else next(defaults, None)
    if name is None and has_files:
        return {}
    if name is None or name not in configs:
        problem = "pass a config's name" if name is None else f"there is no config {name!r}"
        raise ValueError(f"{problem}; the data set has {', '.join(configs)}")
    return configs[name]


def options_of(config: Config, formats: Collection[str]) -> dict[str, Any]:
    given = {key: value for key, value in config.items() if value is not None}
    if ARCHIVE_FORMAT in formats:  # Its members may have any format.
        formats = FORMATS
    options = {
        option: given[key]
        for key, (option, heeded) in _OPTIONS.items()
        if key in given and any(format in formats for format in heeded)
    }
    refused = [key for key in _HARMLESS if key in given and given[key] not in _HARMLESS[key]]
    if config.get("header", 0) is None and "column_names" not in options:
        refused.append("header")
    if not isinstance(options.get("skip_rows", 0), int):
        refused.append("skiprows")
    if not all(isinstance(column, str) for column in options.get("columns", ())):
        refused.append("usecols" if "usecols" in given else "columns")
    if refused:
        raise LayoutError(
            f"its config sets `{refused[0]}`, which is not supported; name the files to "
            "loader.read, or try the Hub's own conversion at @~parquet"
        )
    if given.get("quoting") == _QUOTE_NONE:
        options["quotechar"] = None
    if given.get("header") == 0 and "column_names" in options:  # The names replace a header.
        options["skip_rows"] = options.get("skip_rows", 0) + 1
    return options
