"""SQL's aggregates over many overlapping ranges of rows.

A difference of running totals would let one huge value, or another key's, spoil every later range. So a range is put
together from blocks of 1, 2, 4 and so on rows, and its result depends on its own rows alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._compute.exact_keys import sortable
from gdspipe._compute.keys import flip_negatives
from gdspipe._compute.ranges import offsets_of, take_values
from gdspipe._compute.types import is_float, is_plain
from gdspipe._expr.aggregates import Aggregate
from gdspipe._frame import Frame
from gdspipe._stats.aggregates import too_large

State = tuple[Array, ...]
_LEAST, _MOST = np.int64(-(2**63)), np.int64(2**63 - 1)


def over_ranges(
    compute: Compute, aggregate: Aggregate, frame: Frame, rows: Array, starts: Array, stops: Array
) -> Column:
    """For each range of `rows`, which are positions in the frame. A sum, mean or spread does not take decimals."""
    xp, function, argument = compute.xp, aggregate.function, aggregate.argument
    column = argument.evaluate(compute, frame) if argument else None
    valid = None if column is None or (mask := compute.valid(column)) is None else mask[rows]
    counts = stops - starts if valid is None else _sums(compute, valid, starts, stops)
    if function == "count" or argument is None:
        return compute.column(counts, None, pa.int64())

    def folded(values: Array, neutral: Any, combine: Callable[[Array, Array], Array]) -> Array:
        present = values if valid is None else xp.where(valid, values, neutral)
        return _fold(xp, (present,), (neutral,), lambda a, b: (combine(a[0], b[0]),), starts, stops)[0]

    if function in ("min", "max"):
        extreme = partial(folded, neutral=_MOST, combine=xp.minimum)
        extreme = extreme if function == "min" else partial(folded, neutral=_LEAST, combine=xp.maximum)
        return _extremes(compute, column, argument.dtype, frame.num_rows, lambda keys: extreme(keys[rows]), counts > 0)
    values = compute.values(column, argument.dtype)[rows]
    values = values if valid is None else xp.where(valid, values, values.dtype.type(0))
    with np.errstate(all="ignore"):
        if function == "stddev":
            ones = xp.ones(len(rows)) if valid is None else valid.astype(np.float64)
            blocks = ones, values.astype(np.float64), xp.zeros(len(rows))
            squares = _fold(xp, blocks, (0.0, 0.0, 0.0), partial(_pooled, xp), starts, stops)[2]
            return compute.column(xp.sqrt(squares / (counts - 1)), counts > 1, pa.float64())
        is_small = not is_float(argument.dtype) and float(abs(values.astype(np.float64)).sum()) < 2.0**53
        exact = None if is_float(argument.dtype) else _sums(compute, values.astype(np.int64), starts, stops)
        totals = exact if is_small else folded(values.astype(np.float64), 0.0, xp.add)
        if function == "avg":
            return compute.column(totals / counts, counts > 0, pa.float64())
    if exact is not None:
        exact = exact.view(np.uint64) if aggregate.dtype == pa.uint64() else exact
        if not is_small and (abs(totals - exact) > 2.0**63).any():
            raise too_large(aggregate)
    return compute.column(totals if exact is None else exact, counts > 0, aggregate.dtype)


def _sums(compute: Compute, whole_numbers: Array, starts: Array, stops: Array) -> Array:
    """Running totals are exact for these, even where they wrap."""
    totals = offsets_of(compute, whole_numbers)
    return totals[stops] - totals[starts]


def _extremes(
    compute: Compute, column: Column, dtype: pa.DataType, rows: int, choose: Callable[[Array], Array], some: Array
) -> Column:
    """`choose` picks among integers that sort as the column does."""
    if not is_plain(dtype):
        order, ranks = compute.argsort(column), compute.xp.empty(rows, np.int64)
        ranks[order] = compute.xp.arange(rows)
        places = compute.xp.where(some, order[compute.xp.where(some, choose(ranks), 0)], -1)
        return take_values(compute, column, dtype, rows, places)
    chosen = choose(sortable(compute, compute.values(column, dtype)))
    if is_float(dtype):
        chosen = compute.xp.where(some, flip_negatives(chosen), 0).view(np.float64)
    return compute.column((chosen ^ _LEAST).view(np.uint64) if dtype == pa.uint64() else chosen, some, dtype)


def _pooled(xp: Any, first: State, second: State) -> State:
    """Each has a count, a mean and a sum of squared deviations."""
    count, gap = first[0] + second[0], second[1] - first[1]
    share = second[0] / xp.maximum(count, 1)
    return count, first[1] + gap * share, first[2] + second[2] + gap * (gap * first[0] * share)


def _fold(
    xp: Any,
    blocks: State,
    neutral: tuple[Any, ...],
    combine: Callable[[State, State], State],
    starts: Array,
    stops: Array,
) -> State:
    """`blocks` has the state of each row, and comes to have that of the 2, 4 and so on rows from each."""
    lengths, totals = stops - starts, tuple(xp.full(len(starts), value) for value in neutral)
    for bit in range(int(lengths.max()).bit_length()):
        if half := (1 << bit) // 2:
            blocks = combine(tuple(each[:-half] for each in blocks), tuple(each[half:] for each in blocks))
        wanted = (lengths & 1 << bit) != 0
        places = xp.where(wanted, starts + (lengths & (1 << bit) - 1), 0)
        longer = combine(totals, tuple(each[places] for each in blocks))
        totals = tuple(xp.where(wanted, new, old) for new, old in zip(longer, totals, strict=True))
    return totals
