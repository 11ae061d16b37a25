"""Mean and standard deviation, gathered batch by batch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._errors import GdspipeError


@dataclass(frozen=True)
class Moments:
    """Deviations are squared, never the values, which would cancel when they lie far from zero."""

    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0

    @classmethod
    def of(cls, compute: Compute, column: Column, dtype: pa.DataType) -> Moments:
        return cls(*compute.moments(column, dtype))

    def __add__(self, other: Moments) -> Moments:
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        between = gap * gap * (self.count * other.count / count)
        squares = self.squared_deviations + other.squared_deviations + between
        return Moments(count, self.mean + gap * (other.count / count), squares)

    def statistic(self, name: str) -> dict[str, Any]:
        std = math.sqrt(self.squared_deviations / (self.count - 1)) if self.count > 1 else 0.0
        if not (math.isfinite(self.mean) and math.isfinite(std)):
            raise GdspipeError(f"Cannot normalize {name!r}: it has infinite or huge values. Clip or filter them first.")
        return {"column": name, "count": self.count, "mean": self.mean, "std": std}
