"""`order_by`, and the numbering of a batch's keys."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.exact_keys import exact_keys, sortable
from gdspipe._compute.key_index import numbered
from gdspipe._compute.ranges import take_values
from gdspipe._compute.types import is_bytes, is_plain
from gdspipe._errors import UsageError
from gdspipe._expr import Bound, binding, parse
from gdspipe._frame import Frame
from gdspipe._pipeline import checks

_TERM = re.compile(r"(.*?)(?:\s+(asc|desc))?(?:\s+nulls\s+(first|last))?\s*", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class SortKey:
    expression: Bound
    descending: bool
    nulls_first: bool


def checked_order(value: Any) -> tuple[str, ...]:
    return () if value is None or value in ((), []) else checks.names(value, "order_by")


def bind_order(terms: Sequence[str], schema: pa.Schema) -> tuple[SortKey, ...]:
    """Each term is a column or an expression, which `DESC` and `NULLS FIRST` may follow."""
    keys = []
    for term in terms:
        match = _TERM.fullmatch(term)
        text, direction, nulls = (term, "", "") if term in schema.names or not match else match.groups("")
        bound = Bound(text, binding.column(schema.field(text))) if text in schema.names else parse(text).bind(schema)
        if not bound.columns:
            raise UsageError(f"order_by has `{term}`, which is the same for every row. Name a column.")
        if not (is_plain(bound.dtype) or is_bytes(bound.dtype) or pa.types.is_decimal128(bound.dtype)):
            raise UsageError(f"order_by takes values that have an order, but `{text}` is {bound.dtype}.")
        keys.append(SortKey(bound, direction.lower() == "desc", nulls.lower() == "first"))
    return tuple(keys)


def sorted_rows(compute: Compute, keys: Sequence[SortKey], frame: Frame) -> Array:
    """The rows in that order. Ties keep theirs, NaN is the greatest number, and nulls go last unless asked."""
    rows = compute.xp.arange(frame.num_rows)
    for key in reversed(keys):
        column, dtype = key.expression.evaluate(compute, frame), key.expression.dtype
        valid = compute.valid(column)
        if is_plain(dtype):
            numbers = sortable(compute, compute.values(column, dtype))
            numbers = numbers if valid is None else compute.xp.where(valid, numbers, 0)
            rows = then_by(compute, rows, ~numbers if key.descending else numbers)
        else:
            rows = rows[
                compute.argsort(take_values(compute, column, dtype, len(rows), rows), descending=key.descending)
            ]
        if valid is not None:
            rows = then_by(compute, rows, (valid if key.nulls_first else ~valid).astype(np.int8))
    return rows


def argsort(compute: Compute, numbers: Array) -> Array:
    """Of signed integers. Ties keep their order."""
    return compute.argsort(compute.column(numbers, None, pa.from_numpy_dtype(numbers.dtype)))


def then_by(compute: Compute, rows: Array, numbers: Array) -> Array:
    """Sort some rows again, by their numbers."""
    return rows[argsort(compute, numbers[rows])]


def key_numbers(compute: Compute, keys: Frame) -> tuple[Array, int]:
    """A number for each row, which is equal where all its columns are, and how many numbers there are."""
    if not keys.columns:
        return compute.xp.zeros(keys.num_rows, np.int32), 1
    distinct, numbers = numbered(compute, exact_keys(compute, keys))
    return numbers, distinct.num_rows


def least_by_key(compute: Compute, keys: Frame, numbers: Array) -> Array:
    """For each distinct row of some key columns, in no order, the least of its numbers."""
    frame = keys.with_column("least", pa.int64(), compute.column(numbers, None, pa.int64()))
    return compute.values(compute.group(frame, len(keys.columns), ["min"]).columns[-1], pa.int64())
