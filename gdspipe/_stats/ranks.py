"""The least and greatest value of a column, and its quantiles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._errors import GdspipeError
from gdspipe._frame import Frame
from gdspipe._stats import Statistic

_POINTS = 2048  # A batch and then its shard are thinned to these, and each moves a rank by at most 1/4096 of the rows.
_POINT_BYTES = 16
Range = tuple[float, float]


def _numbers(compute: Compute, frame: Frame) -> Array:
    """Those of a frame's only column that are neither null nor NaN."""
    values, valid = compute.values(frame.columns[0], frame.schema.field(0).type), compute.valid(frame.columns[0])
    if values.dtype.kind == "f":
        valid = values == values if valid is None else valid & (values == values)
    return values if valid is None else values[valid]


@dataclass(frozen=True)
class MinAndMax(Statistic[Range]):
    @classmethod
    def observe(cls, compute: Compute, statistics: Sequence[Self], frames: Sequence[Frame]) -> Iterator[Range | None]:
        for frame in frames:
            values = _numbers(compute, frame)
            yield (values.min().item(), values.max().item()) if len(values) else None

    def merge(self, compute: Compute, states: Sequence[Range]) -> Range:
        return min(low for low, _ in states), max(high for _, high in states)

    def reduce(self, compute: Compute, state: Range) -> pa.Table:
        low, high = map(float, state)
        if not math.isfinite(high - low):
            raise GdspipeError(f"{self.column!r} has infinite or huge values, so it has no range. {self.advice}")
        return pa.table({"min": [low], "max": [high]})


class Sketch(NamedTuple):
    """Values of a column in rising order, each standing for some number of rows."""

    values: np.ndarray
    weights: np.ndarray

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """The values that have so many rows before them."""
        return self.values[np.searchsorted(np.cumsum(self.weights), ranks, side="right")]

    def share_up_to(self, limits: np.ndarray) -> np.ndarray:
        """For each limit, the share of the rows whose value is at most that."""
        below = np.concatenate([[0], np.cumsum(self.weights)])
        return below[np.searchsorted(self.values, limits, side="right")] / below[-1]


def _stretches(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut sorted rows into equal stretches. Returns the middle row and the length of each."""
    edges = np.arange(_POINTS + 1) * rows // _POINTS
    return (edges[:-1] + edges[1:]) // 2, np.diff(edges)


@dataclass(frozen=True)
class Ranks(Statistic[Sketch]):
    """A shard's values are all kept while they are few, so the result for a small dataset is exact."""

    room: int = 1 << 62  # values

    def within(self, size: int) -> Self:
        return replace(self, room=max(size // _POINT_BYTES, _POINTS))

    @classmethod
    def observe(cls, compute: Compute, statistics: Sequence[Self], frames: Sequence[Frame]) -> Iterator[Sketch | None]:
        for statistic, frame in zip(statistics, frames, strict=True):
            values = compute.xp.sort(_numbers(compute, frame))
            if len(values) > statistic.room:
                middles, weights = _stretches(len(values))
                values = values[compute.xp.asarray(middles)]
            else:
                weights = np.ones(len(values), np.int64)
            yield Sketch(compute.numbers_to_host(values), weights) if len(values) else None

    def of_counted(self, compute: Compute, values: Array, counts: Array) -> Sketch:
        """The state of some distinct values, each with the number of its rows."""
        order = compute.xp.argsort(values)
        if len(values) <= self.room:
            return Sketch(compute.numbers_to_host(values[order]), compute.numbers_to_host(counts[order]))
        ends = compute.xp.cumsum(counts[order])
        middles, weights = _stretches(int(ends[-1]))
        chosen = order[compute.xp.searchsorted(ends, compute.xp.asarray(middles), side="right")]
        return Sketch(compute.numbers_to_host(values[chosen]), weights)

    def merge(self, compute: Compute, states: Sequence[Sketch]) -> Sketch:
        values, weights = map(np.concatenate, zip(*states, strict=True))
        order = np.argsort(values, kind="stable")
        values, weights = values[order], weights[order]
        firsts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
        merged = Sketch(values[firsts] + values.dtype.type(0), np.add.reduceat(weights, firsts))  # -0.0 becomes 0.0.
        if len(firsts) <= self.room:
            return merged
        middles, weights = _stretches(int(weights.sum()))
        return Sketch(merged.at(middles), weights)


@dataclass(frozen=True)
class Median(Ranks):
    """Of two middle values, it is the lower."""

    def reduce(self, compute: Compute, state: Sketch) -> pa.Table:
        median = state.at(np.array([(state.weights.sum() - 1) // 2]))
        if not np.isfinite(median[0]):
            raise GdspipeError(f"The median of {self.column!r} is {median[0]}. {self.advice}")
        return pa.table({"median": median})


@dataclass(frozen=True, kw_only=True)
class Quantiles(Ranks):
    """The least value of each bucket but the first. Equal values share a bucket, so there may be fewer."""

    buckets: int

    def reduce(self, compute: Compute, state: Sketch) -> pa.Table:
        rows, least = int(state.weights.sum()), state.values[0]
        # A boundary at the least value would leave the first bucket empty, so the next value takes its place.
        ranks = np.maximum(
            np.arange(1, self.buckets) * rows // self.buckets, state.weights[state.values == least].sum()
        )
        boundaries = np.unique(state.at(ranks[ranks < rows]))
        finite = pa.array(boundaries[np.isfinite(boundaries)])
        return pa.table({"boundaries": pa.ListArray.from_arrays([0, len(finite)], finite)})
