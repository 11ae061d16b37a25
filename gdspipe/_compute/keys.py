"""Columns as keys: the one form in which values are hashed, counted and looked up."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute.conversions import advice_on_column
from gdspipe._compute.hashing import mix
from gdspipe._compute.protocol import Array, Column, Compute
from gdspipe._compute.types import is_bytes, is_float, is_plain
from gdspipe._errors import UsageError
from gdspipe._frame import Frame


def key_type(dtype: pa.DataType) -> pa.DataType:
    """Numbers are widened, so that an id hashes the same whatever its width. Times are counts of their unit."""
    if is_bytes(dtype) or dtype == pa.uint64():
        return dtype
    return pa.float64() if is_float(dtype) else pa.int64()


def check_key(name: str, dtype: pa.DataType) -> None:
    if not (is_plain(dtype) or is_bytes(dtype)):
        raise UsageError(f"{name!r} is {dtype}, which cannot be a key. {advice_on_column('key', dtype, name)}")


def as_keys(compute: Compute, column: Column, dtype: pa.DataType) -> Column:
    """NaN counts as null, since pandas cannot tell them apart when serving, and -0.0 as 0.0."""
    if dtype == key_type(dtype) and not is_float(dtype):
        return column
    values, valid = compute.values(column, dtype), compute.valid(column)
    if is_float(dtype):
        valid = values == values if valid is None else valid & (values == values)
        values = compute.xp.where(values == 0, values.dtype.type(0), values)
    return compute.column(values, valid, key_type(dtype))


def key_frame(compute: Compute, frame: Frame) -> Frame:
    """All its columns as keys."""
    schema = pa.schema([(field.name, key_type(field.type)) for field in frame.schema])
    return Frame(schema, tuple(map(partial(as_keys, compute), frame.columns, frame.schema.types)), frame.num_rows)


def hash_rows(compute: Compute, keys: Sequence[Column]) -> Array:
    """One uint64 for each row of some key columns."""
    hashes = compute.hash(keys[0])
    for column in keys[1:]:
        hashes = mix(mix(hashes) ^ compute.hash(column))
    return hashes


def in_float_order(xp: Any, values: Array) -> Array:
    """For each float, an int64 that sorts as SQL sorts it: NaN is above all others."""
    return flip_negatives(xp.where(values == values, values, np.nan).astype(np.float64, copy=False).view(np.int64))


def flip_negatives(bits: Array) -> Array:
    """It turns the bits of a float64 into such an int64, and back."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


def item_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_list(dtype) or pa.types.is_fixed_size_list(dtype) else dtype


def item_keys(compute: Compute, column: Column, dtype: pa.DataType, rows: int) -> tuple[Column, int]:
    """The values of a column, or all the items of its lists, as keys; and how many they are."""
    if pa.types.is_list(dtype):
        column, rows = compute.items(column)
    return as_keys(compute, column, item_type(dtype)), rows
