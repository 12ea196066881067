"""From the arguments of `load_dataset` to a pipeline for each split."""

import inspect
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from glob import iglob
from pathlib import Path
from typing import Any, cast

from loader.api.load_dataset import BUILDERS, load_dataset
from loader.api.sources import read
from loader.decoders import media_kind
from loader.formats import format_of
from loader.hf import cards
from loader.hf.builders import builder_for
from loader.hf.casting import check_own_bytes, media_in
from loader.hf.features import Features, Value
from loader.hf.files import recipe_of
from loader.hf.formats import Row
from loader.hf.pipeline import Pipeline
from loader.hf.recipes import Step
from loader.hf.refusals import check_unset, unsupported
from loader.plan import Stage, source_of
from loader.plan.stage import with_source
from loader.runtime.loop_thread import wait_for
from loader.shards.layouts.splits import patterns_by_split
from loader.shards.source import Files

_RENAMED = {"sep": "delimiter", "skiprows": "skip_rows", "names": "column_names"}
_RENAMED |= {"usecols": "columns"}
# Each of these options of `datasets` has one value that is served, and something near the others.
_FIXED: dict[str, tuple[Any, str]] = {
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
    options, given = dict(options), None if features is None else Features(features)
    drop_labels, keeps_breaks = (options.pop(n, None) for n in ("drop_labels", "keep_linebreaks"))
    path, options = _located(path, _translated(options))
    name = None if split is None else str(split)
    loaded = load_dataset(path, split=name, streaming=True, **options)
    streams = loaded if name is None else {name: loaded}
    plans = {key: wait_for(stream._plan.listed) for key, stream in streams.items()}
    return {
        key: _pipeline(plan, given, drop_labels, keeps_breaks).named(key)
        for key, plan in plans.items()
    }


def _pipeline(plan: Stage, given: Features | None, drop_labels: Any, keeps_breaks: Any) -> Pipeline:
    files = _files_of(plan)
    on_the_card, splits = cards.described(files.shards[0])
    if files.formats == ["csv"]:
        plan = _with_text_columns(plan, on_the_card if given is None else given)
        files = _files_of(plan)
    builder = builder_for(files, drop_labels, keeps_breaks)
    recipe = Step(recipe_of(plan), builder.adapt, is_per_record=True)
    found = replace(Pipeline.of(recipe, builder.features, builder.in_arrow), splits=splits)
    if given is None:
        is_narrowed = files.format_options.columns is not None or bool(drop_labels)
        return _guarded(_as_on_the_card(found, on_the_card, is_narrowed), files)
    if builder.in_arrow and (lost := (builder.features or {}).keys() - given.keys()):
        raise ValueError(f"features lacks the columns {sorted(lost)}; call remove_columns")
    return replace(found, features=given)


def _files_of(plan: Stage) -> Files:
    return cast(Files, next(plan.all_stages()))  # The first source comes first.


def _with_text_columns(plan: Stage, features: Mapping[str, Any]) -> Stage:
    """Read the strings among the features as they are written, or "007" becomes a number."""
    source = cast(Files, source_of(plan))
    if inputs := source.input_plans:
        typed = source.with_input_plans([_with_text_columns(each, features) for each in inputs])
    else:
        options = source.format_options
        texts = {name: "str" for name in features if features[name] == Value("string")}
        # A slice by per cent has counted the rows, and so has seen other types.
        options = replace(options, types={**texts, **options.types}, types_seen={})
        typed = replace(source, format_options=options)
    return with_source(plan, lambda _: typed)


def _as_on_the_card(found: Pipeline, declared: Mapping[str, Any], is_narrowed: bool) -> Pipeline:
    """A card may be out of date, so a column that it does not list stays."""
    if not declared:
        return found
    own: Mapping[str, Any] = found.with_known_features().features or {}
    kept = {name: each for name, each in declared.items() if name in own or not is_narrowed}
    return replace(found, features=Features(kept | {n: own[n] for n in own if n not in kept}))


def _guarded(found: Pipeline, files: Files) -> Pipeline:
    """Only the program may say that the paths in a remote shard name this machine's files."""
    is_local = all(shard.address.scheme == "file" for shard in files.shards)
    if is_local or not (media := media_in(found.features)):
        return found

    def with_own_bytes(row: Row) -> Row:
        check_own_bytes(media, row)
        return row

    return found.then(lambda stream: stream.map(with_own_bytes), is_per_record=True)


def _located(path: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Turn a local folder into a builder, and put it before any `data_files`."""
    is_folder = path not in BUILDERS and Path(path).is_dir()
    if is_folder:
        check_unset("with a local folder, pass data_files or data_dir", name=options.get("name"))
        options["data_dir"] = Path(path, options.get("data_dir", ""))
    if (is_folder or path in BUILDERS) and options.keys() >= {"data_dir", "data_files"}:
        folder = options.pop("data_dir")
        options["data_files"] = {
            split: [each if "://" in str(each) else os.path.join(folder, each) for each in patterns]
            for split, patterns in patterns_by_split(options["data_files"]).items()
        }
    if not is_folder:
        return path, options
    if "data_files" in options:
        named = (pattern for each in options["data_files"].values() for pattern in each)
        files = (Path(name) for pattern in named for name in iglob(pattern, recursive=True))
        return _builder_of(files, path), options
    card = options["data_dir"] / "README.md"
    if card.is_file() and b"\nconfigs:" in card.read_bytes():
        raise unsupported("the configs of a local card", "pass data_files")
    return _builder_of(options["data_dir"].rglob("*.*"), path), options


def _builder_of(files: Iterable[Path], folder: str) -> str:
    """Name the builder of the commonest kind of file."""
    found: Counter[str] = Counter()
    for file in files:
        if file.stem != "metadata" and not file.name.startswith("."):
            kind, format = media_kind(file.name), format_of(file.name)
            found[f"{kind.lower()}folder" if kind else str(format).replace("jsonl", "json")] += 1
    if not (known := [builder for builder in BUILDERS if found[builder]]):
        raise ValueError(f"{folder} holds no files for any of {', '.join(BUILDERS)}")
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
