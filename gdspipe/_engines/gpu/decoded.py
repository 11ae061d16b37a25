"""Check what cuDF has decoded against the planned schema, and convert the values that it gives as stored bytes."""

from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.gpu_library import address, allocate, cudf_type, kernel, key_arguments, launch, whole
from gdspipe._frame import Frame
from gdspipe._types import SIMPLE_TYPES

_NANOSECONDS = {"ms": 1_000_000, "us": 1000, "ns": 1}


class Misread(Exception):
    """cuDF's result is not what the footer promises."""


def as_planned(found: dict[str, plc.Column], rows: int, schema: pa.Schema, names: list[str], stream: Any) -> Frame:
    """`names` are the file's own for the schema's columns."""
    conversion, columns = _Conversion(stream), []
    for dtype, name in zip(schema.types, names, strict=True):
        if name not in found or (column := conversion.carried(found[name], dtype)) is None:
            raise Misread(f"column {name!r} did not come as {dtype}")
        columns.append(column)
    if conversion.odd is not None and conversion.odd.get()[0]:
        raise Misread("a timestamp or a list does not fit its type")
    return Frame(schema, tuple(columns), rows)


class _Conversion:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.odd: cupy.ndarray | None = None  # The kernels count the values that they cannot convert here.

    def carried(self, column: plc.Column, dtype: pa.DataType) -> plc.Column | None:
        """The column in the carrier of this type, or None if it is something else."""
        if (wanted := cudf_type(dtype)) != column.type():
            return self._from_bytes(whole(column, self._stream), dtype)
        if dtype.id in SIMPLE_TYPES or wanted.id() not in (plc.TypeId.LIST, plc.TypeId.STRUCT):
            return column
        dtype, column = getattr(dtype, "storage_type", dtype), whole(column, self._stream)
        if pa.types.is_fixed_size_list(dtype):
            self._launch("check_list_sizes", column, dtype.list_size)
        offsets = [] if pa.types.is_struct(dtype) else [column.child(0)]
        given, types = column.children()[len(offsets) :], [dtype.field(n).type for n in range(dtype.num_fields)]
        children = list(map(self.carried, given, types))
        if len(given) != len(types) or any(child is None for child in children):
            return None
        return _like(column, wanted, None, [*offsets, *children])

    def _from_bytes(self, column: plc.Column, dtype: pa.DataType) -> plc.Column | None:
        kind = column.type().id()
        if pa.types.is_timestamp(dtype) and kind == plc.TypeId.DECIMAL128:
            out = allocate(8 * column.size(), self._stream)
            self._launch("from_int96", column, _NANOSECONDS[dtype.unit], out.ptr)
        elif pa.types.is_float16(dtype) and kind in (plc.TypeId.STRING, plc.TypeId.LIST):
            out = allocate(2 * column.size(), self._stream)
            self._launch("from_byte_pairs", column, out.ptr)
        else:
            return None
        return _like(column, cudf_type(dtype), out, [])

    def _launch(self, name: str, column: plc.Column, *arguments: int) -> None:
        if self.odd is None:
            self.odd = cupy.zeros(1, np.uint64)
        if column.null_count() < column.size():
            data, *rest = key_arguments(column)
            data = address(column.child(1).data()) if column.type().id() == plc.TypeId.LIST else data
            launch(kernel("stored values", name), column.size(), data, *rest, *arguments, self.odd)


def _like(column: plc.Column, dtype: plc.DataType, data: Any, children: list[Any]) -> plc.Column:
    """A column with the rows and nulls of another."""
    nulls = column.null_count()
    return plc.Column(dtype, column.size(), data, column.null_mask() if nulls else None, nulls, 0, children)
