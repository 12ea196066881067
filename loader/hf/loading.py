"""From the arguments of `load_dataset` to a pipeline for each split."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loader.api.load_dataset import load_dataset
from loader.api.sources import read
from loader.hf.builders import builder_for
from loader.hf.features import Features, Value
from loader.hf.files import recipe_of
from loader.hf.pipeline import Pipeline
from loader.hf.recipes import Step
from loader.hf.refusals import unsupported
from loader.runtime.loop_thread import wait_for

_RENAMED = {"sep": "delimiter", "skiprows": "skip_rows", "names": "column_names"}
_RENAMED |= {"usecols": "columns"}
# Each of these options of `datasets` has one value that is served, and something near the others.
_FIXED: dict[str, tuple[Any, str]] = {
    "keep_linebreaks": (False, "add the line break in a map"),
    "sample_by": ("line", "read the files in IterableDataset.from_generator"),
    "on_bad_files": ("error", 'pass on_error="skip"'),
    "on_bad_lines": ("error", 'pass on_error="skip"'),
    "header": ("infer", "pass column_names for a file with no header, or skiprows"),
    "drop_metadata": (False, "call remove_columns"),
    "trust_remote_code": (False, "loading scripts are never run"),
}


def pipelines(
    path: str, split: Any, features: Mapping[str, Any] | None, options: Mapping[str, Any]
) -> dict[str, Pipeline]:
    """Return the pipeline of each split, or only that of `split`."""
    options = dict(options)
    drop_labels = options.pop("drop_labels", None)
    options = _translated(options)
    if features is not None and path == "csv":  # Or "007" would have become a number.
        texts = [name for name, each in features.items() if each == Value("string")]
        options["types"] = dict.fromkeys(texts, str) | options.get("types", {})
    name = None if split is None else str(split)
    loaded = load_dataset(path, split=name, streaming=True, **options)
    streams = loaded if name is None else {name: loaded}
    plans = {key: wait_for(stream._plan.listed) for key, stream in streams.items()}
    made = {}
    for key, plan in plans.items():
        builder = builder_for(plan, drop_labels)
        recipe = Step(recipe_of(plan), builder.adapt, is_per_record=True)
        made[key] = replace(Pipeline.of(recipe, builder.features, builder.in_arrow), split=key)
        if features is not None:
            made[key] = replace(made[key], features=Features(features).copy())
    return made


def _translated(options: dict[str, Any]) -> dict[str, Any]:
    ours = {*inspect.signature(read).parameters, *inspect.signature(load_dataset).parameters}
    if options.get("header", 0) is None and options.keys() & {"names", "column_names"}:
        del options["header"]
    translated = {}
    for name, value in options.items():
        if name in _FIXED:
            if value != _FIXED[name][0] and (value is not None or name == "header"):
                raise unsupported(f"{name}={value!r}", _FIXED[name][1])
        elif _RENAMED.get(name, name) not in ours:
            raise unsupported(f"{name}=", "load_dataset also takes the options of loader.read")
        elif value is not None or name == "quotechar":
            translated[_RENAMED.get(name, name)] = value
    return translated
