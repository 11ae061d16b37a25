"""Tell which of the rows given to a user's function each row of its result is. The frame's index says so."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.keys import as_keys
from gdspipe._compute.types import is_bytes, is_plain
from gdspipe._errors import GdspipeError
from gdspipe._frame import ROW_KEY, Frame
from gdspipe._pipeline.ordering import argsort, key_numbers
from gdspipe._pipeline.signature import name_of

INDEX = "__gdspipe_index__"


def untraceable(name: str) -> GdspipeError:
    return GdspipeError(
        f"Map({name}) changed its rows and dropped their index, but a later step must know which row is which: a "
        "sample or target_encode, or a dedup or window across subsets.\nKeep the index that the function is given, or "
        "move that step before the Map."
    )


def reordered(name: str) -> GdspipeError:
    return GdspipeError(
        f"Map({name}) reordered its rows and dropped their index, so scoring cannot tell which is which. "
        "Keep the index that the function is given."
    )


def with_index(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function's result gains its index as the column `INDEX`, or -1 if that does not number the given rows."""

    def indexed(frame: Any) -> Any:
        rows, result = len(frame), function(frame)
        if not hasattr(result, "columns"):
            return result
        index = result.index
        is_numbers = len(index) and index.nlevels == 1 and index.name is None and index.dtype.kind == "i"
        is_ours = is_numbers and index.min() >= 0 and index.max() < rows
        return result.assign(**{INDEX: index.values if is_ours else np.full(len(index), -1)})

    return indexed


def by_index(compute: Compute, given: Frame, result: Frame) -> Array | None:
    """For each row of the result, the given row that `INDEX` names, or None if that cannot be believed.

    An index that counts up from 0 may have been reset. It is not believed if a column's values have only changed their
    places. Where rows have gone, some column must show that they were the last ones.
    """
    places, rows = compute.values(result.column(INDEX), pa.int64()), result.num_rows
    if places[0] < 0 or not (places == compute.xp.arange(rows)).all():
        return None if places[0] < 0 else places
    is_confirmed = rows == given.num_rows
    for field in (f for f in result.schema if f in list(given.schema) and (is_plain(f.type) or is_bytes(f.type))):
        before, after = (compute.hash(as_keys(compute, f.column(field.name), field.type)) for f in (given, result))
        if (before[:rows] == after).all():
            is_confirmed = is_confirmed or bool((before != before[0]).any())
        elif rows == given.num_rows and before.sum() == after.sum():
            return None
    return places if is_confirmed else None


def by_key(compute: Compute, given: Frame, result: Frame, keys: Sequence[str]) -> Array | None:
    """For each row of the result, the first given row with its key, or None if the keys have not been kept."""
    if not keys or not all(given.schema.field(name) in list(result.schema) for name in keys):
        return None
    xp, (numbers, count) = compute.xp, key_numbers(compute, compute.concat([given.select(keys), result.select(keys)]))
    rows = argsort(compute, numbers)
    places = rows[xp.searchsorted(numbers[rows], xp.arange(count, dtype=numbers.dtype))][numbers[given.num_rows :]]
    return places if (places < given.num_rows).all() else None


def with_own_keys(compute: Compute, carried: Frame, places: Array) -> Frame:
    """Rows that were traced to the same first row of their key must not share its luck."""
    if ROW_KEY not in carried.schema.names:
        return carried
    xp, rows = compute.xp, argsort(compute, places)
    repeats = xp.empty(len(rows), np.uint64)
    repeats[rows] = xp.arange(len(rows)) - xp.searchsorted(places[rows], places[rows])
    keys = compute.values(carried.column(ROW_KEY), pa.uint64()) ^ repeats << np.uint64(32)
    return carried.with_column(ROW_KEY, pa.uint64(), compute.column(keys, None, pa.uint64()))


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
                raise reordered(name_of(function))
        return result

    return ordered
