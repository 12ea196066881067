"""INT96 timestamps, as Spark, Hive and Impala write them.

They have nanoseconds and any year, and no Arrow type has both. So they are decoded in two units.
"""

import pyarrow as pa

from loader.errors import FormatError


def exact(coarse: pa.RecordBatch, fine: pa.RecordBatch, shard: str, place: str) -> pa.RecordBatch:
    """Put the `fine` columns, which are in nanoseconds, where microseconds have lost something."""
    for name, nanoseconds in zip(fine.schema.names, fine.columns, strict=True):
        # A far date overflows alike in both, so they differ only by what lies below a microsecond.
        if coarse[name].cast(nanoseconds.type, safe=False).equals(nanoseconds):
            continue
        try:
            coarse[name].cast(nanoseconds.type)
        except pa.ArrowInvalid:
            cause = (
                f"the column {name!r} has both nanoseconds and dates outside the years 1677 to "
                "2262, which no one type holds; leave it out with columns="
            )
            raise FormatError(cause, shard, place).unskippable() from None
        number = coarse.schema.get_field_index(name)
        field = coarse.field(number).with_type(nanoseconds.type)
        coarse = coarse.set_column(number, field, nanoseconds)
    return coarse
