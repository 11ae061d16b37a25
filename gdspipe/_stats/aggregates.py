"""SQL's aggregates by key, from partial results that merge in any order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Array, Column, Compute, on_host
from gdspipe._compute.key_index import KeyIndex
from gdspipe._compute.keys import flip_negatives, in_float_order, key_frame
from gdspipe._compute.protocol import Reducer
from gdspipe._compute.types import is_float, is_plain, types
from gdspipe._errors import GdspipeError
from gdspipe._expr import Bound
from gdspipe._expr.aggregates import Aggregate
from gdspipe._frame import Frame
from gdspipe._model import JsonObject
from gdspipe._stats import Statistic

Partial = Literal["count", "float sum", "exact sum", "squares", "min", "max"]
"""`squares` is the sum of the squared deviations from the mean."""
_REDUCERS: dict[Partial, Reducer] = {"min": "min", "max": "max"}  # The others are summed.
_SAFE_DIGITS = 26  # A sum of such decimals outgrows 38 digits only after a trillion rows.
_TOP_BIT = np.int64(-(2**63))


def _partials(aggregate: Aggregate) -> tuple[Partial, ...]:
    dtype = aggregate.argument.dtype if aggregate.argument else pa.null()
    match aggregate.function:
        case "count" | "min" | "max" as alone:
            return (alone,)
        case "stddev":
            return "count", "float sum", "squares"
        case _ if types.is_decimal128(dtype):
            return ("count", "exact sum", "min", "max") if dtype.precision > _SAFE_DIGITS else ("count", "exact sum")
        case "avg":
            return "count", "float sum"
    return ("float sum",) if is_float(dtype) else ("exact sum", "float sum")  # The float shows whether the other wraps.


@dataclass(frozen=True)
class GroupAggregates(Statistic[Frame]):
    """Its table has the columns `by`, as keys, and then each aggregate."""

    by: tuple[str, ...]
    aggregates: Mapping[str, Aggregate]
    of_values = False

    @property
    def keys(self) -> int:
        return len(self.by)

    @property
    def expressions(self) -> Sequence[Bound]:
        return [argument for argument, _ in self._arguments if argument]

    @cached_property
    def _arguments(self) -> list[tuple[Bound | None, list[Partial]]]:
        """Aggregates of the same column share its partial results."""
        found: dict[str, tuple[Bound | None, list[Partial]]] = {}
        for aggregate in self.aggregates.values():
            partials = found.setdefault(_argument_name(aggregate.argument), (aggregate.argument, []))[1]
            partials += [partial for partial in _partials(aggregate) if partial not in partials]
        return list(found.values())

    @classmethod
    def observe(cls, compute: Compute, statistics: Sequence[Self], frames: Sequence[Frame]) -> Iterator[Frame]:
        for statistic, frame in zip(statistics, frames, strict=True):
            state = key_frame(compute, frame.select(statistic.by))
            for argument, partials in statistic._arguments:
                column = argument.evaluate(compute, frame) if argument else None
                for partial in partials:
                    made = _of_rows(compute, partial, column, argument.dtype if argument else None, frame.num_rows)
                    state = state.with_column(_name(partial, argument), *made)
            yield statistic.merge(compute, [state])

    def merge(self, compute: Compute, states: Sequence[Frame]) -> Frame:
        parts = compute.concat(states)
        reducers = [_REDUCERS.get(partial, "sum") for _, partials in self._arguments for partial in partials]
        merged = compute.group(parts, self.keys, reducers)
        if spreads := [argument for argument, partials in self._arguments if "squares" in partials]:
            places = KeyIndex(compute, merged.select(self.by)).rows(compute, parts.select(self.by))
        for argument in spreads:  # Besides their own deviations, the parts' means deviate from that of the whole.
            squares = _numbers(compute, merged, "squares", argument).copy()
            with np.errstate(all="ignore"):
                counts = _numbers(compute, parts, "count", argument)
                gaps = _mean(compute, parts, argument) - _mean(compute, merged, argument)[places]
                compute.xp.add.at(squares, places, compute.xp.where(counts > 0, counts * gaps * gaps, 0.0))
            column = compute.column(squares, None, pa.float64())
            merged = merged.with_column(_name("squares", argument), pa.float64(), column)
        return merged

    def results(self, compute: Compute, state: Frame) -> Frame:
        """The keys and the aggregates, in the order of the state."""
        frame = state.select(self.by)
        for name, aggregate in self.aggregates.items():
            with np.errstate(all="ignore"):
                frame = frame.with_column(name, aggregate.dtype, _result(compute, state, aggregate))
        return frame

    def reduce(self, compute: Compute, state: Frame) -> pa.Table:
        return compute.to_host(self.results(compute, state))

    def summarize(self, buckets: Sequence[pa.Table]) -> JsonObject:
        sizes = {"values": sum(map(len, buckets)), "bytes": sum(bucket.nbytes for bucket in buckets)}
        widest = max(sum(bucket[name].nbytes for bucket in buckets) for name in self.by)
        return {"column": self.column} | sizes | {"key_bytes": widest}

    def table(self, compute: Compute, buckets: Sequence[pa.Table], memory: int) -> pa.Table:
        return pa.concat_tables(buckets)


def _argument_name(argument: Bound | None) -> str:
    if argument is None:
        return "\0"
    return f"\0column {argument.node.data}" if argument.columns and not argument.node.args else f"\0{argument.text}"


def _name(partial: Partial, argument: Bound | None) -> str:
    return partial + _argument_name(argument)


def _numbers(compute: Compute, state: Frame, partial: Partial, argument: Bound | None) -> Array:
    name = _name(partial, argument)
    return compute.values(state.column(name), state.schema.field(name).type)


def _mean(compute: Compute, state: Frame, argument: Bound | None) -> Array:
    return _numbers(compute, state, "float sum", argument) / _numbers(compute, state, "count", argument)


def _of_rows(
    compute: Compute, partial: Partial, column: Column | None, dtype: pa.DataType, rows: int
) -> tuple[pa.DataType, Column]:
    """The partial result of each row by itself, and its type."""
    xp, valid = compute.xp, None if column is None else compute.valid(column)
    if partial == "count":
        return pa.int64(), compute.column(xp.ones(rows, np.int64) if valid is None else valid, None, pa.int64())
    if partial == "squares":
        return pa.float64(), compute.column(xp.zeros(rows), None, pa.float64())
    if partial == "exact sum" and types.is_decimal128(dtype):
        widest = pa.decimal128(38, dtype.scale)  # cuDF's decimals have no precision.
        return widest, column if compute.engine == "gpu" else pc.cast(column, widest)
    if not is_plain(dtype):
        return dtype, column
    values = compute.values(column, dtype)
    if partial == "float sum":
        return pa.float64(), compute.column(values, valid, pa.float64())
    if is_float(dtype):
        values = in_float_order(xp, values)
    elif dtype == pa.uint64():
        values = values.view(np.int64) if partial == "exact sum" else values.view(np.int64) ^ _TOP_BIT
    return pa.int64(), compute.column(values, valid, pa.int64())


def _result(compute: Compute, state: Frame, aggregate: Aggregate) -> Column:
    function, argument, dtype = aggregate.function, aggregate.argument, aggregate.dtype
    if argument and types.is_decimal128(argument.dtype) and function in ("sum", "avg"):
        return _of_decimals(compute, state, aggregate)
    partial = _partials(aggregate)[0]
    first = state.column(_name(partial, argument))
    if function == "count" or not is_plain(dtype) or partial == "float sum":
        return first
    values, valid = _numbers(compute, state, partial, argument), compute.valid(first)
    if function == "avg":
        return compute.column(_mean(compute, state, argument), values > 0, dtype)
    if function == "stddev":
        variances = _numbers(compute, state, "squares", argument) / (values - 1)
        return compute.column(compute.xp.sqrt(variances), values > 1, dtype)
    if is_float(dtype):
        values = flip_negatives(values).view(np.float64)
    elif dtype == pa.uint64():
        values = (values if function == "sum" else values ^ _TOP_BIT).view(np.uint64)
    if function == "sum":
        wrapped = abs(_numbers(compute, state, "float sum", argument) - values) > 2.0**63
        if (wrapped if valid is None else wrapped & valid).any():
            raise too_large(aggregate)
    return compute.column(values, valid, dtype)


def _of_decimals(compute: Compute, state: Frame, aggregate: Aggregate) -> Column:
    def finish(counts: pa.ChunkedArray, sums: pa.ChunkedArray, *bounds: pa.ChunkedArray) -> pa.ChunkedArray:
        for bound in bounds:
            most = pc.max(pc.multiply(pc.abs(_as_doubles(bound)), counts)).as_py()
            if most and most >= 10.0 ** (38 - sums.type.scale):
                raise too_large(aggregate)
        return sums if aggregate.function == "sum" else pc.divide(_as_doubles(sums), counts)

    names = [_name(partial, aggregate.argument) for partial in _partials(aggregate)]
    return on_host(
        compute, finish, *((state.column(n), state.schema.field(n).type) for n in names), rows=state.num_rows
    )


def _as_doubles(decimals: pa.ChunkedArray) -> pa.ChunkedArray:
    return decimals.cast(pa.string()).cast(pa.float64())  # Arrow's own cast is not correctly rounded.


def too_large(aggregate: Aggregate) -> GdspipeError:
    return GdspipeError(f"`{aggregate.text}` is too large to add up exactly. Cast its argument to DOUBLE.")
