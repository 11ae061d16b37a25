"""How Arrow types appear in cuDF."""

from __future__ import annotations

import functools

import pyarrow as pa
import pylibcudf as plc


@functools.cache
def cudf_type(dtype: pa.DataType) -> plc.DataType:
    if pa.types.is_nested(dtype):
        return plc.DataType(plc.TypeId.LIST if pa.types.is_list(dtype) else plc.TypeId.STRUCT)
    if pa.types.is_timestamp(dtype):
        dtype = pa.timestamp(dtype.unit)
    return plc.DataType.from_arrow(pa.string() if pa.types.is_binary(dtype) else dtype)


def has_type(column: plc.Column, dtype: pa.DataType) -> bool:
    if column.type() != cudf_type(dtype):
        return False
    if pa.types.is_list(dtype):
        return has_type(column.child(1), dtype.value_type)
    if pa.types.is_struct(dtype):
        children = column.children()
        return len(children) == dtype.num_fields and all(map(has_type, children, (field.type for field in dtype)))
    return True


def leaves(dtype: pa.DataType) -> list[pa.DataType]:
    if not pa.types.is_nested(dtype):
        return [dtype]
    return [leaf for place in range(dtype.num_fields) for leaf in leaves(dtype.field(place).type)]
