"""From the arguments of `load_dataset` to a pipeline for each split."""

import inspect
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from loader.api.load_dataset import _BUILDERS, load_dataset
from loader.api.sources import read
from loader.decoders import media_kind
from loader.formats import format_of
from loader.hf.builders import builder_for
from loader.hf.features import Features, Value
from loader.hf.files import recipe_of
from loader.hf.pipeline import Pipeline
from loader.hf.recipes import Step
from loader.hf.refusals import check_unset, unsupported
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
    options, features = dict(options), None if features is None else Features(features)
    drop_labels = options.pop("drop_labels", None)
    options = _translated(options)
    if path not in _BUILDERS and Path(path).is_dir():
        given = {name: options.get(name) for name in ("name", "data_files")}
        check_unset("with a local folder, name its format as path, and the files", **given)
        options["data_dir"] = folder = Path(path, options.get("data_dir", ""))
        path = _builder_in(folder)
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
            made[key] = replace(made[key], features=features)
    return made


def _builder_in(folder: Path) -> str:
    """Name the builder of the commonest kind of file."""
    card = folder / "README.md"
    if card.is_file() and b"\nconfigs:" in card.read_bytes():
        raise unsupported("the configs of a local card", "name a format as path, and data_files")
    found: Counter[str] = Counter()
    for file in folder.rglob("*.*"):
        if file.stem != "metadata" and not file.name.startswith("."):
            kind, format = media_kind(file.name), format_of(file.name)
            found[f"{kind.lower()}folder" if kind else str(format).replace("jsonl", "json")] += 1
    if not (known := [builder for builder in _BUILDERS if found[builder]]):
        raise ValueError(f"{folder} holds no files for any of {', '.join(_BUILDERS)}")
    return max(known, key=lambda builder: (found[builder], builder == "parquet"))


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
