"""Find rows by a key of one or more columns, on either engine."""

from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute.protocol import Array, Column, Compute
from gdspipe._frame import Frame

_FIRST_ID = 2  # `Compute.encode` gives 0 to null and 1 to an absent key.


class KeyIndex:
    """Null matches null. Once `Compute.wait` has returned, any lane of this process may use the index.

    The ids of the columns so far and of the next make one number, which gets an id in turn, so any number of columns
    fits. The last index holds the rows in order, so its ids are row numbers.
    """

    def __init__(self, compute: Compute, keys: Frame) -> None:
        """`keys` is from `key_frame`, and no two of its rows are equal."""
        self._indexes: list[Any] = []
        self._rows: Array | None = None  # the row of each id, where a null among the keys has no place in the index
        if len(keys.columns) > 1:
            self._indexes.append(compute.index(self._combined(compute, keys, is_building=True)))
        elif (valid := compute.valid(keys.columns[0])) is None:
            self._indexes.append(compute.index(keys.columns[0]))
        else:
            xp, present = compute.xp, compute.filter(keys, compute.column(valid, None, pa.bool_()))
            self._rows = xp.concatenate([xp.flatnonzero(~valid), xp.full(1, -1), xp.flatnonzero(valid)])
            self._indexes.append(compute.index(present.columns[0]))

    def rows(self, compute: Compute, keys: Frame) -> Array:
        """The row that has each of these keys, or a negative number."""
        ids = _ids(compute, self._indexes[-1], self._combined(compute, keys, is_building=False))
        return ids - np.int32(_FIRST_ID) if self._rows is None else self._rows[ids]

    def _combined(self, compute: Compute, keys: Frame, *, is_building: bool) -> Column:
        """One column that is equal where all the keys are."""
        indexes, combined, dtype = iter(self._indexes), keys.columns[0], keys.schema.field(0).type

        def ids(column: Column, dtype: pa.DataType) -> Array:
            if not is_building:
                return _ids(compute, next(indexes), column)
            distinct = compute.count(Frame.of(keys.num_rows, ("key", dtype, column)))
            self._indexes.append(compute.index(distinct.columns[0]))
            return _ids(compute, self._indexes[-1], column)

        for column, own_type in zip(keys.columns[1:], keys.schema.types[1:], strict=True):
            pairs = ids(combined, dtype).astype(np.int64) << 32 | ids(column, own_type)
            combined, dtype = compute.column(pairs, None, pa.int64()), pa.int64()
        return combined


def numbered(compute: Compute, keys: Frame) -> tuple[Frame, Array]:
    """The distinct rows of `keys`, in no order, and the position among them of each row."""
    distinct = compute.group(keys, len(keys.columns), ())
    return distinct, KeyIndex(compute, distinct).rows(compute, keys)


def _ids(compute: Compute, index: Any, column: Column) -> Array:
    (ids,) = compute.encode([index], [column], compute.xp.zeros((1, 2), np.int64))
    return compute.values(ids, pa.int32())
