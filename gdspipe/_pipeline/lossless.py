"""Casts that change no value, for data that must take the types a pipeline was fitted on."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Column, Compute, on_host
from gdspipe._compute.types import is_float, is_instant, is_number, simplest, storage, types
from gdspipe._errors import GdspipeError
from gdspipe._expr.casts import is_numeric


def possible(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether such a cast can be lossless. Text is never parsed, since `007` would lose its zeros."""
    source, target = simplest(source), simplest(target)
    if source == target or types.is_null(source) or (is_numeric(source) and is_numeric(target)):
        return True
    if is_instant(source) and is_instant(target):
        return bool(getattr(source, "tz", None)) == bool(getattr(target, "tz", None))
    if types.is_list(source) and types.is_list(target):
        return possible(source.value_type, target.value_type)
    if types.is_struct(source) and types.is_struct(target):
        same_names = [field.name for field in source] == [field.name for field in target]
        return same_names and all(possible(a.type, b.type) for a, b in zip(source, target, strict=True))
    if types.is_duration(source):
        return types.is_duration(target)
    return (source, target) == (pa.string(), pa.binary()) or (types.is_integer(source) and target == pa.string())


def convert(compute: Compute, column: Column, source: pa.DataType, target: pa.Field, rows: int) -> Column:
    if source == target.type:
        return column
    if is_number(source) and is_number(target.type):
        have, want = storage(source), storage(target.type)
        if np.can_cast(have, want) and have.itemsize < want.itemsize:
            return compute.column(compute.values(column, source), compute.valid(column), target.type)
    return on_host(compute, lambda values: convert_arrow(values, target), (column, source), rows=rows)


def convert_arrow(column: pa.ChunkedArray, target: pa.Field) -> pa.ChunkedArray:
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), target.type)])
    problem = "there is no such cast"
    if possible(column.type, target.type):
        try:
            converted = column.cast(target.type)
            if _same(column, converted.cast(column.type)):
                return converted
            problem = "some values would be rounded"
        except pa.ArrowException as error:
            problem = str(error)
    raise GdspipeError(f"The column {target.name!r} is {column.type} and must be {target.type}, but {problem}.")


def _same(before: pa.ChunkedArray, after: pa.ChunkedArray) -> bool:
    """Arrow's safe cast lets floats lose digits and timestamps their time of day, so the way back is checked too."""
    if types.is_list(before.type):
        return _same(pc.list_flatten(before), pc.list_flatten(after))
    if types.is_struct(before.type):
        return all(map(_same, before.flatten(), after.flatten()))
    if is_float(before.type):
        return pc.all(pc.or_(pc.equal(before, after), pc.is_nan(before)), min_count=0).as_py()
    return not (is_numeric(before.type) or is_instant(before.type)) or before.equals(after)
