"""Writing JSON Lines and TFRecord."""

import datetime
import decimal
import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from loader.formats import examples, tfrecord
from loader.records.masks import unmasked
from loader.writers.base import Encoded, Writer, by_field, fields_of


def _plain(value: Any) -> Any:
    # For nanoseconds, `tolist` gives bare counts.
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        if value.dtype.kind == "M":
            return np.datetime_as_string(np.asarray(value)).tolist()
    elif hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):  # An Example and a tar keep text as bytes.
            return value.decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    raise TypeError(
        f"JSON cannot hold {type(value).__name__}; drop that field, or write tar or Parquet"
    )


def as_json(value: Any) -> bytes:
    # A lone surrogate becomes its JSON escape.
    return json.dumps(value, ensure_ascii=False, default=_plain).encode(errors="backslashreplace")


class JsonLinesWriter(Writer):
    def encode(self, record: Any, number: int) -> Encoded:
        try:
            line = as_json(record) + b"\n"
        except TypeError:
            if isinstance(record, Mapping):  # This finds the field to blame.
                by_field(lambda _, value: as_json(value), record)
            raise
        return Encoded(line, len(line))


class TFRecordWriter(Writer):
    def encode(self, record: Any, number: int) -> Encoded:
        if not isinstance(record, bytes):
            fields = fields_of(record, "TFRecord takes bytes, or")
            by_field(lambda _, value: unmasked(value), fields)
            record = examples.serialized(fields)
        framed = tfrecord.framed(record)
        return Encoded(framed, len(framed))
