"""Operators that give each row the fitted statistics of its key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.key_index import KeyIndex
from gdspipe._compute.keys import check_key, key_frame
from gdspipe._compute.types import is_number, types
from gdspipe._errors import UsageError
from gdspipe._expr.aggregates import STATISTICS, bind_aggregate
from gdspipe._frame import NOT_FITTED, ROW_KEY, Frame
from gdspipe._pipeline import checks
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns, Operator
from gdspipe._pipeline.steps import Alias, Pending, Step
from gdspipe._stats.aggregates import GroupAggregates
from gdspipe._stats.target import TargetMeans, fold_of

_TOO_LARGE = "Give the workers more memory, or make the keys fewer first, with categorify's min_count or hash_bucket."
_TARGET = "\0target"  # No name of a column has that character.


def key_columns(builder: Builder, patterns: Sequence[str]) -> tuple[str, ...]:
    names = tuple(builder.expand(patterns))
    for name in names:
        check_key(name, builder.simple(name, pa.string()))
    return names


@dataclass(frozen=True)
class EncodeTarget(Step):
    """It reads `ROW_KEY` too if fitted rows may come, since they see only the other folds."""

    key: str
    means: tuple[float | None, ...]  # see `TargetMeans`

    def apply(self, batch: Batch) -> None:
        compute, xp, width = batch.compute, batch.compute.xp, len(self.means)
        ((index, encoded),) = batch.tables([self.key], _prepare_means)
        rows = index.rows(compute, key_frame(compute, batch.frame(self.reads[:1]))).astype(np.int64)
        places: Any = width - 1
        if ROW_KEY in self.reads and (is_first := batch.in_subset(0)) is not False:
            is_fitted = (compute.values(batch.columns[ROW_KEY], pa.uint64()) < NOT_FITTED) & is_first
            places = xp.where(is_fitted, fold_of(compute, batch.columns[ROW_KEY], width - 1), places)
        means = xp.asarray(np.array(self.means, np.float64))
        values = xp.where(rows < 0, means[places], encoded[xp.maximum(rows, 0) * width + places])
        batch.put(
            self.writes[0], compute.column(values, values == values if None in self.means else None, pa.float64())
        )


def _prepare_means(compute: Compute, stored: pa.Table) -> tuple[KeyIndex, Array]:
    flat = pa.chunked_array([chunk.flatten() for chunk in stored["encoded"].chunks])
    encoded = compute.values(compute.from_host(pa.table({"encoded": flat})).columns[0], pa.float64())
    return KeyIndex(compute, compute.from_host(stored.select(["key"]))), encoded


@dataclass(frozen=True)
class TargetEncode(OnColumns):
    """Add `NAME_te` for each column: the mean of `target` for its value, drawn towards the mean of all the rows.

    `smoothing` is the weight of that mean, in rows. A row that was fitted on sees only the other `folds`.
    """

    target: str
    smoothing: float = 20.0
    folds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(target=checks.text(self.target, "target"), folds=checks.whole(self.folds, "folds", 1, 100))
        self._settle(smoothing=checks.between(self.smoothing, "smoothing", 0, np.inf))

    def _bind(self, builder: Builder) -> None:
        target = builder.one(self.target)
        names = [name for name in builder.expand(self.columns) if name != target or name in self.columns]
        builder.leaks.add_target(target)
        builder.leaks.add_features(key_columns(builder, names), builder.number)
        _add_numbers_of(builder, target)
        hidden = (ROW_KEY,) if self.folds > 1 and not builder.is_scoring else ()
        for place, name in enumerate(names):
            writes, key = (pa.field(builder.require_new(f"{name}_te"), pa.float64()),), builder.key(place)
            if found := builder.statistics.get(key):
                builder.add(EncodeTarget((name, *hidden), writes, key, tuple(found["means"])))
            else:
                means = TargetMeans(name, _TOO_LARGE, target, self.smoothing, self.folds)
                builder.add(Pending((name, _TARGET, *hidden), writes, key, means))
        del builder.types[_TARGET]


def _add_numbers_of(builder: Builder, target: str) -> None:
    """The target as machine numbers, under another name, so that the column itself stays as it is."""
    builder.add(Alias((target,), (pa.field(_TARGET, builder.types[target]),)))
    dtype = builder.simple(_TARGET, pa.float64())
    if types.is_decimal128(dtype):
        builder.cast(_TARGET, pa.float64())
    elif not (is_number(dtype) or types.is_boolean(dtype)):
        raise UsageError(f"The target must be a number or a boolean, but {target!r} is {dtype}. Derive one first.")


@dataclass(frozen=True)
class LookUpGroup(Step):
    key: str

    def apply(self, batch: Batch) -> None:
        compute = batch.compute
        ((index, table),) = batch.tables([self.key], self._prepare)
        found = compute.take(table, index.rows(compute, key_frame(compute, batch.frame(self.reads))))
        for field, column in zip(self.writes, found.columns, strict=True):
            batch.put(field, column)

    def _prepare(self, compute: Compute, stored: pa.Table) -> tuple[KeyIndex, Frame]:
        frame = compute.from_host(stored)
        return KeyIndex(compute, frame.select(self.reads)), frame.select([field.name for field in self.writes])


@dataclass(frozen=True)
class GroupStats(Operator):
    """Add fitted aggregates of each key: `GroupStats("shop", {"shop_price": "avg(price)"})`. Unseen keys get null."""

    by: str | Sequence[str]
    aggregates: Mapping[str, str]

    def __post_init__(self) -> None:
        self._settle(by=checks.names(self.by, "by"), aggregates=checks.aggregates(self.aggregates, STATISTICS))

    def _bind(self, builder: Builder) -> None:
        by = key_columns(builder, self.by)
        bound = {name: bind_aggregate(text, STATISTICS, builder.schema) for name, text in self.aggregates.items()}
        reads = tuple(dict.fromkeys([*by, *(name for aggregate in bound.values() for name in aggregate.columns)]))
        builder.leaks.add_features(reads, builder.number)
        for name, aggregate in bound.items():
            builder.types[builder.require_new(name)] = aggregate.dtype
        writes = tuple(pa.field(name, aggregate.dtype) for name, aggregate in bound.items())
        if builder.key() in builder.statistics:
            builder.add(LookUpGroup(by, writes, builder.key()))
        else:
            builder.add(Pending(reads, writes, builder.key(), GroupAggregates(" and ".join(by), _TOO_LARGE, by, bound)))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        return f"by {', '.join(self.by)}: " + "; ".join(f"{name} = {text}" for name, text in self.aggregates.items())
