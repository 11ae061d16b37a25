"""Ranges of rows, as the items of lists are. Written once for both engines."""

import numpy as np
import pyarrow as pa

from gdspipe._compute.protocol import Array, Column, Compute
from gdspipe._frame import Frame

_MOST_ITEMS = 2**31 - 1


def require_room(items: int) -> None:
    if items > _MOST_ITEMS:
        raise MemoryError("too many items for one column of lists")


def list_lengths(compute: Compute, column: Column) -> Array:
    """As int64, with 0 for a null list."""
    lengths = compute.lengths(column)
    values, valid = compute.values(lengths, pa.int32()).astype(np.int64), compute.valid(lengths)
    return values if valid is None else compute.xp.where(valid, values, 0)


def offsets_of(compute: Compute, lengths: Array) -> Array:
    """Where each range starts when they are laid end to end, and where the last one stops."""
    return compute.xp.concatenate([compute.xp.zeros(1, np.int64), compute.xp.cumsum(lengths, dtype=np.int64)])


def spread(compute: Compute, starts: Array, lengths: Array) -> tuple[Array, Array]:
    """The offsets of the ranges, and every position in them."""
    offsets = offsets_of(compute, lengths)
    require_room(total := int(offsets[-1]))
    places = compute.xp.arange(total)
    return offsets, places + (starts - offsets[:-1])[compute.expand(lengths)] if total else places


def take_values(compute: Compute, column: Column, dtype: pa.DataType, rows: int, places: Array) -> Column:
    return compute.take(Frame.of(rows, ("values", dtype, column)), places).columns[0]
