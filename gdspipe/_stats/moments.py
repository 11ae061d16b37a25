"""Mean and standard deviation, gathered batch by batch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._errors import GdspipeError
from gdspipe._frame import Frame
from gdspipe._stats import Statistic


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
class MeanAndStd(Statistic[Moments]):
    @classmethod
    def observe(cls, compute: Compute, statistics: Sequence[Self], frames: Sequence[Frame]) -> Iterator[Moments | None]:
        columns, dtypes = [frame.columns[0] for frame in frames], [frame.schema.field(0).type for frame in frames]
        for found in compute.moments(columns, dtypes):
            yield Moments(*found) if found[0] else None

    def merge(self, compute: Compute, states: Sequence[Moments]) -> Moments:
        return sum(states, Moments())

    def reduce(self, compute: Compute, state: Moments) -> pa.Table:
        std = math.sqrt(state.squared_deviations / (state.count - 1)) if state.count > 1 else 0.0
        if not (math.isfinite(state.mean) and math.isfinite(std)):
            raise GdspipeError(f"{self.column!r} has infinite or huge values, so it has no mean. {self.advice}")
        return pa.table({"count": [state.count], "mean": [state.mean], "std": [std]})
