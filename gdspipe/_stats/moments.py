"""Mean and standard deviation, gathered batch by batch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._errors import GdspipeError
from gdspipe._model import JsonObject


@dataclass(frozen=True)
class Moments:
    """Deviations are squared, never the values, which would cancel when they lie far from zero."""

    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0

    def __add__(self, other: "Moments") -> "Moments":
        if not self.count:
            return other
        count, gap = self.count + other.count, other.mean - self.mean
        between = gap * gap * (self.count * other.count / count)
        squares = self.squared_deviations + other.squared_deviations + between
        return Moments(count, self.mean + gap * (other.count / count), squares)


@dataclass(frozen=True)
class MeanAndStd:
    """See `gdspipe._stats.Statistic`."""

    column: str
    dtype: pa.DataType
    advice: str
    keyed: ClassVar[bool] = False

    @classmethod
    def observe(
        cls, compute: Compute, statistics: Sequence[Self], columns: Sequence[Column], rows: int
    ) -> Iterator[Moments | None]:
        for found in compute.moments(columns, [statistic.dtype for statistic in statistics]):
            yield Moments(*found) if found[0] else None

    def merge(self, compute: Compute, states: Sequence[Moments]) -> Moments:
        return sum(states, Moments())

    def reduce(self, compute: Compute, state: Moments) -> pa.Table:
        std = math.sqrt(state.squared_deviations / (state.count - 1)) if state.count > 1 else 0.0
        if not (math.isfinite(state.mean) and math.isfinite(std)):
            raise GdspipeError(f"{self.column!r} has infinite or huge values, so it has no mean. {self.advice}")
        return pa.table({"count": [state.count], "mean": [state.mean], "std": [std]})

    def summarize(self, buckets: Sequence[pa.Table]) -> JsonObject:
        return {"column": self.column} | buckets[0].to_pylist()[0]

    def table(self, compute: Compute, buckets: Sequence[pa.Table], memory: int) -> None:
        return None
