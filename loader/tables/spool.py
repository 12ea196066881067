"""Batches held on disk until all have been seen, since only then is their common schema known."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from os import PathLike

import pyarrow as pa


def _united(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    fields = {field.name: field for field in first}
    for field in second:
        known = fields.setdefault(field.name, field)
        if pa.types.is_null(known.type):
            fields[field.name] = field
        elif not pa.types.is_null(field.type) and not known.equals(field):
            try:
                pair = [pa.schema([each]) for each in (known, field)]
                fields[field.name] = pa.unify_schemas(pair, promote_options="permissive")[0]
            except pa.ArrowException:
                kinds = f"{known.type} in some records and {field.type} in others"
                raise TypeError(f"the field {field.name!r} is {kinds}") from None
    return pa.schema(field.with_nullable(True) for field in fields.values())


def _fitted(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise TypeError(f"the field {field.name!r} does not fit one column type: {error}") from None


class Spool:
    def __init__(self, folder: str | PathLike[str] | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed by `close`)
        self._offsets = [0]
        self.schema = pa.schema([])

    def add(self, batch: pa.RecordBatch) -> None:
        if any(map(pa.types.is_dictionary, batch.schema.types)):  # a file can hold only one of each
            plain = [c.dictionary_decode() if hasattr(c, "indices") else c for c in batch.columns]
            batch = pa.RecordBatch.from_arrays(plain, batch.schema.names)
        self.schema = _united(self.schema, batch.schema)
        with pa.ipc.new_stream(self._file, batch.schema) as writer:
            writer.write(batch)
        self._offsets.append(self._file.tell())

    def batches(self) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        for start, stop in pairwise(self._offsets):
            batch = pa.ipc.open_stream(self._file.read(stop - start)).read_next_batch()
            found = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns = [
                _fitted(found[f.name], f) if f.name in found else pa.nulls(len(batch), f.type)
                for f in self.schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def close(self) -> None:
        self._file.close()
