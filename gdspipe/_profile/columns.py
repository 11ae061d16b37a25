"""A column's summary in the terms of its own type."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from gdspipe._compute.types import carrier, storage
from gdspipe._model import JsonObject
from gdspipe._profile.values import json_value
from gdspipe._stats.distinct import estimate
from gdspipe._stats.ranks import Sketch
from gdspipe._stats.summary import Sketches, Summary

_TOP, _BINS = 10, 24
_TAIL = 0.005  # A histogram may leave out this share at each end, so that an outlier does not squeeze it into one bar.


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    dtype: pa.DataType
    summary: Summary

    @property
    def kind(self) -> Literal["number", "time", "category", "nested"]:
        dtype = self.dtype
        if pa.types.is_nested(carrier(dtype)):
            return "nested"
        if pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype):
            return "number"
        return "number" if pa.types.is_duration(dtype) else "time" if pa.types.is_temporal(dtype) else "category"

    @property
    def missing(self) -> int:
        """The rows that are null or NaN."""
        return self.summary.nulls if self.kind == "nested" else self.summary.rows - self.summary.values

    @cached_property
    def sketches(self) -> Sketches:
        """Only a column that has values has these."""
        return self.summary.sketched()

    @property
    def ranks(self) -> Sketch:
        assert self.sketches.ranks
        return self.sketches.ranks

    @cached_property
    def distinct(self) -> int:
        listed = 0 if self.summary.counts is None else len(self.summary.counts)
        if not self.summary.sketches:
            return listed
        return min(max(estimate(self.sketches.registers), listed + 1), self.summary.values)

    @property
    def is_unique(self) -> bool:
        return self.distinct >= 0.98 * self.summary.values

    def quantile(self, share: float) -> Any:
        """Of two middle values it is the lower."""
        return self.ranks.at(np.array([int(share * (self.summary.values - 1))]))[0].item()

    def shown(self, keys: pa.Array) -> list[Any]:
        """Keys, or the floats that stand for decimals, as JSON values of this column."""
        dtype = self.dtype
        if pa.types.is_temporal(dtype):
            keys = keys.cast(pa.from_numpy_dtype(storage(dtype)))
        is_wider = pa.types.is_decimal(dtype) or pa.types.is_floating(dtype)
        keys = keys.cast(dtype.storage_type) if isinstance(dtype, pa.BaseExtensionType) else keys
        return list(map(json_value, keys if is_wider else keys.cast(dtype)))

    def most_frequent(self, count: int) -> list[list[Any]]:
        """Values and their counts. One that an unlisted value may outnumber is left out."""
        if self.summary.counts is None:
            return []
        ranked = self.summary.counts.sort_by([("count", "descending"), ("value", "ascending")])[:count]
        pairs = zip(self.shown(ranked["value"].combine_chunks()), ranked["count"].to_pylist(), strict=True)
        return [list(pair) for pair in pairs if pair[1] > self.summary.undercount]

    def describe(self) -> JsonObject:
        summary, is_float = self.summary, pa.types.is_floating(self.dtype)
        found: JsonObject = {"name": self.name, "type": str(self.dtype), "nulls": summary.nulls}
        found |= dict.fromkeys(("nans", "distinct", "min", "max", "mean", "std", "median", "top", "top_error"))
        found |= {"histogram": None} | ({"nans": self.missing - summary.nulls} if is_float else {})
        if self.kind != "nested":
            found |= {"distinct": self.distinct, "top": self.most_frequent(_TOP), "top_error": summary.undercount}
        if summary.values:
            found |= dict(zip(("min", "max"), self.shown(self.sketches.extremes), strict=True))
        if summary.values and self.kind != "category":
            found |= {"median": self._shown_numbers([self.quantile(0.5)])[0], "histogram": self._histogram()}
        if summary.values and self.kind == "number" and not pa.types.is_duration(self.dtype):
            moments = self.sketches.moments
            std = math.sqrt(moments.squared_deviations / (moments.count - 1)) if moments.count > 1 else math.nan
            found |= {key: x for key, x in {"mean": moments.mean, "std": std}.items() if math.isfinite(x)}
        return found

    def _shown_numbers(self, numbers: Any) -> list[Any]:
        return self.shown(pa.array(np.array(numbers, self.ranks.values.dtype)))

    def _histogram(self) -> JsonObject | None:
        """Equal bins from `low` to `high`. Those of whole numbers have equally many of them."""
        values, weights = (each[np.isfinite(self.ranks.values)] for each in self.ranks)
        if not len(values) or values[0] == values[-1]:
            return None
        low, high, inner = values[0].item(), values[-1].item(), (self.quantile(_TAIL), self.quantile(1 - _TAIL))
        if 0 < inner[1] - inner[0] < (high - low) / 2:
            low, high = inner
        if not math.isfinite(high - low):
            return None
        inside = (values >= low) & (values <= high)
        width = -((low - high - 1) // _BINS) if isinstance(low, int) else (high - low) / _BINS
        places = [min(_BINS - 1, int((value - low) // (width or 1))) for value in values[inside].tolist()]
        counts = np.bincount(places, weights[inside]).astype(np.int64).tolist()
        return dict(zip(("low", "high"), self._shown_numbers([low, high]), strict=True)) | {"counts": counts}
