"""`parse_example`."""

import base64
import json
from collections import namedtuple

import numpy as np
import pytest
from tfrecord import example_pb2

import loader
from support import GOLDEN, consume, plain, until_error


def feature(values):
    if values is None:
        return example_pb2.Feature()
    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    return example_pb2.Feature(**{kinds[type(values[0])]: {"value": values}})


def example(lists=(), **context):
    return example_pb2.SequenceExample(
        context={"feature": {name: feature(values) for name, values in context.items()}},
        feature_lists={
            "feature_list": {
                n: example_pb2.FeatureList(feature=map(feature, s)) for n, s in dict(lists).items()
            }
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
