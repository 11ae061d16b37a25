"""Arrow arrays to and from the forms that cuDF takes. `types.carrier` gives the type of each. It needs no GPU."""

import numpy as np
import pyarrow as pa

from gdspipe._compute.types import carrier, is_bytes, types


def to_carrier(array: pa.Array) -> pa.Array:
    """The same values with binary labelled as text, no offset, and nothing hidden under a null, as cuDF assumes."""
    dtype = array.type
    if isinstance(dtype, pa.BaseExtensionType):
        return to_carrier(array.storage)
    if types.is_null(dtype):
        return pa.nulls(len(array), carrier(dtype))
    if types.is_struct(dtype):
        children = [to_carrier(child) for child in array.flatten()]
        return pa.StructArray.from_arrays(children, [str(n) for n in range(len(children))], mask=_nulls(array))
    if types.is_map(dtype):
        return to_carrier(_with_items(array, pa.list_(array.values.type), array.values))
    if types.is_list(dtype) or types.is_fixed_size_list(dtype):
        offsets = np.zeros(len(array) + 1, np.int32)
        np.cumsum(array.value_lengths().fill_null(0).to_numpy(), out=offsets[1:])
        return pa.ListArray.from_arrays(offsets, to_carrier(array.flatten()), mask=_nulls(array))
    if types.is_fixed_size_binary(dtype) or types.is_decimal256(dtype):
        return to_carrier(array.view(pa.binary(dtype.byte_width)).cast(pa.binary()))
    if is_bytes(dtype) and array.null_count:
        array = array.take(np.arange(len(array)))
    elif array.offset:
        array = pa.concat_arrays([array])
    label = pa.string() if types.is_binary(dtype) else carrier(dtype)
    return array if label == dtype else array.view(label)


def from_carrier(array: pa.Array, dtype: pa.DataType) -> pa.Array:
    """Put back what cuDF does not keep: the type itself, field names, time zones, precision, and that it is bytes."""
    if array.null_count == len(array) and not types.is_struct(array.type):
        return pa.nulls(len(array), dtype)
    if isinstance(dtype, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(dtype, from_carrier(array, dtype.storage_type))
    if types.is_struct(dtype):
        children = [from_carrier(array.field(place), field.type) for place, field in enumerate(dtype)]
        return pa.StructArray.from_arrays(children, fields=list(dtype), mask=_nulls(array))
    if types.is_list(dtype) or types.is_map(dtype):
        return _with_items(array, dtype, from_carrier(array.values, dtype.field(0).type))
    if types.is_fixed_size_list(dtype):
        items = from_carrier(array.flatten(), dtype.value_type)
        if array.null_count:  # A null row has no items on the GPU, but it takes up its room in Arrow.
            present = np.repeat(array.is_valid().to_numpy(zero_copy_only=False), dtype.list_size)
            items = items.take(pa.array(np.cumsum(present) - 1, mask=~present))
        return pa.FixedSizeListArray.from_arrays(items, type=dtype, mask=_nulls(array))
    if types.is_large_string(array.type):
        array = array.view(pa.large_binary()).cast(pa.binary())
    if types.is_fixed_size_binary(dtype) or types.is_decimal256(dtype):
        return array.view(pa.binary()).cast(pa.binary(dtype.byte_width)).view(dtype)
    relabel = (
        array.type == carrier(dtype)
        or (is_bytes(dtype) and is_bytes(array.type))
        or (types.is_timestamp(dtype) and array.type == pa.timestamp(dtype.unit))
        or (types.is_decimal128(array.type) and types.is_decimal128(dtype) and array.type.scale == dtype.scale)
    )
    return array if array.type == dtype else array.view(dtype) if relabel else array.cast(dtype)


def _with_items(lists: pa.Array, dtype: pa.DataType, items: pa.Array) -> pa.Array:
    return pa.Array.from_buffers(dtype, len(lists), lists.buffers()[:2], offset=lists.offset, children=[items])


def _nulls(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None
