"""`--null` for values that are typed already: those of Parquet and ORC files, and of a request to transform."""

from __future__ import annotations

import functools

import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Column, Compute
from gdspipe._compute.types import is_bytes, is_float, is_instant, is_number
from gdspipe._model import ReadOptions
from gdspipe._text import shapes, values


def without_markers(
    compute: Compute, column: Column, dtype: pa.DataType, rows: int, markers: tuple[str, ...]
) -> Column:
    """The column, with null for each value that one of the markers spells."""
    if not (rows and len(choices := _typed(markers, dtype))):
        return column
    marked, valid = compute.values(compute.is_in(column, choices), pa.bool_()), compute.valid(column)
    nulls = compute.constant(pa.scalar(None, dtype), rows)
    return compute.choose(marked if valid is None else marked & valid, nulls, column)


@functools.lru_cache(256)
def _typed(markers: tuple[str, ...], dtype: pa.DataType) -> pa.Array:
    if not (is_number(dtype) or is_instant(dtype) or is_bytes(dtype) or pa.types.is_decimal128(dtype)):
        return pa.array([])
    rule = shapes.fixed_rule(dtype, None, ReadOptions(), declared=True)
    typed = values.convert(pa.array(markers, pa.string()), rule, ReadOptions())[0].drop_null()
    return typed.filter(pc.invert(pc.is_nan(typed))) if is_float(dtype) else typed
