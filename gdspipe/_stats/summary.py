"""All that `profile` says of a column, in a size that does not grow with its rows.

Each batch's values are counted, and everything else is worked out from those counts. While a column has few distinct
values, all their counts are kept. Beyond that only the most frequent are, beside sketches of the whole.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Column, Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.keys import as_keys, key_type
from gdspipe._compute.pooling import pooled
from gdspipe._compute.types import carrier, is_bytes, is_plain
from gdspipe._frame import Frame
from gdspipe._stats.distinct import registers_of
from gdspipe._stats.moments import Moments
from gdspipe._stats.ranks import Ranks, Sketch

_MOST_VALUES, _LEAST_VALUES, _MOST_BYTES = 2048, 16, 256 << 10  # of the counts that a summary keeps
_FAN_IN = 8
_HOST, _RANKS = CpuCompute(), Ranks("", "", room=2 * _MOST_VALUES)


class Sketches(NamedTuple):
    registers: np.ndarray
    extremes: pa.Array  # the least value and the greatest
    moments: Moments  # It is empty for text.
    ranks: Sketch | None
    text_bytes: int


class Summary(NamedTuple):
    rows: int
    nulls: int
    values: int = 0  # the rows that are neither null nor NaN, unless the column is nested
    counts: pa.Table | None = None  # each `value`, as a key, and its `count`
    undercount: int = 0  # the most by which a count may be too low, even that of a value that is not listed
    sketches: Sketches | None = None  # None while `counts` has every value

    def sketched(self) -> Sketches:
        assert self.counts is not None
        return self.sketches or _sketch(_HOST, Frame.from_arrow(self.counts))


def summarize(compute: Compute, frame: Frame) -> Iterator[Summary]:
    """A summary of each column."""
    for field, column in zip(frame.schema, frame.columns, strict=True):
        rows, nulls = frame.num_rows, compute.null_count(column)
        if nulls == rows or pa.types.is_nested(carrier(field.type)):
            yield Summary(rows, nulls)
            continue
        where, counts = _counted(compute, column, field.type, rows)
        yield _condensed(where, counts)._replace(rows=rows, nulls=nulls) if counts.num_rows else Summary(rows, nulls)


def _counted(compute: Compute, column: Column, dtype: pa.DataType, rows: int) -> tuple[Compute, Frame]:
    """The counts of a column's keys, and the engine that holds them."""
    if is_plain(dtype) or is_bytes(dtype):
        return compute, compute.count(Frame.of(rows, ("value", key_type(dtype), as_keys(compute, column, dtype))))
    frame = Frame.of(rows, ("value", dtype, column))
    if pa.types.is_decimal128(dtype):
        return _HOST, Frame.from_arrow(compute.to_host(compute.count(frame)))
    if pa.types.is_decimal(dtype):
        return _HOST, _HOST.count(Frame.from_arrow(compute.to_host(frame)))
    simpler = pa.float32() if pa.types.is_float16(dtype) else carrier(dtype)
    return _counted(_HOST, compute.to_host(frame)["value"].cast(simpler), simpler, rows)


def _condensed(compute: Compute, counts: Frame) -> Summary:
    """From the count of every value."""
    kept, undercount = _most_frequent(compute, counts)
    values = int(compute.values(counts.column("count"), pa.int64()).sum())
    return Summary(0, 0, values, kept, undercount, _sketch(compute, counts) if undercount else None)


def _most_frequent(compute: Compute, counts: Frame) -> tuple[pa.Table, int]:
    """Those that fit in a summary, and the highest count among the rest."""
    most = min(_MOST_VALUES, max(_LEAST_VALUES, counts.num_rows * _MOST_BYTES // max(1, compute.nbytes(counts))))
    if counts.num_rows <= most:
        return compute.to_host(counts), 0
    numbers = compute.values(counts.column("count"), pa.int64())
    cut = int(compute.xp.sort(numbers)[-most - 1])
    return compute.to_host(compute.filter(counts, compute.between(numbers, cut + 1, 2**63 - 1))), cut


def _sketch(compute: Compute, counts: Frame) -> Sketches:
    keys, dtype, rows = counts.columns[0], counts.schema.field(0).type, counts.num_rows
    weights, is_decimal = compute.values(counts.column("count"), pa.int64()), pa.types.is_decimal(dtype)
    registers = registers_of(compute, compute.hash(keys.cast(pa.string()) if is_decimal else keys))
    if is_bytes(dtype):
        one_group = ("all", pa.int32(), compute.constant(pa.scalar(0, pa.int32()), rows))
        ends = compute.group(Frame.of(rows, one_group, ("min", dtype, keys), ("max", dtype, keys)), 1, ["min", "max"])
        low, high = compute.to_host(ends.without("all")).columns
        size = int((compute.values(compute.text("bytes", keys), pa.int32()) * weights).sum())
        return Sketches(registers, pa.array([low[0], high[0]]), Moments(), None, size)
    numbers = keys.cast(pa.float64(), safe=False).to_numpy() if is_decimal else compute.values(keys, dtype)
    extremes = _extremes([keys.combine_chunks()]) if is_decimal else [numbers.min().item(), numbers.max().item()]
    moments = Moments(*pooled(weights, numbers.astype(np.float64), 0.0))
    return Sketches(registers, pa.array(extremes, dtype), moments, _RANKS.of_counted(compute, numbers, weights), 0)


def _extremes(arrays: Sequence[pa.Array]) -> pa.Array:
    return pa.array(list(pc.min_max(pa.chunked_array(arrays)).values()))


def _summed(summaries: Sequence[Summary]) -> Frame:
    return _HOST.count(Frame.from_arrow(pa.concat_tables(each.counts for each in summaries)))


def merged(summaries: Sequence[Summary]) -> Summary:
    rows, nulls = sum(each.rows for each in summaries), sum(each.nulls for each in summaries)
    parts = [each for each in summaries if each.sketches]
    if exact := [each for each in summaries if each.values and not each.sketches]:
        parts.append(exact[0] if len(exact) == 1 else _condensed(_HOST, _summed(exact)))
    if len(parts) < 2:
        return parts[0]._replace(rows=rows, nulls=nulls) if parts else Summary(rows, nulls)
    counts, cut = _most_frequent(_HOST, _summed(parts))
    registers, extremes, moments, ranks, sizes = zip(*(each.sketched() for each in parts), strict=True)
    sketches = Sketches(
        functools.reduce(np.maximum, registers),
        _extremes(extremes),
        sum(moments, Moments()),
        ranks[0] and _RANKS.merge(_HOST, ranks),
        sum(sizes),
    )
    undercount = cut + sum(each.undercount for each in parts)
    return Summary(rows, nulls, sum(each.values for each in parts), counts, undercount, sketches)


class Summaries:
    """Those of a table's columns. They merge as a tree, since each merge blurs the ranks a little."""

    def __init__(self, columns: int) -> None:
        self._levels: list[list[list[Summary]]] = [[[Summary(0, 0)] * columns]]

    def add(self, summaries: list[Summary], level: int = 0) -> None:
        self._levels += [[]] * (level == len(self._levels))
        self._levels[level].append(summaries)
        if len(self._levels[level]) == _FAN_IN:
            full, self._levels[level] = self._levels[level], []
            self.add(list(map(merged, zip(*full, strict=True))), level + 1)

    def total(self) -> list[Summary]:
        return list(map(merged, zip(*(each for level in self._levels for each in level), strict=True)))
