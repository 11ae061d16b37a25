"""Rows on their way through the steps of a pipeline."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._errors import GdspipeError
from gdspipe._frame import CARRIED, LEFT_OUT, SUBSET, Frame
from gdspipe._pipeline.storage import Tables

UNFITTED = "This pipeline has not been fitted."
Review = Callable[[int, int], None]


@dataclass(frozen=True)
class Misses:
    """What the fitted tables lacked. Each pair has the values or rows that were not found, and all that were sought."""

    unseen: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)  # by categorified column
    unmatched: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)  # by join

    def add(self, other: "Misses") -> None:
        for total, more in ((self.unseen, other.unseen), (self.unmatched, other.unmatched)):
            for name, (missed, sought) in more.items():
                before = total.get(name, (0, 0))
                total[name] = before[0] + missed, before[1] + sought


class Batch:
    """Columns are kept by name, since a `Frame` is slow to change often."""

    def __init__(self, compute: Compute, frame: Frame, tables: Tables | None, steps: int, subset: int) -> None:
        """`subset` is the number of the rows' subset, unless they have a `SUBSET` column."""
        self.compute, self._tables, self._steps, self._subset = compute, tables, steps, subset
        self.misses = Misses()
        self.added = 0  # rows that Maps returned beyond those they were given
        self._reviews: list[Review] = []
        self._tallies: Array = None
        self.reset(frame)

    def reset(self, frame: Frame) -> None:
        self.rows = frame.num_rows
        self.fields = {field.name: field for field in frame.schema}
        self.columns = dict(zip(self.fields, frame.columns, strict=True))

    def put(self, field: pa.Field, column: Column) -> None:
        self.fields[field.name], self.columns[field.name] = field, column

    def frame(self, names: Iterable[str]) -> Frame:
        names = list(names)
        columns = tuple(self.columns[name] for name in names)
        return Frame(pa.schema([self.fields[name] for name in names]), columns, self.rows)

    def in_subset(self, number: int) -> Array | bool:
        """Which rows belong to that subset, or whether they all do."""
        if SUBSET not in self.columns:
            return self._subset == number
        return self.compute.values(self.columns[SUBSET], pa.int32()) == number

    def carried(self) -> Frame:
        return self.frame(name for name in CARRIED if name in self.columns)

    def counted(self) -> Array | None:
        """The rows that are not `LEFT_OUT`, or None for all."""
        return ~self.compute.values(self.columns[LEFT_OUT], pa.bool_()) if LEFT_OUT in self.columns else None

    def tables(self, keys: Sequence[str], prepare: Callable[[Compute, pa.Table], Any]) -> list[Any]:
        if self._tables is None:
            raise GdspipeError(UNFITTED)
        return self._tables.get(self.compute, keys, prepare)

    def tallies(self, reviews: Sequence[Review]) -> Array:
        """A row of two counters for each review, which is given them when the batch is done."""
        if self._tallies is None:
            self._tallies = self.compute.xp.zeros((self._steps, 2), np.int64)
        self._reviews += reviews
        return self._tallies[len(self._reviews) - len(reviews) : len(self._reviews)]

    def review(self) -> None:
        """Wait for the device once, for all the steps."""
        for review, counts in zip(self._reviews, self._tallies.tolist() if self._reviews else (), strict=False):
            review(*counts)
