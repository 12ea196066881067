"""Writing JSON Lines and TFRecord."""

import datetime
import decimal
import json
from contextlib import suppress
from typing import Any

from loader.formats import examples, tfrecord
from loader.writers.base import Encoded, Writer, fields_of


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):  # An Example and a tar keep text as bytes.
            return value.decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return str(value)
    raise TypeError(
        f"JSON cannot hold {type(value).__name__}; drop that field, or write tar or Parquet"
    )


def as_json(value: Any) -> bytes:
    # A lone surrogate becomes its JSON escape.
    return json.dumps(value, ensure_ascii=False, default=_plain).encode(errors="backslashreplace")


class JsonLinesWriter(Writer):
    def encode(self, record: Any, number: int) -> Encoded:
        line = as_json(record) + b"\n"
        return Encoded(line, len(line))


class TFRecordWriter(Writer):
    def encode(self, record: Any, number: int) -> Encoded:
        if not isinstance(record, bytes):
            record = examples.serialized(fields_of(record, "TFRecord takes bytes, or"))
        framed = tfrecord.framed(record)
        return Encoded(framed, len(framed))
