"""Tar samples are held in columns. Nobody can tell that from what a stream gives."""

import random

import pytest

import loader
from loader.records.fields import dicts
from support import consume, plain, resumed, saved, tar_bytes, write


def mark(sample):
    sample["seen"] = True
    return int(sample["__key__"]) % 3


PIPELINES = {
    "rows": lambda stream: stream,
    "batches": lambda stream: stream.batch(7),
    "a filter that changes its record": lambda stream: stream.filter(mark).batch(5),
    "tuples": lambda stream: stream.to_tuple("txt", "__key__"),
    "batches of tuples": lambda stream: stream.to_tuple("txt").batch(4),
    "chosen columns": lambda stream: stream.select_columns(["txt", "__key__"]).batch(9),
    "a renamed column": lambda stream: stream.rename_column("txt", "text").batch(9),
    "a part": lambda stream: stream.skip(3).take(450),
}


def write_samples(folder, seed):
    """Runs of samples have the same fields, and the runs are long or short."""
    rng, key = random.Random(seed), 0
    for shard in range(3):
        members = []
        for _ in range(rng.randint(1, 3)):
            fields = rng.choice([["txt"], ["txt", "cls"], ["cls", "txt"], ["txt", "bin"]])
            for _ in range(rng.choice([1, 2, 30, 500])):
                key += 1
                members += [(f"{key}.{name}", rng.randbytes(rng.randrange(4))) for name in fields]
        (folder / f"{shard}.tar").write_bytes(tar_bytes(members))


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_columns_give_what_dicts_give(tmp_path, name, is_shuffled, seed):
    def pipeline(stream):
        return PIPELINES[name](stream.shuffle(buffer_size=40, seed=1) if is_shuffled else stream)

    write_samples(tmp_path, seed)
    source = loader.read(tmp_path)
    expected = plain(list(pipeline(source.map(dict))))
    stream = pipeline(source)
    assert plain(list(stream)) == expected
    first = consume(stream, len(expected) * 9 // 10)
    assert plain(first + list(resumed(stream, saved(stream)))) == expected


def test_a_filter_changes_samples_that_are_mixed_with_arrow_rows(tmp_path):
    def touch(record):
        record["seen"] = True
        return True

    sources = [loader.read(write(tmp_path / name, range(50))) for name in ("a.tar", "a.parquet")]
    records = loader.mix(sources, stop="all").filter(touch)
    assert [record["seen"] for record in records if "__key__" in record] == [True] * 50


def test_each_sample_keeps_the_order_of_its_own_fields(read):
    members = [(name, b"") for name in ("0.a", "0.b", "1.b", "1.a", "2.a", "2.b")]
    samples = read("a.tar", tar_bytes(members)).shuffle(buffer_size=5, seed=0)
    fields = {s["__key__"]: [name for name in s if name[0] != "_"] for s in samples}
    assert fields == {"0": ["a", "b"], "1": ["b", "a"], "2": ["a", "b"]}


def test_a_name_is_never_taken_for_code():
    names = ["k0", "}] or 1/0 #", "'"]
    assert dicts(names, [[1], [2], [3]]) == [dict(zip(names, [1, 2, 3], strict=True))]
