"""`tf.train.Example` and `SequenceExample`, through protobuf and with no TensorFlow.

On the wire, an Example is a SequenceExample with only a context. So one message reads both.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

_DTYPES = {"int64_list": np.int64, "float_list": np.float32}


@cache
def _message() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    top = file.message_type

    def define(parent: Any, name: str, *, repeated: bool = False, **fields: Any) -> Any:
        message = parent.add(name=name)
        label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
        for number, (field, kind) in enumerate(fields.items(), 1):
            named = {"type": kinds.TYPE_MESSAGE, "type_name": kind}
            typed = named if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **typed)
        return message

    def define_map(name: str, of: str) -> None:
        holder = define(top, name, repeated=True, named="NamedEntry")
        entry = define(holder.nested_type, "NamedEntry", key=kinds.TYPE_STRING, value=of)
        entry.options.map_entry = True

    define(top, "Bytes", repeated=True, value=kinds.TYPE_BYTES)
    define(top, "Floats", repeated=True, value=kinds.TYPE_FLOAT)
    define(top, "Integers", repeated=True, value=kinds.TYPE_INT64)
    feature = define(top, "Feature", bytes_list="Bytes", float_list="Floats", int64_list="Integers")
    feature.oneof_decl.add(name="kind")
    for field in feature.field:
        field.oneof_index = 0
    define(top, "Steps", repeated=True, step="Feature")
    define_map("Features", "Feature")
    define_map("FeatureLists", "Steps")
    define(top, "Example", context="Features", lists="FeatureLists")
    pool = descriptor_pool.DescriptorPool()  # our own, as TensorFlow may be imported too
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def parse(data: bytes) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return the features by name, and the feature lists, each with its features in `step`."""
    from google.protobuf.message import DecodeError

    try:
        example = _message().FromString(data)
    except DecodeError:
        example = None
    if example is None or (data and not (example.HasField("context") or example.HasField("lists"))):
        raise ValueError("not a tf.train.Example or SequenceExample")
    return example.context.named, example.lists.named


def values_of(feature: Any) -> Any:
    """Return an array of numbers, a list of bytes, or None for a feature of no kind."""
    if not (kind := feature.WhichOneof("kind")):
        return None
    values = getattr(feature, kind).value[:]
    return np.array(values, _DTYPES[kind]) if kind in _DTYPES else values


def _numbers(name: str, value: Any, items: list[Any]) -> Any:
    """Return a flat array of numbers, all of which are within an Example's range."""
    try:
        numbers = np.asarray(value).ravel()
    except ValueError:  # Its lists are ragged.
        numbers = None
    if numbers is None or numbers.dtype.kind not in "biuf":
        raise TypeError(f"an Example holds numbers, strings and lists of them, not {name!r}")
    if numbers.dtype == np.uint64 and numbers.max(initial=0) > np.iinfo(np.int64).max:
        raise ValueError(f"{name!r} has an integer that an Example's int64 cannot hold")
    if numbers.dtype == np.float64 and numbers.size:
        # NumPy makes floats of integers that share no other type.
        if all(isinstance(item, int | np.integer) for item in items):
            raise ValueError(f"{name!r} has an integer that an Example's int64 cannot hold")
        if (np.isfinite(numbers) & (abs(numbers) > np.finfo(np.float32).max)).any():
            raise ValueError(f"{name!r} has a number that an Example's float32 cannot hold")
    return numbers


def serialized(record: Mapping[str, Any]) -> bytes:
    """Return an Example. Arrays are flattened, floats get 32 bits, and None is left out."""
    example = _message()()
    for name, value in record.items():
        if value is None:
            continue
        feature = example.context.named[name]
        items = list(value) if isinstance(value, list | tuple) else [value]
        if not items:
            feature.SetInParent()
        elif all(isinstance(item, str | bytes) for item in items):
            feature.bytes_list.value.extend(i.encode() if isinstance(i, str) else i for i in items)
        elif (numbers := _numbers(name, value, items)).dtype.kind == "f":
            feature.float_list.value.extend(numbers.tolist())
        else:
            feature.int64_list.value.extend(map(int, numbers.tolist()))
    return bytes(example.SerializeToString(deterministic=True))
