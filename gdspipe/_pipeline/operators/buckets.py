"""Turn numbers into the numbers of their buckets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gdspipe._compute.types import is_float
from gdspipe._errors import UsageError
from gdspipe._expr.nodes import both
from gdspipe._pipeline import checks
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns
from gdspipe._pipeline.operators.numeric import DOUBLE, number_type
from gdspipe._pipeline.steps import Pending, Step
from gdspipe._stats.ranks import Quantiles


@dataclass(frozen=True)
class Search(Step):
    dtype: pa.DataType
    boundaries: np.ndarray

    def apply(self, batch: Batch) -> None:
        compute, column = batch.compute, batch.columns[self.reads[0]]
        values = compute.values(column, self.dtype).astype(self.boundaries.dtype)
        if len(self.boundaries):
            buckets = compute.xp.searchsorted(compute.xp.asarray(self.boundaries), values, side="right")
        else:
            buckets = compute.xp.zeros(len(values), np.int32)
        valid = both(compute.valid(column), values == values if is_float(self.dtype) else None)
        batch.put(self.writes[0], compute.column(buckets, valid, pa.int32()))


@dataclass(frozen=True)
class Bucketize(OnColumns):
    """The int32 number of `boundaries` at or below each value. `quantiles` fits that many equal buckets."""

    boundaries: Sequence[float] | None = None
    quantiles: int | None = None
    _later = ("quantiles",)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("bucketize", boundaries=self.boundaries, quantiles=self.quantiles)
        if self.boundaries is None:
            self._settle(quantiles=checks.whole(self.quantiles, "quantiles", 2, 1000))
            return
        given = checks.sequence(self.boundaries, "boundaries", "[0, 10, 100]")
        self._settle(boundaries=tuple(checks.number(value, "Each boundary") for value in given))
        if any(low >= high for low, high in pairwise(self.boundaries)):
            raise UsageError("Each of the boundaries must be above the one before.")

    def _bind(self, builder: Builder) -> None:
        for place, name in enumerate(builder.by_item(self.columns)):
            dtype, writes, key = number_type(builder, name), (pa.field(name, pa.int32()),), builder.key(place)
            if self.quantiles is None:
                builder.add(Search((name,), writes, builder.types[name], _edges(self.boundaries or (), dtype, name)))
            elif found := builder.statistics.get(key):
                builder.add(Search((name,), writes, builder.types[name], np.array(found["boundaries"], dtype)))
            else:
                builder.add(Pending((name,), writes, key, Quantiles(name, "", buckets=self.quantiles)))


def _edges(boundaries: Sequence[float], dtype: np.dtype, name: str) -> np.ndarray:
    if dtype.kind == "f":  # In the column's own precision, so that a float32 0.7 reaches the boundary 0.7.
        with np.errstate(over="ignore"):
            return np.array(boundaries, DOUBLE).astype(dtype)
    limits = np.iinfo(dtype)  # In integers, which a double would round.
    if not (edges := [max(math.ceil(edge), limits.min) for edge in boundaries if edge <= limits.max]):
        raise UsageError(f"Every boundary is above what {name!r} can hold, which is {dtype}.")
    return np.array(edges, dtype)
