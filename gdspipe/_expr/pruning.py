"""What a condition can come to over rows known only by their statistics. Any doubt keeps the rows."""

import datetime
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.types import is_float, is_instant, types
from gdspipe._expr import casts, logic
from gdspipe._expr.nodes import Fault, Node, Scope, host_function, number_of, run_column
from gdspipe._frame import Frame

Outcomes = set[bool | None]
_MOST_ROWS = 1024
_UNUSABLE = (Fault, pa.ArrowException, OverflowError, TypeError, ValueError)


@dataclass(frozen=True)
class Stats:
    """One column of a row group or a Hive folder. None is unknown. NaN may be present without showing here."""

    min: Any = None
    max: Any = None
    null_count: int | None = None
    num_rows: int | None = None

    @property
    def all_null(self) -> bool:
        return self.null_count is not None and self.null_count == self.num_rows


def outcomes(node: Node, stats: Mapping[str, Stats]) -> Outcomes:
    try:
        known = _by_trying(node, stats) or _by_structure(node, stats)
    except _UNUSABLE:  # Statistics of another type than the column, or a fault that reading will report.
        known = None
    return known or {True, False, None}


def _by_structure(node: Node, stats: Mapping[str, Stats]) -> Outcomes | None:
    if node.run is logic.run_not:
        return {None if value is None else not value for value in outcomes(node.args[0], stats)}
    if node.run is logic.run_connective:
        terms, settling = [outcomes(arg, stats) for arg in node.args], node.data
        result: Outcomes = {settling} if any(settling in term for term in terms) else set()
        if all(term != {settling} for term in terms) and any(None in term for term in terms):
            result.add(None)
        if all((not settling) in term for term in terms):
            result.add(not settling)
        return result
    if node.run is logic.run_is_null and node.args[0].run is run_column:
        return {False} if stats.get(node.args[0].data, Stats()).null_count == 0 else None
    if node.run is logic.run_is_in and (bounds := _bounds(node.args[0], stats)):
        inside = any(bounds[0] <= choice <= bounds[1] for choice in node.data.to_pylist())
        return None if inside else {False, None}
    comparison = node.data[1][0] if host_function(node) is logic.compare_on_host else None
    if (comparison or node.run is logic.run_compare) and node.args[1].is_constant:
        return _compared(comparison or node.data, node.args[0], node.args[1].data, stats)
    return None


def _compared(name: str, node: Node, constant: pa.Scalar, stats: Mapping[str, Stats]) -> Outcomes | None:
    if not constant.is_valid:
        return {None}
    value, bounds = _comparable(constant), _bounds(node, stats)
    if not bounds or value != value:
        return None
    low, high = bounds
    may_be_nan = any(is_float(dtype) for dtype in node.columns().values())
    possible = {"lt": low < value, "eq": low <= value <= high, "gt": high > value or may_be_nan}
    true_of = {"le": ("lt", "eq"), "ge": ("gt", "eq"), "ne": ("lt", "gt")}.get(name, (name,))
    return {None} | {relation in true_of for relation, can in possible.items() if can}


def _comparable(value: pa.Scalar) -> Any:
    return int(number_of(value)) if is_instant(value.type) or types.is_duration(value.type) else value.as_py()


def _bounds(node: Node, stats: Mapping[str, Stats]) -> tuple[Any, Any] | None:
    """The least and greatest value of a column, seen through any casts that keep their order."""
    source = node
    while casts.keeps_order(source):
        source = source.args[0]
    if source.run is not run_column or (ends := _ends(stats.get(source.data, Stats()), source.dtype)) is None:
        return None
    low, high = _evaluate(node, pa.table({source.data: ends}))
    return (_comparable(low), _comparable(high)) if low.is_valid and high.is_valid else None


def _ends(known: Stats, dtype: pa.DataType) -> pa.Array | None:
    if known.min is None or known.max is None or not known.min <= known.max:
        return None
    if types.is_temporal(dtype) and isinstance(known.min, int):  # Its unit is unknown.
        return None
    ends = pa.array([known.min, known.max], dtype)
    if types.is_timestamp(dtype) and dtype.unit == "ns" and type(known.max) is datetime.datetime:
        return pa.array([ends[0].value - 999, ends[1].value + 999], dtype)  # A datetime has lost the nanoseconds.
    return ends


def _by_trying(node: Node, stats: Mapping[str, Stats]) -> Outcomes | None:
    """Evaluate the node on every row there can be, if each of its columns has at most one value."""
    columns, choices = node.columns(), []
    for name, dtype in columns.items():
        known = stats.get(name, Stats())
        if known.all_null:
            choices.append(pa.nulls(1, dtype))
            continue
        if known.min != known.max or (ends := _ends(known, dtype)) is None or ends[0] != ends[1]:
            return None
        unseen: list[float | None] = [] if known.null_count == 0 else [None]
        if is_float(dtype):
            unseen += [math.nan] if known.min else [math.nan, 0.0, -0.0]
        choices.append(pa.concat_arrays([ends[:1], pa.array(unseen, dtype)]))
    if not columns:
        return {node.data.as_py()}
    if math.prod(map(len, choices)) > _MOST_ROWS:
        return None
    places = zip(*itertools.product(*(range(len(values)) for values in choices)), strict=True)
    rows = pa.table([values.take(list(taken)) for values, taken in zip(choices, places, strict=True)], list(columns))
    return set(_evaluate(node, rows).to_pylist())


def _evaluate(node: Node, table: pa.Table) -> pa.ChunkedArray:
    return Scope.evaluate(CpuCompute(), Frame.from_arrow(table), node)
