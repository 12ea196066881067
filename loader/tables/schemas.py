"""One schema for batches whose columns differ."""

from collections.abc import Sequence
from functools import reduce

import pyarrow as pa


def plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decode the dictionaries, since a file can hold only one for each column."""
    if not any(map(pa.types.is_dictionary, batch.schema.types)):
        return batch
    columns = [c.dictionary_decode() if hasattr(c, "indices") else c for c in batch.columns]
    fields = (field.with_type(c.type) for field, c in zip(batch.schema, columns, strict=True))
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))


def united(first: pa.Schema, second: pa.Schema) -> pa.Schema:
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


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise TypeError(f"the field {field.name!r} does not fit one column type: {error}") from None


def fitted(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    found = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [
        _cast(found[f.name], f) if f.name in found else pa.nulls(len(batch), f.type) for f in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    batches = list(map(plain, batches))
    schema = reduce(united, [batch.schema for batch in batches], pa.schema([]))
    try:
        return pa.concat_batches([fitted(batch, schema) for batch in batches])
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        raise TypeError(f"a field has over 2 GiB in one batch: {error}") from None
