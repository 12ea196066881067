"""Trails on their way from a worker. Chunks share most of theirs, so each part crosses once."""

import io
import itertools
import pickle
import weakref
from typing import Any, NamedTuple

import cloudpickle
from msgspec.structs import astuple

from loader.records import Trail


class PickledTrail(NamedTuple):
    pickled: bytes
    dropped: list[int]  # the parts that the worker has let go of


class Sender:
    def __init__(self) -> None:
        self._sent: weakref.WeakKeyDictionary[Trail, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()
        self._dropped: list[int] = []

    def _reference(self, value: Any) -> Any:
        if not isinstance(value, Trail):
            return None
        if value in self._sent:
            return self._sent[value], None, None
        self._sent[value] = number = next(self._numbers)
        weakref.finalize(value, self._dropped.append, number)
        return number, type(value), astuple(value)

    def pack(self, trail: Trail) -> PickledTrail:
        pickler = cloudpickle.Pickler(file := io.BytesIO())
        pickler.persistent_id = self._reference
        pickler.dump(trail)
        return PickledTrail(
            file.getvalue(), [self._dropped.pop() for _ in range(len(self._dropped))]
        )


class Receiver(dict[int, Trail]):
    def _resolve(self, reference: Any) -> Trail:
        number, kind, fields = reference
        if kind:
            self[number] = kind(*fields)
        return self[number]

    def unpack(self, packed: PickledTrail) -> Trail:
        unpickler: Any = _Unpickler(io.BytesIO(packed.pickled))
        unpickler.persistent_load = self._resolve
        trail: Trail = unpickler.load()
        for number in packed.dropped:
            del self[number]
        return trail


class _Unpickler(pickle.Unpickler):
    """The built-in class takes no attributes in some versions of Python."""
