"""Columns as keys: the one form in which values are hashed, counted and looked up."""

import pyarrow as pa

from gdspipe._compute.protocol import Column, Compute
from gdspipe._compute.types import is_bytes, is_float, is_plain
from gdspipe._errors import UsageError


def key_type(dtype: pa.DataType) -> pa.DataType:
    """Numbers are widened, so that an id hashes the same whatever its width. Times are counts of their unit."""
    if is_bytes(dtype) or dtype == pa.uint64():
        return dtype
    return pa.float64() if is_float(dtype) else pa.int64()


def check_key(name: str, dtype: pa.DataType) -> None:
    if not (is_plain(dtype) or is_bytes(dtype)):
        raise UsageError(f"{name!r} is {dtype}, which cannot be a key. Make text or an integer of it first.")


def as_keys(compute: Compute, column: Column, dtype: pa.DataType) -> Column:
    """NaN counts as null, since pandas cannot tell them apart when serving, and -0.0 as 0.0."""
    if dtype == key_type(dtype) and not is_float(dtype):
        return column
    values, valid = compute.values(column, dtype), compute.valid(column)
    if is_float(dtype):
        valid = values == values if valid is None else valid & (values == values)
        values = compute.xp.where(values == 0, values.dtype.type(0), values)
    return compute.column(values, valid, key_type(dtype))


def item_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_list(dtype) else dtype


def item_keys(compute: Compute, column: Column, dtype: pa.DataType, rows: int) -> tuple[Column, int]:
    """The values of a column, or all the items of its lists, as keys; and how many they are."""
    if pa.types.is_list(dtype):
        column, rows = compute.items(column)
    return as_keys(compute, column, item_type(dtype)), rows
