"""The smoothed mean of a target for each key: without each fold in turn, and with all the folds."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._compute.hashing import mix
from gdspipe._compute.key_index import numbered
from gdspipe._compute.keys import key_frame
from gdspipe._errors import GdspipeError
from gdspipe._frame import ROW_KEY, Frame
from gdspipe._model import JsonObject
from gdspipe._stats import Statistic

_FOLD_STATE = int(mix(np.array([0x666F6C6473], np.uint64))[0])  # It makes the folds independent of any split or sample.


def fold_of(compute: Compute, row_keys: Column, folds: int) -> Array:
    """Stored fits depend on this, so it never changes."""
    return compute.draw(row_keys, _FOLD_STATE, [(fold << 64) // folds for fold in range(1, folds)])


@dataclass(frozen=True)
class TargetMeans(Statistic[Frame]):
    """Its table has each `key`, and in `encoded` a value for each fold and then one for all. One fold gives only that.

    Its summary has the `means` of the target in that order. A mean is null if the other folds have no target.
    """

    target: str
    smoothing: float
    folds: int
    of_values = False

    @property
    def keys(self) -> int:
        return 1

    @classmethod
    def observe(cls, compute: Compute, statistics: Sequence[Self], frames: Sequence[Frame]) -> Iterator[Frame]:
        for statistic, frame in zip(statistics, frames, strict=True):
            yield statistic._observed(compute, frame)

    def _observed(self, compute: Compute, frame: Frame) -> Frame:
        """The frame has the key, the target and, if there are several folds, `ROW_KEY`."""
        xp, rows, target = compute.xp, frame.num_rows, frame.columns[1]
        keys = key_frame(compute, frame.select([self.column]))
        values = compute.values(target, frame.schema.field(1).type).astype(np.float64)
        known = values == values if (valid := compute.valid(target)) is None else valid & (values == values)
        folds = fold_of(compute, frame.column(ROW_KEY), self.folds) if self.folds > 1 else xp.zeros(rows, np.int32)
        state = Frame.of(
            rows,
            ("key", keys.schema.field(0).type, keys.columns[0]),
            ("fold", pa.int8(), compute.column(folds, None, pa.int8())),
            ("sum", pa.float64(), compute.column(xp.where(known, values, 0.0), None, pa.float64())),
            ("count", pa.int64(), compute.column(known, None, pa.int64())),
        )
        return self.merge(compute, [state])

    def merge(self, compute: Compute, states: Sequence[Frame]) -> Frame:
        return compute.group(compute.concat(states), 2, ("sum", "sum"))

    def _by_fold(self, compute: Compute, state: Frame) -> tuple[Frame, Array, Array]:
        """The distinct keys, and their sums and counts in matrices with a row for each fold."""
        keys, places = numbered(compute, state.select(["key"]))
        folds = compute.values(state.column("fold"), pa.int8())
        sums, counts = compute.xp.zeros((2, self.folds, keys.num_rows))
        sums[folds, places] = compute.values(state.column("sum"), pa.float64())
        counts[folds, places] = compute.values(state.column("count"), pa.int64())
        return keys, sums, counts

    def reduce(self, compute: Compute, state: Frame) -> pa.Table:
        keys, sums, counts = self._by_fold(compute, state)
        return compute.to_host(keys).append_column("totals", _rows(compute, compute.xp.concatenate([sums, counts]).T))

    def _totals(self, bucket: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        totals = bucket["totals"].combine_chunks().values.to_numpy().reshape(-1, 2 * self.folds).T
        return totals[: self.folds], totals[self.folds :]

    def summarize(self, buckets: Sequence[pa.Table]) -> JsonObject:
        sums, counts = np.sum([[each.sum(1) for each in self._totals(bucket)] for bucket in buckets], 0)
        return self._summary([bucket["key"] for bucket in buckets], sums.tolist(), counts.tolist())

    def _summary(self, keys: Sequence[pa.ChunkedArray], sums: list[float], counts: list[float]) -> JsonObject:
        if not sum(counts):
            raise GdspipeError(f"There is no value in {self.target!r} among the rows to fit on, so it has no mean.")
        if not math.isfinite(sum(map(abs, sums))):
            raise GdspipeError(f"{self.target!r} has infinite or huge values, so it has no mean. Clip or filter them.")
        means = [total / count if count else None for total, count in zip(_seen(sums), _seen(counts), strict=True)]
        rows, size = sum(map(len, keys)), sum(column.nbytes for column in keys)
        sizes = {"values": rows, "bytes": size + 8 * rows * len(means), "key_bytes": size}
        return {"column": self.column, "means": means} | sizes

    def table(self, compute: Compute, buckets: Sequence[pa.Table], memory: int) -> pa.Table:
        means = self.summarize(buckets)["means"]

        def encoded(bucket: pa.Table) -> pa.Table:
            sums, counts = map(compute.xp.asarray, self._totals(bucket))
            return bucket.select(["key"]).append_column("encoded", self._encoded(compute, sums, counts, means))

        return pa.concat_tables(map(encoded, buckets))

    def finish(self, compute: Compute, state: Frame, memory: int) -> tuple[JsonObject, pa.Table]:
        keys, sums, counts = self._by_fold(compute, state)
        table = compute.to_host(keys)
        summary = self._summary([table["key"]], *([row.sum().item() for row in each] for each in (sums, counts)))
        return summary, table.append_column("encoded", self._encoded(compute, sums, counts, summary["means"]))

    def _encoded(self, compute: Compute, sums: Array, counts: Array, means: Sequence[float | None]) -> pa.Array:
        xp, encoded = compute.xp, compute.xp.empty((sums.shape[1], len(means)))
        for place, (total, count, mean) in enumerate(zip(_seen(list(sums)), _seen(list(counts)), means, strict=True)):
            prior = math.nan if mean is None else mean
            with np.errstate(all="ignore"):
                encoded[:, place] = xp.where(
                    count > 0, (total + self.smoothing * prior) / (count + self.smoothing), prior
                )
        return _rows(compute, encoded)


def _seen(folds: list[Any]) -> list[Any]:
    """For each fold the sum of the others, and then that of all.

    Taking a fold away from the whole would leave a trace of its targets in the last bits.
    """
    if len(folds) == 1:
        return folds
    before = list(itertools.accumulate(folds, initial=0.0))
    after = list(itertools.accumulate(reversed(folds[1:]), initial=0.0))[::-1]
    return [*map(operator.add, before, after), before[-1]]


def _rows(compute: Compute, matrix: Array) -> pa.Array:
    """Each row as a list, on the host."""
    flat = Frame.of(matrix.size, ("value", pa.float64(), compute.column(matrix.ravel(), None, pa.float64())))
    return pa.FixedSizeListArray.from_arrays(compute.to_host(flat)["value"].chunk(0), matrix.shape[1])
