"""Arrow types, and whether cuDF's columns have them."""

from __future__ import annotations

import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.gpu_library import cudf_type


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
