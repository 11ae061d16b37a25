"""The units of a bound pipeline, and the batch they work on. A step names what it reads and writes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._errors import GdspipeError
from gdspipe._expr import Bound
from gdspipe._frame import Frame
from gdspipe._model import JsonObject
from gdspipe._pipeline.storage import Tables
from gdspipe._stats import Statistic
from gdspipe._types import encode_schema

_UNFITTED = "This pipeline has not been fitted."


class Batch:
    """Rows on their way through the steps. Columns are kept by name, since a `Frame` is slow to change often."""

    def __init__(self, compute: Compute, frame: Frame, tables: Tables | None, steps: int) -> None:
        self.compute, self._tables, self._steps = compute, tables, steps
        self.unseen: dict[str, tuple[int, int]] = {}
        self.added = 0  # rows that Maps returned beyond those they were given
        self._reviews: list[Callable[[int, int], None]] = []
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

    def table(self, key: str, prepare: Callable[[Compute, pa.Table], Any]) -> Any:
        if self._tables is None:
            raise GdspipeError(_UNFITTED)
        return self._tables.get(self.compute, key, prepare)

    def tally(self, review: Callable[[int, int], None]) -> Array:
        """Two counters for a step, which `review` is given when the batch is done."""
        if self._tallies is None:
            self._tallies = self.compute.xp.zeros(2 * self._steps, np.int64)
        self._reviews.append(review)
        return self._tallies[2 * len(self._reviews) - 2 : 2 * len(self._reviews)]

    def review(self) -> None:
        """Wait for the device once, for all the steps."""
        counts = self._tallies.tolist() if self._reviews else []
        for place, review in enumerate(self._reviews):
            review(counts[2 * place], counts[2 * place + 1])


@dataclass(frozen=True)
class Step:
    reads: tuple[str, ...]
    writes: tuple[pa.Field, ...]

    essential: ClassVar[bool] = False
    """It matters even if nothing reads what it writes."""

    def apply(self, batch: Batch) -> None:
        raise NotImplementedError

    @property
    def only_converts(self) -> bool:
        """It changes the type of a column and not its meaning, as is often done to a label."""
        return False


@dataclass(frozen=True)
class Evaluate(Step):
    expression: Bound
    is_cast: bool = False

    def apply(self, batch: Batch) -> None:
        batch.put(self.writes[0], self.expression.evaluate(batch.compute, batch.frame(self.reads)))

    @property
    def only_converts(self) -> bool:
        return self.is_cast


@dataclass(frozen=True)
class Keep(Step):
    expression: Bound
    essential = True

    def apply(self, batch: Batch) -> None:
        mask = self.expression.evaluate(batch.compute, batch.frame(self.reads))
        batch.reset(batch.compute.filter(batch.frame(batch.columns), mask))


@dataclass(frozen=True)
class Pending(Step):
    """Stands where a step will, once the statistic `key` of the column it reads is known."""

    key: str
    statistic: Statistic

    def apply(self, batch: Batch) -> None:
        raise GdspipeError(_UNFITTED)


@dataclass(frozen=True)
class External(Step):
    """A step whose types come from a file or a function. The fit keeps them, so that binding again needs neither."""

    key: str

    def to_store(self) -> tuple[JsonObject, pa.Table | None]:
        return {"schema": encode_schema(pa.schema(self.writes))}, None


@dataclass(frozen=True)
class Chain:
    """The steps that some columns need, each with the columns that are of no use after it."""

    steps: tuple[Step, ...]
    spent: tuple[tuple[str, ...], ...]
    reads: frozenset[str]

    @classmethod
    def toward(cls, wanted: Iterable[str], steps: Sequence[Step]) -> "Chain":
        live, kept, spent = set(wanted), [], []
        for step in reversed(steps):
            written = [field.name for field in step.writes]
            if step.essential or not live.isdisjoint(written):
                kept.append(step)
                spent.append(tuple({*step.reads, *written} - live))
                live.difference_update(written)
                live.update(step.reads)
        return cls(tuple(reversed(kept)), tuple(reversed(spent)), frozenset(live))

    def run(self, compute: Compute, frame: Frame, tables: Tables | None) -> Batch:
        """Stops when no row is left, so no step ever meets an empty batch."""
        batch = Batch(compute, frame, tables, len(self.steps))
        for step, spent in zip(self.steps, self.spent, strict=True):
            if not batch.rows:
                break
            step.apply(batch)
            for name in spent:
                batch.columns.pop(name, None)
        batch.review()
        return batch
