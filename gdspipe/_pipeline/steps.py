"""The units of a bound pipeline. A step names what it reads and writes."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self, cast

import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._errors import GdspipeError
from gdspipe._expr import Bound
from gdspipe._expr.nodes import both
from gdspipe._frame import LEFT_OUT, Frame
from gdspipe._model import JsonObject
from gdspipe._pipeline.batch import UNFITTED, Batch
from gdspipe._pipeline.storage import Tables
from gdspipe._stats import Statistic
from gdspipe._types import encode_schema

_MOST_TOGETHER = 1024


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

    @property
    def expressions(self) -> Sequence[Bound]:
        return ()

    @property
    def across(self) -> tuple[str, ...] | None:
        """If it looks across rows, the keys whose rows must all be in its batch, in source order."""
        return None

    def parents(self, name: str) -> Sequence[str]:
        """The columns of the same rows that it computes this one from."""
        return (name,) if self.reads == tuple(field.name for field in self.writes) else self.reads

    @property
    def copies(self) -> Mapping[str, str]:
        """For each column that it fills with another's values as they are, that other column."""
        return {}


@dataclass(frozen=True)
class ColumnStep(Step):
    """A step on one column. Neighbours of one class are applied together, so the GPU is called once for them all."""

    @classmethod
    def apply_all(cls, steps: Sequence[Self], batch: Batch) -> None:
        """No two of the steps have a column in common."""
        raise NotImplementedError


@dataclass(frozen=True)
class Evaluate(Step):
    expression: Bound
    is_cast: bool = False

    def apply(self, batch: Batch) -> None:
        batch.put(self.writes[0], self.expression.evaluate(batch.compute, batch.frame(self.reads)))

    @property
    def only_converts(self) -> bool:
        return self.is_cast

    @property
    def expressions(self) -> Sequence[Bound]:
        return (self.expression,)


@dataclass(frozen=True)
class Alias(Step):
    def apply(self, batch: Batch) -> None:
        batch.put(self.writes[0], batch.columns[self.reads[0]])

    @property
    def copies(self) -> Mapping[str, str]:
        return {self.writes[0].name: self.reads[0]}

    @property
    def only_converts(self) -> bool:
        return True


@dataclass(frozen=True)
class OnItems(Step):
    """Steps that were bound to the items of a column of lists."""

    item: pa.Field
    chain: "Chain"

    def apply(self, batch: Batch) -> None:
        compute, name, result = batch.compute, self.reads[0], self.writes[0]
        items, count = compute.items(batch.columns[name])
        if count:
            items = self.chain.run(compute, Frame(pa.schema([self.item]), (items,), count), None).columns[name]
        else:
            items = compute.constant(pa.scalar(None, result.type.value_type), 0)
        batch.put(result, compute.as_lists(compute.with_items(batch.columns[name], items), result.type))

    @property
    def only_converts(self) -> bool:
        return all(step.only_converts for step in self.chain.steps)

    @property
    def expressions(self) -> Sequence[Bound]:
        return [expression for step in self.chain.steps for expression in step.expressions]


@dataclass(frozen=True)
class DropRows(Step):
    only: int | None  # the number of the one subset that it applies to
    marks: bool = dataclasses.field(default=False, kw_only=True)
    """Set in scoring, before a window. It drops only rows of the history, and marks the others as `LEFT_OUT`."""
    essential = True

    def kept(self, compute: Compute, frame: Frame, live: Array | None) -> Column:
        """A mask, in which null drops the row. Only the `live` rows matter."""
        raise NotImplementedError

    def apply(self, batch: Batch) -> None:
        compute, frame = batch.compute, batch.frame(self.reads)
        applies = True if self.only is None else batch.in_subset(self.only)
        if applies is False:
            return
        if self.marks:
            live = batch.counted()
            kept = both(is_true(compute, self.kept(compute, frame, live)), live)
            batch.put(pa.field(LEFT_OUT, pa.bool_()), compute.column(~kept, None, pa.bool_()))
            mask = compute.column(kept | batch.in_subset(0), None, pa.bool_())
        elif applies is True:
            mask = self.kept(compute, frame, None)
        else:
            mask = compute.column(is_true(compute, self.kept(compute, frame, applies)) | ~applies, None, pa.bool_())
        batch.reset(compute.filter(batch.frame(batch.columns), mask))


def is_true(compute: Compute, condition: Column) -> Array:
    return both(compute.values(condition, pa.bool_()), compute.valid(condition))


@dataclass(frozen=True)
class Keep(DropRows):
    expression: Bound

    def kept(self, compute: Compute, frame: Frame, live: Array | None) -> Column:
        return self.expression.evaluate(compute, frame, live)

    @property
    def expressions(self) -> Sequence[Bound]:
        return (self.expression,)


@dataclass(frozen=True)
class Pending(Step):
    """Stands where a step will, once the statistic `key` of the columns that it reads is known."""

    key: str
    statistic: Statistic

    @property
    def expressions(self) -> Sequence[Bound]:
        return self.statistic.expressions

    def apply(self, batch: Batch) -> None:
        raise GdspipeError(UNFITTED)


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

    @cached_property
    def _groups(self) -> list[tuple[list[Step], list[str]]]:
        """The steps that are applied together, and the columns that are of no use after them."""
        groups: list[tuple[list[Step], list[str]]] = []
        touched: set[str] = set()
        for step, spent in zip(self.steps, self.spent, strict=True):
            names, last = {*step.reads, *(field.name for field in step.writes)}, groups[-1][0] if groups else []
            is_alike = isinstance(step, ColumnStep) and 0 < len(last) < _MOST_TOGETHER and type(last[0]) is type(step)
            if not (is_alike and touched.isdisjoint(names)):
                groups.append(([], []))
                touched = set()
            groups[-1][0].append(step)
            groups[-1][1].extend(spent)
            touched |= names
        return groups

    def run(self, compute: Compute, frame: Frame, tables: Tables | None, subset: int = 0) -> Batch:
        """Stops when no row is left, so no step ever meets an empty batch."""
        batch = Batch(compute, frame, tables, len(self.steps), subset)
        for steps, spent in self._groups:
            if not batch.rows:
                break
            if isinstance(first := steps[0], ColumnStep):
                first.apply_all(cast(list[ColumnStep], steps), batch)
            else:
                first.apply(batch)
            for name in spent:
                batch.columns.pop(name, None)
        batch.review()
        return batch
