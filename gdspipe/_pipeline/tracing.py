"""Tell which of the rows given to a user's function each row of its result is. The frame's index says so."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._compute.keys import as_keys
from gdspipe._compute.types import is_bytes, is_plain
from gdspipe._errors import GdspipeError
from gdspipe._frame import ROW_KEY, Frame
from gdspipe._pipeline.signature import name_of

INDEX = "__gdspipe_index__"


def _untraceable(name: str) -> GdspipeError:
    return GdspipeError(
        f"Map({name}) changed its rows and dropped their index, but a later sample or target_encode must know which "
        "row is which.\nKeep the index that the function is given, or move that step before the Map."
    )


def with_index(function: Callable[[Any], Any], name: str) -> Callable[[Any], Any]:
    """The function's result gains its index as the column `INDEX`."""

    def indexed(frame: Any) -> Any:
        rows, result = len(frame), function(frame)
        if not hasattr(result, "columns"):
            return result
        index = result.index
        if not len(index):
            return result.assign(**{INDEX: np.zeros(0, np.int64)})
        is_numbers = index.nlevels == 1 and index.name is None and index.dtype.kind == "i"
        if not is_numbers or index.min() < 0 or index.max() >= rows:
            raise _untraceable(name)
        return result.assign(**{INDEX: index.values})

    return indexed


def traced(compute: Compute, given: Frame, row_keys: Column, result: Frame, name: str) -> Frame:
    """The result with the `ROW_KEY` of each row in place of `INDEX`.

    An index that counts up from 0 may have been reset. It is not believed if a column's values have only changed their
    places. Where rows have gone, some column must show that they were the last ones.
    """
    xp, places, rows = compute.xp, compute.values(result.column(INDEX), pa.int64()), result.num_rows
    if (places == xp.arange(rows)).all():
        shared = [f for f in result.schema if f in list(given.schema) and (is_plain(f.type) or is_bytes(f.type))]
        is_confirmed = rows == given.num_rows
        for field in shared:
            before, after = (compute.hash(as_keys(compute, f.column(field.name), field.type)) for f in (given, result))
            if (before[:rows] == after).all():
                is_confirmed = is_confirmed or bool((before != before[0]).any())
            elif rows == given.num_rows and before.sum() == after.sum():
                raise _untraceable(name)
        if not is_confirmed:
            raise _untraceable(name)
    keys = compute.take(Frame.of(given.num_rows, (ROW_KEY, pa.uint64(), row_keys)), places).columns[0]
    return result.select(result.schema.names[:-1]).with_column(ROW_KEY, pa.uint64(), keys)


def in_order(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A Map may sort its rows, but each answer must stay beside its request."""

    @functools.wraps(function, assigned=("__name__",), updated=())
    def ordered(frame: Any) -> Any:
        given, result = frame.copy(), function(frame)
        if not hasattr(result, "columns"):
            return result
        if len(result) != len(given):
            raise GdspipeError("An ops.Map changed the number of rows, but scoring must keep every row.")
        if not result.index.equals(given.index) and np.array_equal(np.sort(result.index), given.index):
            return result.sort_index()
        for name in given.columns.intersection(result.columns) if len(given) > 1 else ():
            before, after = (each[name].astype(str).fillna("").tolist() for each in (given, result))
            if before == after and len(set(before)) == len(before):
                break
            if before != after and sorted(before) == sorted(after):
                raise GdspipeError(
                    f"Map({name_of(function)}) reordered its rows and dropped their index, so scoring cannot tell "
                    "which is which. Keep the index that the function is given."
                )
        return result

    return ordered
