"""Give each row aggregates of its key's past."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.exact_keys import sortable
from gdspipe._expr import Bound, casts
from gdspipe._expr.aggregates import IN_ORDER, Aggregate, bind_aggregate
from gdspipe._expr.nodes import Numbers, both
from gdspipe._frame import Frame
from gdspipe._pipeline import checks
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.operators.group import FUNCTIONS, in_order
from gdspipe._pipeline.ordering import argsort, key_numbers
from gdspipe._pipeline.spans import Span, checked_span, common_time_type, in_units
from gdspipe._pipeline.steps import Step
from gdspipe._stats.sliding import over_ranges


@dataclass(frozen=True)
class LookBack(Step):
    by: tuple[str, ...]
    time: Bound
    known_at: Bound  # of the same type
    over: int | float | None
    aggregates: Mapping[str, Aggregate]
    essential = True

    @property
    def across(self) -> tuple[str, ...]:
        return self.by

    @property
    def expressions(self) -> Sequence[Bound]:
        return [self.time, self.known_at, *filter(None, (each.argument for each in self.aggregates.values()))]

    def parents(self, name: str) -> Sequence[str]:
        """Its aggregates are of other rows, so a row to score needs only its key and its time."""
        return (*self.by, *self.time.columns)

    @property
    def copies(self) -> Mapping[str, str]:
        return {name: column for name, aggregate in self.aggregates.items() if (column := aggregate.copied)}

    def apply(self, batch: Batch) -> None:
        compute, frame = batch.compute, batch.frame(self.reads)
        ranges = self._windows(compute, frame, batch.counted())
        for field, aggregate in zip(self.writes, self.aggregates.values(), strict=True):
            compute_it = in_order if aggregate.function in IN_ORDER else over_ranges
            batch.put(field, compute_it(compute, aggregate, frame, *ranges))

    def _windows(self, compute: Compute, frame: Frame, counted: Array | None) -> tuple[Array, Array, Array]:
        """The rows that can be in a window, by key and then by when they were known, and each row's range of them."""
        xp, (keys, key_count) = compute.xp, key_numbers(compute, frame.select(self.by))
        now, known = _times(compute, self.time, frame), _times(compute, self.known_at, frame)
        usable = both(known.valid, counted)
        rows = xp.arange(frame.num_rows) if usable is None else xp.flatnonzero(usable)
        if not len(rows):
            return rows, xp.zeros(frame.num_rows, np.int64), xp.zeros(frame.num_rows, np.int64)
        edges = [
            sortable(compute, each) for each in (known.values[rows], self._earliest(compute, now.values), now.values)
        ]
        (events, earliest, latest), span = _narrowed(compute, edges, key_count)
        bases = keys.astype(np.int64) * span  # A key's number and a time then make one integer, for one binary search.
        events += bases[rows]
        events, rows = events[order := argsort(compute, events)], rows[order]
        starts, stops = (xp.searchsorted(events, bases + edge) for edge in (earliest, latest))
        return rows, starts, stops if now.valid is None else xp.where(now.valid, stops, starts)

    def _earliest(self, compute: Compute, now: Array) -> Array:
        if now.dtype.kind == "f":
            return compute.xp.full(len(now), -np.inf) if self.over is None else now - self.over
        least = np.iinfo(np.int64).min
        return (
            compute.xp.full(len(now), least)
            if self.over is None
            else compute.xp.maximum(now, least + self.over) - self.over
        )


def _times(compute: Compute, expression: Bound, frame: Frame) -> Numbers:
    """As int64 or float64. NaN is no time."""
    column = expression.evaluate(compute, frame)
    values, valid = compute.values(column, expression.dtype), compute.valid(column)
    if values.dtype.kind == "f":
        return Numbers(values, both(valid, values == values))
    return Numbers(values.astype(np.int64, copy=False), valid)


def _narrowed(compute: Compute, times: Sequence[Array], key_count: int) -> tuple[list[Array], int]:
    """Numbers from 0 that compare with the first array as these do, and a bound that leaves room for the keys."""
    xp, low, high = compute.xp, int(times[0].min()), int(times[0].max())
    if high < 2**63 - 1 and (high - low + 2) * key_count < 2**63:
        return [xp.clip(each, low, high + 1) - low for each in times], high - low + 2
    ordered = times[0][argsort(compute, times[0])]
    return [xp.searchsorted(ordered, each) for each in times], len(ordered) + 1


@dataclass(frozen=True, kw_only=True)
class Window(Operator):
    """Keep every row, and add aggregates of its key's past, such as `{"n": "count(*)", "before": "last(y)"}`.

    A row's window has the rows of its key, from any subset, with `time - over <= known_at < time`. `known_at` is `time`
    unless it is given, and `over`, such as "7d", is all the past.
    """

    by: str | Sequence[str] = ()
    time: str
    aggregates: Mapping[str, str]
    known_at: str | None = None
    over: Span | None = None

    def __post_init__(self) -> None:
        self._settle(by=() if self.by in ((), []) else checks.names(self.by, "by"), time=checks.text(self.time, "time"))
        self._settle(aggregates=checks.aggregates(self.aggregates, FUNCTIONS))
        self._settle(known_at=None if self.known_at is None else checks.text(self.known_at, "known_at"))
        self._settle(over=None if self.over is None else checked_span(self.over, "over"))

    def _bind(self, builder: Builder) -> None:
        by, names = (
            tuple(builder.expand(self.by)),
            [builder.one(name) for name in (self.time, self.known_at or self.time)],
        )
        dtype = common_time_type(*(pa.field(name, builder.node(name).dtype) for name in names))
        time, known_at = (Bound(name, casts.cast(builder.node(name), dtype)) for name in names)
        over = None if self.over is None else in_units(self.over, "over", pa.field(names[0], dtype))
        bound = {n: _in_doubles(bind_aggregate(text, FUNCTIONS, builder.schema)) for n, text in self.aggregates.items()}
        for name, aggregate in bound.items():
            builder.types[builder.require_new(name)] = aggregate.dtype
        reads = dict.fromkeys([*by, *names, *(name for aggregate in bound.values() for name in aggregate.columns)])
        writes = tuple(pa.field(name, aggregate.dtype) for name, aggregate in bound.items())
        builder.add(LookBack(tuple(reads), writes, by, time, known_at, over, bound))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        start, known = f"{self.time} - {self.over} <= " if self.over else "", self.known_at or self.time
        rows = f"by {', '.join(self.by) or 'no key'}, of the rows with {start}their {known} < {self.time}"
        return f"{rows}: " + "; ".join(f"{name} = {text}" for name, text in self.aggregates.items())


def _in_doubles(aggregate: Aggregate) -> Aggregate:
    argument = aggregate.argument
    if not (argument and pa.types.is_decimal128(argument.dtype) and aggregate.function in ("sum", "avg")):
        return aggregate
    doubles = Bound(argument.text, casts.cast(argument.node, pa.float64()))
    return replace(aggregate, argument=doubles, dtype=pa.float64())
