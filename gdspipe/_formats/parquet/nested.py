"""Give a table's nested column the fields that it has now, from a file that was written with others.

A *plan* is plain data. For a nested value it is a list with an item for each of the type's children, and for any other
it is None. An item is `[place, plan]` for a child that is stored, and otherwise its default as text, or None.
"""

from typing import Any

import pyarrow as pa

from gdspipe._types import decode_scalar

FIELDS = "fields "  # With a plan after it, this is a kind of conversion.


def stored_children(dtype: pa.DataType) -> list[pa.Field]:
    return (
        [dtype.key_field, dtype.item_field]
        if pa.types.is_map(dtype)
        else list(map(dtype.field, range(dtype.num_fields)))
    )


def rearranged(array: pa.Array, plan: Any, dtype: pa.DataType) -> pa.Array:
    if plan is None:
        return array.cast(dtype)
    array = pa.concat_arrays([array]) if array.offset else array  # Arrow takes no mask beside offsets that are a slice.
    is_struct, is_map, mask = pa.types.is_struct(dtype), pa.types.is_map(dtype), array.is_null()
    stored = array.flatten() if is_struct else [array.keys, array.items] if is_map else [array.values]
    children = [
        rearranged(stored[item[0]], item[1], field.type)
        if isinstance(item, list)
        else pa.repeat(decode_scalar(item) if item else pa.scalar(None, field.type), len(array))
        for item, field in zip(plan, stored_children(dtype), strict=True)
    ]
    if is_struct:
        return pa.StructArray.from_arrays(children, fields=list(dtype), mask=mask)
    return (pa.MapArray if is_map else pa.ListArray).from_arrays(
        array.offsets.cast(pa.int32()), *children, dtype, mask=mask
    )
