"""Columns of any type as keys that are equal exactly where SQL takes the values as not distinct.

So NaN is a key apart from null, unlike in `gdspipe._compute.keys`, and -0.0 is 0.0.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute.keys import as_keys, in_float_order, key_type
from gdspipe._compute.protocol import Array, Column, Compute, on_host
from gdspipe._compute.ranges import list_lengths, offsets_of, require_room
from gdspipe._compute.types import is_bytes, is_float, is_plain, types
from gdspipe._frame import Frame


def exact_keys(compute: Compute, frame: Frame) -> Frame:
    pairs = zip(frame.schema.types, frame.columns, strict=True)
    keys = [key for dtype, column in pairs for key in _keys(compute, column, dtype, frame.num_rows)]
    return Frame.of(frame.num_rows, *((f"key {place}", *key) for place, key in enumerate(keys)))


def is_keyed_on_host(dtype: pa.DataType) -> bool:
    if types.is_struct(dtype):
        return any(is_keyed_on_host(field.type) for field in dtype)
    return not (is_plain(dtype) or is_bytes(dtype) or _is_plain_list(dtype))


def sortable(compute: Compute, values: Array) -> Array:
    """Integers that compare as these numbers do in SQL."""
    if values.dtype.kind == "f":
        return in_float_order(compute.xp, compute.xp.where(values == 0, values.dtype.type(0), values))
    return (
        values.view(np.int64) ^ np.int64(-(2**63)) if values.dtype == np.uint64 else values.astype(np.int64, copy=False)
    )


def _is_plain_list(dtype: pa.DataType) -> bool:
    return (types.is_list(dtype) or types.is_fixed_size_list(dtype)) and is_plain(dtype.value_type)


def _keys(compute: Compute, column: Column, dtype: pa.DataType, rows: int) -> Iterator[tuple[pa.DataType, Column]]:
    if is_float(dtype):
        values = sortable(compute, compute.values(column, dtype))
        yield pa.int64(), compute.column(values, compute.valid(column), pa.int64())
    elif is_plain(dtype) or is_bytes(dtype):
        yield key_type(dtype), as_keys(compute, column, dtype)
    elif types.is_struct(dtype):  # A null struct differs from one of nulls.
        yield pa.int64(), compute.column(compute.xp.zeros(rows, np.int64), compute.valid(column), pa.int64())
        for place, field in enumerate(dtype):
            yield from _keys(compute, compute.field(column, place), field.type, rows)
    elif _is_plain_list(dtype):
        yield pa.binary(), _list_bytes(compute, column, dtype.value_type)
    else:
        yield pa.binary(), on_host(compute, _spelled, (column, dtype), rows=rows)


def _list_bytes(compute: Compute, column: Column, dtype: pa.DataType) -> Column:
    """Each item's bytes, and one more that says whether it is null."""
    xp, (items, count) = compute.xp, compute.items(column)
    values, valid = compute.values(items, dtype), compute.valid(items)
    values = sortable(compute, values) if is_float(dtype) else values
    values = xp.ascontiguousarray(values if valid is None else xp.where(valid, values, values.dtype.type(0)))
    require_room(count * (width := values.itemsize + 1))
    data = xp.empty((count, width), np.uint8)
    if count:
        data[:, :-1], data[:, -1] = values.view(np.uint8).reshape(count, -1), 1 if valid is None else valid
    return compute.binary(
        offsets_of(compute, list_lengths(compute, column) * width), data.ravel(), compute.valid(column)
    )


def _spelled(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if not types.is_nested(column.type) and not types.is_null(column.type):  # Such a type has a fixed width.
        values = column.combine_chunks()
        return getattr(values, "storage", values).view(pa.binary(column.type.byte_width)).cast(pa.binary())
    return pa.array([repr(_plain(scalar)).encode() for scalar in column], pa.binary())


def _plain(scalar: pa.Scalar) -> Any:
    """Python's own times would lose nanoseconds, and fail on far years."""
    if not scalar.is_valid:
        return None
    if types.is_nested(scalar.type):
        return [_plain(inner) for inner in (scalar.values() if types.is_struct(scalar.type) else scalar.values)]
    value = scalar.value if types.is_temporal(scalar.type) else scalar.as_py()
    return value + 0.0 if isinstance(value, float) else value
