"""Looking into nested Arrow types, and replacing their parts."""

from collections.abc import Callable, Iterator

import pyarrow as pa

JSON = pa.json_()
# Each value is an Arrow stream of one cell, for unlike values that JSON cannot hold either.
BOXED = pa.opaque(pa.binary(), "boxed", "shardloader")


def extension_name(kind: pa.DataType) -> str:
    return str(getattr(kind, "extension_name", ""))


def is_list(kind: pa.DataType) -> bool:
    """Tell a list of any layout. A map is none."""
    return isinstance(
        kind,
        pa.ListType
        | pa.LargeListType
        | pa.FixedSizeListType
        | pa.ListViewType
        | pa.LargeListViewType,
    ) and not pa.types.is_map(kind)


def parts_of(kind: pa.DataType) -> Iterator[pa.DataType]:
    """Yield a type and all the types within it."""
    yield kind
    if extension_name(kind):
        yield from parts_of(kind.storage_type)
    elif pa.types.is_dictionary(kind):
        yield from parts_of(kind.value_type)
    else:
        for number in range(kind.num_fields):
            yield from parts_of(kind.field(number).type)


def with_children(kind: pa.DataType, change: Callable[[pa.Field], pa.DataType]) -> pa.DataType:
    """Give new types to the fields directly within a type, where Arrow can cast to the result."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(change(field))

    if pa.types.is_struct(kind):
        return pa.struct(map(changed, kind))
    if pa.types.is_map(kind):
        return pa.map_(changed(kind.key_field), changed(kind.item_field), kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(changed(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(changed(kind.value_field), getattr(kind, "list_size", -1))
    return kind


def without_views(kind: pa.DataType) -> pa.DataType:
    """Replace views of text and bytes, since Arrow cannot gather rows from a column of them."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return with_children(kind, lambda field: without_views(field.type))
