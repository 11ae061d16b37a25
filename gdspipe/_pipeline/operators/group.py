"""Make one row of all the rows of a key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._compute.exact_keys import sortable
from gdspipe._compute.ranges import spread, take_values
from gdspipe._expr import Bound
from gdspipe._expr.aggregates import IN_ORDER, STATISTICS, Aggregate, bind_aggregate
from gdspipe._frame import ROW_KEY, SUBSET, Frame
from gdspipe._pipeline import checks
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.ordering import SortKey, argsort, bind_order, checked_order, key_numbers, sorted_rows, then_by
from gdspipe._pipeline.steps import Step
from gdspipe._stats.aggregates import GroupAggregates

FUNCTIONS = (*STATISTICS, *IN_ORDER)
_NUMBER = "\0group"


def in_order(compute: Compute, aggregate: Aggregate, frame: Frame, rows: Array, starts: Array, stops: Array) -> Column:
    """`first`, `last` or `list` of each range of `rows`. An empty range gives null."""
    assert aggregate.argument
    xp, values, some = compute.xp, aggregate.argument.evaluate(compute, frame), stops > starts

    def taken(places: Array) -> Column:
        assert aggregate.argument
        return take_values(compute, values, aggregate.argument.dtype, frame.num_rows, places)

    if aggregate.function == "list":
        offsets, places = spread(compute, starts, stops - starts)
        return compute.lists(offsets, taken(rows[places]), some)
    places = xp.where(some, starts if aggregate.function == "first" else stops - 1, len(rows))
    return taken(xp.concatenate([rows, xp.full(1, -1, rows.dtype)])[places])


@dataclass(frozen=True)
class Gather(Step):
    """Groups come in the order of their first rows."""

    by: tuple[str, ...]
    order: tuple[SortKey, ...]
    aggregates: Mapping[str, Aggregate]
    essential = True

    @property
    def across(self) -> tuple[str, ...]:
        return self.by

    @property
    def expressions(self) -> Sequence[Bound]:
        return [*(key.expression for key in self.order), *filter(None, (a.argument for a in self.aggregates.values()))]

    def parents(self, name: str) -> Sequence[str]:
        if not (aggregate := self.aggregates.get(name)):
            return (name,)
        ordering = self.order if aggregate.function in IN_ORDER else ()
        return (*aggregate.columns, *(name for key in ordering for name in key.expression.columns))

    @property
    def copies(self) -> Mapping[str, str]:
        return {name: column for name, aggregate in self.aggregates.items() if (column := aggregate.copied)}

    def apply(self, batch: Batch) -> None:
        compute, xp, frame = batch.compute, batch.compute.xp, batch.frame(self.reads)
        numbers, count = key_numbers(compute, batch.frame([*self.by, *[SUBSET] * (SUBSET in batch.columns)]))
        rows = argsort(compute, numbers)
        edges = xp.searchsorted(numbers[rows], xp.arange(count + 1, dtype=numbers.dtype))
        groups = argsort(compute, firsts := rows[edges[:-1]])
        if self.order:
            rows = then_by(compute, sorted_rows(compute, self.order, frame), numbers)
        columns = self._statistics(compute, frame, numbers, groups)
        for name, aggregate in self.aggregates.items():
            if name not in columns:
                columns[name] = in_order(compute, aggregate, frame, rows, edges[:-1][groups], edges[1:][groups])
        carried = {name: batch.columns[name] for name in batch.carried().schema.names}
        batch.reset(compute.take(batch.frame([*self.by, *carried]), firsts[groups]))
        if ROW_KEY in carried:  # The least is the same in any order of the files, and is a fitted row's if any is.
            keys = sortable(compute, compute.values(carried[ROW_KEY], pa.uint64()))
            least = then_by(compute, argsort(compute, keys), numbers)[edges[:-1][groups]]
            batch.columns[ROW_KEY] = take_values(compute, carried[ROW_KEY], pa.uint64(), frame.num_rows, least)
        for field in self.writes[len(self.by) :]:
            batch.put(field, columns[field.name])

    def _statistics(self, compute: Compute, frame: Frame, numbers: Array, groups: Array) -> dict[str, Column]:
        """The aggregates that need no order, for these groups."""
        if not (wanted := {name: each for name, each in self.aggregates.items() if each.function in STATISTICS}):
            return {}
        statistic = GroupAggregates("", "", (_NUMBER,), wanted)
        numbered = frame.with_column(_NUMBER, pa.int64(), compute.column(numbers, None, pa.int64()))
        found = statistic.results(compute, next(statistic.observe(compute, [statistic], [numbered])))
        places = compute.xp.empty(len(groups), np.int64)
        places[compute.values(found.column(_NUMBER), pa.int64())] = compute.xp.arange(len(groups))
        return dict(zip(wanted, compute.take(found.without(_NUMBER), places[groups]).columns, strict=True))


@dataclass(frozen=True)
class Group(Operator):
    """One row for each key within each subset: `Group("user", {"items": "list(item)"}, order_by="time")`.

    `order_by` orders the rows for `list`, `first` and `last`. Ties keep source order.
    """

    by: str | Sequence[str]
    aggregates: Mapping[str, str]
    order_by: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        self._settle(by=checks.names(self.by, "by"), aggregates=checks.aggregates(self.aggregates, FUNCTIONS))
        self._settle(order_by=checked_order(self.order_by))

    def _bind(self, builder: Builder) -> None:
        by, schema = tuple(builder.expand(self.by)), builder.schema
        order = bind_order(self.order_by, schema)
        bound = {name: bind_aggregate(text, FUNCTIONS, schema) for name, text in self.aggregates.items()}
        builder.types = {name: builder.types[name] for name in by}
        for name, aggregate in bound.items():
            builder.types[builder.require_new(name)] = aggregate.dtype
        used = [name for key in order for name in key.expression.columns]
        used += [name for aggregate in bound.values() for name in aggregate.columns]
        builder.add(Gather(tuple(dict.fromkeys([*by, *used])), tuple(builder.schema), by, order, bound))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        order = f", in the order of {', '.join(self.order_by)}" if self.order_by else ""
        return f"by {', '.join(self.by)}{order}: " + "; ".join(f"{n} = {text}" for n, text in self.aggregates.items())
