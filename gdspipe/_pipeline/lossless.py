"""Casts that change no value, for data that must take the types a pipeline was fitted on."""

import pyarrow as pa

from gdspipe._compute import Column, Compute, on_host
from gdspipe._compute.types import always_fits, is_instant, list_size, simplest, types
from gdspipe._errors import GdspipeError
from gdspipe._expr.casts import is_numeric
from gdspipe._expr.nodes import both
from gdspipe._types import exact_cast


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
    if always_fits(source, target.type):
        return compute.column(compute.values(column, source), compute.valid(column), target.type)
    if list_size(target.type) >= 0 and simplest(target.type) == simplest(source) == source:
        lengths = compute.lengths(column)
        if not both(compute.values(lengths, pa.int32()) != target.type.list_size, compute.valid(lengths)).any():
            return compute.as_lists(column, target.type)
    return on_host(compute, lambda values: convert_arrow(values, target), (column, source), rows=rows)


def convert_arrow(column: pa.ChunkedArray, target: pa.Field) -> pa.ChunkedArray:
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), target.type)])
    problem = "there is no such cast"
    if possible(column.type, target.type):
        try:
            return exact_cast(column, target.type)
        except pa.ArrowException as error:
            problem = str(error)
    raise GdspipeError(f"The column {target.name!r} is {column.type} and must be {target.type}, but {problem}.")
