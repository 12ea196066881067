"""Running one program with the real `datasets` and with `loader.hf`."""

import json
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import loader.hf

datasets = pytest.importorskip("datasets")
pytest.importorskip("datasets.distributed")
# Its threads would sleep for five seconds after each interleaved Parquet epoch.
datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
LEAKS = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
LENGTHS = [7, 3, 9, 5, 1, 8]


def shard_rows(shard):
    numbers = range(100 * shard, 100 * shard + LENGTHS[shard])
    return [{"id": n, "text": f"row {n}", "x": n / 4, "tokens": [n] * (1 + n % 3)} for n in numbers]


def write_shards(folder):
    for shard in range(len(LENGTHS)):
        rows = shard_rows(shard)
        (folder / f"{shard}.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
        table = pa.Table.from_pylist(rows)
        pyarrow.parquet.write_table(table, folder / f"{shard}.parquet", row_group_size=4)
    return folder


def generate(shards):
    for shard in shards:
        yield from shard_rows(shard)


def source(library, folder, kind="parquet", shards=range(6), **options):
    if kind == "generator":
        return library.IterableDataset.from_generator(generate, gen_kwargs={"shards": [*shards]})
    if kind == "memory":
        return library.Dataset.from_list([*generate(shards)]).to_iterable_dataset(len(shards))
    files = [str(folder / f"{shard}.{kind}") for shard in shards]
    return load(library, kind, files, **options)


def load(library, builder, files, **options):
    return library.load_dataset(builder, data_files=files, split="train", streaming=True, **options)


def typed(value):
    """Return something that is equal only for values of the same content and types."""
    if isinstance(value, dict):
        return {name: typed(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [typed(each) for each in value]
    if hasattr(value, "getbands"):
        return "image", value.mode, np.asarray(value).tolist()
    if hasattr(value, "dtype"):
        return type(value).__name__, str(value.dtype), repr(typed(value.tolist()))
    if hasattr(value, "iloc"):
        return "frame", typed(value.to_dict("list"))
    if isinstance(value, pa.Table):
        return "table", value.schema.types, value.to_pydict()
    return type(value).__name__, value


def outcome(result):
    found = {"rows": typed(list(islice(result, 2000)))}
    if hasattr(result, "num_shards"):
        found |= {"features": repr(result.features), "shards": result.num_shards}
    return found


def assert_same(program, *, in_order=True):
    theirs, ours = (outcome(program(library)) for library in (datasets, loader.hf))
    if not in_order:
        for each in (theirs, ours):
            each["rows"].sort(key=lambda row: repr(sorted(row.items())))
    for name in theirs:
        assert ours[name] == theirs[name], f"{name}:\n{ours[name]}\n{theirs[name]}"
    return ours["rows"]


def assert_resumes(build, stops):
    whole = typed(list(build()))
    for stop in stops:
        first, second = build(), build()
        before = list(islice(first, stop))
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert typed(before + list(second)) == whole, stop
