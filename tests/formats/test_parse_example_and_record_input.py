"""`parse_example` and `RecordInput`."""

import base64
import json
import shutil
import threading
from collections import Counter, namedtuple

import numpy as np
import pytest
from tfrecord import example_pb2

import loader
from support import GOLDEN, consume, flat, ids, plain, until_error, write, write_shards


def feature(values):
    if values is None:
        return example_pb2.Feature()
    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    return example_pb2.Feature(**{kinds[type(values[0])]: {"value": values}})


def example(lists=(), **context):
    return example_pb2.SequenceExample(
        context={"feature": {name: feature(values) for name, values in context.items()}},
        feature_lists={
            "feature_list": {n: {"feature": map(feature, s)} for n, s in dict(lists).items()}
        },
    ).SerializeToString()


def parsed(data, features=None):
    [record] = loader.from_items([data]).parse_example(features)
    return record


@pytest.mark.parametrize("suffix", ["", ".gz", ".zlib"])
def test_the_records_that_tensorflow_wrote(suffix):
    expected = [
        {
            "id": ("int64", row["id"]),
            "big": ("int64", row["big"]),
            "weights": ("float32", row["weights"]),
            "blob": list(map(base64.b64decode, row["blob"])),
        }
        for row in json.loads((GOLDEN / "examples.json").read_text())["records"]
    ]
    stream = loader.read(GOLDEN / f"examples.tfrecord{suffix}")
    assert plain(list(stream.parse_example())) == expected
    for spec in (None, {"id": {"dtype": "int64", "shape": []}, "blob": bytes}):
        late, early = stream.batch(16).parse_example(spec), stream.parse_example(spec).batch(16)
        assert plain(list(late)) == plain(list(early))
    assert plain(consume(late, 1)[0]["id"]) == ("int64", list(range(16)))


def test_public_files_agree_with_the_generated_protobuf_classes(public):
    def values(feature):
        kind = feature.WhichOneof("kind")
        return list(getattr(feature, kind).value) if kind else []

    for name, expected in json.loads((public / "expected.json").read_text()).items():
        if "Example" in expected.get("payload", ""):
            stream = loader.read(public / name, format="tfrecord")
            assert sorted(consume(stream.parse_example(), 1)[0]) == expected["keys"]
            for data, record in zip(stream, stream.parse_example(), strict=True):
                message = example_pb2.SequenceExample.FromString(data)
                for key, each in message.context.feature.items():
                    assert list(record[key]) == values(each)
                for key, steps in message.feature_lists.feature_list.items():
                    assert list(map(list, record[key])) == list(map(values, steps.feature))


def test_a_spec_gives_dtype_shape_and_default():
    FixedLenFeature = namedtuple("FixedLenFeature", "shape dtype default_value")
    spec = {
        "label": {"dtype": np.int32, "shape": ()},
        "box": {"dtype": "float32", "shape": [-1, 2]},
        "name": {"dtype": str, "shape": []},
        "tags": "string",
        "absent": {"dtype": float, "shape": [2], "default": 1},
        "kindless": FixedLenFeature([], "string", "none"),
        "few": int,
        "frames": {"dtype": "int64", "shape": [2], "default": [0, 0]},
        "words": bytes,
    }
    data = example(
        {"frames": [[1, 2], None], "words": [[b"a"], [b"b\0", b""]]},
        label=[7],
        box=[1.0, 2.0, 3.0, 4.0],
        name=["é".encode()],
        tags=[b"x", b"y\0"],
        kindless=None,
        unwanted=[1],
    )
    record = parsed(data, spec)
    assert type(record["label"]) is np.int32
    assert plain(record) == {
        "label": 7,
        "box": ("float32", [[1, 2], [3, 4]]),
        "name": "é",
        "tags": [b"x", b"y\0"],
        "absent": ("float32", [1, 1]),
        "kindless": b"none",
        "few": ("int64", []),
        "frames": ("int64", [[1, 2], [0, 0]]),
        "words": [[b"a"], [b"b\0", b""]],
    }
    record["absent"] += 1
    assert parsed(data, spec)["absent"].tolist() == [1, 1]


def test_unpacked_numbers_and_a_repeated_name():
    def entry(name, numbers):
        values = b"".join(b"\x08" + bytes([number]) for number in numbers)
        held = b"\x1a" + bytes([len(values)]) + values
        pair = b"\x0a\x01" + name + b"\x12" + bytes([len(held)]) + held
        return b"\x0a" + bytes([len(pair)]) + pair

    body = entry(b"a", [1]) + entry(b"a", [2, 3])
    assert plain(parsed(b"\x0a" + bytes([len(body)]) + body)) == {"a": ("int64", [2, 3])}
    assert parsed(b"") == {}


@pytest.mark.parametrize(
    ("data", "spec", "cause"),
    [
        (b"\xff\xff", None, "not a tf.train.Example"),
        (b"\x18\x01", None, "not a tf.train.Example"),
        (example({"a": [[1]]}, a=[1]), None, "'a': both"),
        (example(b=[1]), {"a": {"dtype": int, "shape": []}}, "'a': it is missing"),
        (example(a=[1, 2]), {"a": {"dtype": int, "shape": []}}, "2 value"),
        (example(a=[1.5]), {"a": int}, "holds float32, not int64"),
        (example(a=[b"1"]), {"a": int}, "holds bytes"),
        (example(a=[1]), {"a": bytes}, "holds int64"),
        (example(a=[300]), {"a": "uint8"}, "does not fit uint8"),
        (example(a=[b"\xff"]), {"a": str}, "utf-8"),
    ],
)
def test_a_record_that_does_not_fit_is_named(data, spec, cause):
    _, error = until_error(loader.from_items([data]).parse_example(spec), loader.FormatError)
    assert cause in error.cause and error.position == "item 0"
    _, error = until_error(
        loader.from_items([data]).batch(2).parse_example(spec), loader.FormatError
    )
    assert error.cause.startswith("record 0 of the batch")


@pytest.mark.parametrize(
    "spec",
    [
        "complex",
        {"shape": []},
        {"dtype": int, "size": 2},
        {"dtype": int, "shape": [-2]},
        {"dtype": int, "shape": [2], "default": [1, 2, 3]},
        {"dtype": int, "default": "text"},
        {"dtype": int, "default": 1.5},
    ],
)
def test_a_bad_spec_is_refused_at_the_call(spec):
    with pytest.raises(ValueError, match="'a'"):
        loader.from_items([]).parse_example({"a": spec})


@pytest.fixture
def pattern(tmp_path):
    write_shards(tmp_path, "tfrecord", [10] * 5)
    return f"{tmp_path}/*.tfrecord"


def yielded(records, count):
    with records:
        return [records.get_yield_op() for _ in range(count)]


@pytest.mark.parametrize("buffer_size", [1, 8, 999])
@pytest.mark.parametrize("parallelism", [1, 3, 16])
def test_every_record_comes_once_an_epoch_for_ever(pattern, buffer_size, parallelism):
    batches = yielded(loader.RecordInput(pattern, 7, buffer_size, parallelism, 0.3), 29)
    assert all(len(batch) == 7 and type(batch[0]) is bytes for batch in batches)
    epochs = [ids(flat(batches))[start : start + 50] for start in range(0, 200, 50)]
    assert all(len(set(epoch)) == 50 for epoch in epochs) and epochs[0] != epochs[1] != epochs[2]


def test_the_file_order_is_shuffled_by_the_seed_and_then_shifted(pattern):
    def files(**options):
        batches = yielded(loader.RecordInput(pattern, 10, **options), 10)
        order = [ids(batch)[0] // 1000 for batch in batches]
        return order[:5], order[5:]

    assert files(shift_ratio=0.5) == tuple(epoch[2:] + epoch[:2] for epoch in files())
    assert files(seed=1) != files()


def test_the_first_record_is_drawn_from_over_half_of_the_buffer(tmp_path):
    path = write(tmp_path / "a.tfrecord", range(500))
    inputs = (loader.RecordInput(path, buffer_size=100, seed=seed) for seed in range(30))
    firsts = [ids(yielded(each, 1)[0])[0] for each in inputs]
    assert min(firsts) < 50 < max(firsts) <= 100


def test_batches_divides_a_batch_as_tensorflow_does(pattern):
    [whole] = yielded(loader.RecordInput(pattern, 7), 1)
    [parts] = yielded(loader.RecordInput(pattern, 7, batches=3), 1)
    assert parts == [whole[0::3], whole[1::3], whole[2::3]]


def test_iterating_and_closing(pattern):
    threads = threading.active_count()
    expected = yielded(records := loader.RecordInput(pattern, 4, 9), 6)
    assert threading.active_count() == threads
    with pytest.raises(ValueError, match="closed"):
        records.get_yield_op()
    with loader.RecordInput(pattern, 4, 9, name="train") as records:
        assert consume(records, 6, use_async=True) == expected
        assert [records.get_yield_op(), *consume(records, 5)] == expected


@pytest.mark.parametrize(("suffix", "kind"), [("gz", "GZIP"), ("zlib", "ZLIB"), ("zlib", 1)])
def test_compression_and_patterns_with_commas(tmp_path, suffix, kind):
    for name in "abc":
        shutil.copy(GOLDEN / f"examples.tfrecord.{suffix}", tmp_path / name)
    records = loader.RecordInput(f"{tmp_path}/a,{tmp_path}/{{b,c}}", 120, compression_type=kind)
    expected = dict.fromkeys(loader.read(GOLDEN / "examples.tfrecord"), 3)
    assert Counter(yielded(records, 1)[0]) == expected


def test_each_epoch_looks_for_files_again(tmp_path):
    write(tmp_path / "a.tfrecord", range(3000))
    with loader.RecordInput(f"{tmp_path}/*.tfrecord", 100) as records:
        records.get_yield_op()
        write(tmp_path / "b.tfrecord", [-1])
        assert -1 in ids(flat(consume(records, 120)))


def test_no_files_no_records_and_damage_are_lasting_errors(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "bad").write_bytes(b"x" * 99)
    for name, cause in [
        ("none*", "no shard matches"),
        ("empty", "no records"),
        ("bad", "checksum"),
    ]:
        records = loader.RecordInput(f"{tmp_path}/{name}")
        for _ in range(2):
            with pytest.raises(loader.LoaderError, match=cause):
                records.get_yield_op()


@pytest.mark.parametrize(
    "options",
    [
        {"file_pattern": ""},
        {"file_pattern": None},
        {"batch_size": 0},
        {"batch_size": "2"},
        {"buffer_size": 0},
        {"parallelism": -1},
        {"shift_ratio": 1},
        {"shift_ratio": -0.1},
        {"seed": 0.5},
        {"batches": 0},
        {"batches": 2},
        {"compression_type": "LZ4"},
    ],
)
def test_invalid_arguments_raise_value_error(options):
    with pytest.raises(ValueError):
        loader.RecordInput(**{"file_pattern": "a", **options})
