"""Operators on numbers. Those that follow each other on a column become one formula, and one GPU kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gdspipe._compute.formula import Formula, Term
from gdspipe._compute.types import is_float, is_number, storage, types
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Bound, casts, logic
from gdspipe._expr.nodes import Fault, Refusal, both, constant
from gdspipe._pipeline import checks
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns
from gdspipe._pipeline.steps import Batch, ColumnStep, Pending, Step
from gdspipe._stats.moments import MeanAndStd

DOUBLE = np.dtype(np.float64)


@dataclass(frozen=True)
class Calculate(ColumnStep):
    formula: Formula

    @classmethod
    def apply_all(cls, steps: Sequence[Self], batch: Batch) -> None:
        formulas, columns = [step.formula for step in steps], [batch.columns[step.reads[0]] for step in steps]
        results = batch.compute.formulas(formulas, columns, batch.tallies([step._review for step in steps]))
        for step, column in zip(steps, results, strict=True):
            batch.put(step.writes[0], column)

    def _review(self, outside_domain: int, too_large: int) -> None:
        if outside_domain:
            raise GdspipeError(
                f"log1p of {self.reads[0]!r} meets values of -1 or less, which have no logarithm. "
                f"Put `clip: {{columns: {self.reads[0]}, min: 0}}` before it."
            )
        if too_large:
            raise GdspipeError(f"{self.reads[0]!r} has values too large for float32. Clip them, or keep float64.")

    @property
    def only_converts(self) -> bool:
        return all(term.operator == "convert" for term in self.formula.terms)


@dataclass(frozen=True)
class Search(Step):
    dtype: pa.DataType
    boundaries: np.ndarray

    def apply(self, batch: Batch) -> None:
        compute, column = batch.compute, batch.columns[self.reads[0]]
        values = compute.values(column, self.dtype).astype(self.boundaries.dtype)
        buckets = compute.xp.searchsorted(compute.xp.asarray(self.boundaries), values, side="right")
        valid = both(compute.valid(column), values == values if is_float(self.dtype) else None)
        batch.put(self.writes[0], compute.column(buckets, valid, pa.int32()))


def fuse(steps: Sequence[Step]) -> list[Step]:
    fused: list[Any] = []
    growing: dict[str, int] = {}
    for step in steps:
        if not isinstance(step, Calculate):
            for name in list(growing) if step.essential else [*step.reads, *(field.name for field in step.writes)]:
                growing.pop(name, None)
            fused.append(step)
        elif (place := growing.setdefault(step.reads[0], len(fused))) == len(fused):
            fused.append(step)
        else:
            before = fused[place].formula
            fused[place] = replace(step, formula=Formula(before.source, before.terms + step.formula.terms))
    return fused


def _number_type(builder: Builder, name: str) -> np.dtype:
    dtype = builder.simple(name, pa.float64())
    if types.is_decimal128(dtype):
        builder.cast(name, pa.float64())
    elif not is_number(dtype):
        raise UsageError(f"This takes numbers, but {name!r} is {dtype}. Cast it first, or leave it out of `columns`.")
    return storage(builder.types[name])


def _add(builder: Builder, name: str, *terms: Term) -> None:
    formula = Formula(storage(builder.types[name]), terms)
    builder.add(Calculate((name,), (pa.field(name, pa.from_numpy_dtype(formula.result)),), formula))


def _add_in_doubles(builder: Builder, name: str, term: Term) -> None:
    """float32 stays float32; every other type becomes float64."""
    narrow = builder.types[name] == pa.float32()
    _add(builder, name, term, *([Term("convert", np.dtype(np.float32))] if narrow else []))


def _add_with_constant(builder: Builder, name: str, operator: Any, value: float) -> None:
    """A fraction makes an integer column float64, rather than being rounded."""
    dtype = _number_type(builder, name)
    if dtype.kind != "f" and value != math.floor(value):
        dtype = DOUBLE
    number = float if dtype.kind == "f" else int
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = number(limits.min), number(limits.max)
    if (value < low and operator != "at_least") or (value > high and operator != "at_most"):
        raise UsageError(f"{value} does not fit {name!r}, which is {dtype}. Cast the column to a wider type first.")
    _add(builder, name, Term(operator, dtype, (number(min(max(value, low), high)),)))


@dataclass(frozen=True)
class Cast(OnColumns):
    """Convert as SQL's CAST does. `to` is a name such as "float32", or an Arrow type."""

    to: str | pa.DataType

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(to=str(checks.data_type(self.to)))

    def _bind(self, builder: Builder) -> None:
        target = checks.data_type(self.to)
        for name in builder.expand(self.columns):
            if is_float(target) and is_number(builder.types[name]):
                _add(builder, name, Term("convert", storage(target)))
            else:
                builder.cast(name, target)


@dataclass(frozen=True)
class FillMissing(OnColumns):
    """Replace null and NaN."""

    value: float | str | bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.value, str | bool):
            self._settle(value=checks.number(self.value, "value"))

    def _bind(self, builder: Builder) -> None:
        value = self.value
        for name in builder.expand(self.columns):
            dtype = builder.simple(name, pa.string() if isinstance(value, str) else pa.float64())
            if is_number(dtype) and not isinstance(value, str | bool):
                _add_with_constant(builder, name, "fill", value)
                continue
            try:
                suits = isinstance(value, str) or dtype == pa.bool_() or types.is_decimal128(dtype)
                if is_number(dtype) or not suits:
                    raise Refusal
                filler = casts.cast(constant(str(value), pa.string(), literal=True), dtype)
                builder.evaluate(name, Bound(f"fill_missing {name}", logic.coalesce(builder.node(name), filler)))
            except (Refusal, Fault):
                advice = "Give a value of that type (text goes in quotes), or leave it out of `columns`."
                raise UsageError(f"{name!r} is {dtype}, which cannot be filled with {value!r}. {advice}") from None


@dataclass(frozen=True)
class Clip(OnColumns):
    """Raise values below `min` and lower values above `max`."""

    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = {name: value for name, value in (("min", self.min), ("max", self.max)) if value is not None}
        self._settle(**{name: checks.number(value, name) for name, value in given.items()})
        if not given:
            raise UsageError("clip needs min, max or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise UsageError(f"min ({self.min}) is above max ({self.max}).")

    def _bind(self, builder: Builder) -> None:
        for name in builder.expand(self.columns):
            for kind, bound in (("at_least", self.min), ("at_most", self.max)):
                if bound is not None:
                    _add_with_constant(builder, name, kind, bound)


@dataclass(frozen=True)
class Log1p(OnColumns):
    """ln(1 + x). A value of -1 or less is an error: clip first."""

    def _bind(self, builder: Builder) -> None:
        for name in builder.expand(self.columns):
            _number_type(builder, name)
            _add_in_doubles(builder, name, Term("log1p", DOUBLE))


@dataclass(frozen=True)
class Normalize(OnColumns):
    """(x - mean) / sample standard deviation, both fitted."""

    def _bind(self, builder: Builder) -> None:
        for place, name in enumerate(builder.expand(self.columns)):
            result = pa.float32() if _number_type(builder, name) == np.float32 else pa.float64()
            if found := builder.statistics.get(builder.key(place)):
                _add_in_doubles(builder, name, Term("standardize", DOUBLE, (found["mean"], found["std"] or 1.0)))
            else:
                moments = MeanAndStd(name, builder.types[name], "Clip or filter them before you normalize it.")
                builder.add(Pending((name,), (pa.field(name, result),), builder.key(place), moments))


@dataclass(frozen=True)
class Bucketize(OnColumns):
    """The int32 number of `boundaries` at or below each value."""

    boundaries: Sequence[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        given = checks.sequence(self.boundaries, "boundaries", "[0, 10, 100]")
        self._settle(boundaries=tuple(checks.number(value, "Each boundary") for value in given))
        if any(low >= high for low, high in pairwise(self.boundaries)):
            raise UsageError("Each of the boundaries must be above the one before.")

    def _bind(self, builder: Builder) -> None:
        for name in builder.expand(self.columns):
            dtype, boundaries = _number_type(builder, name), self.boundaries
            if dtype.kind == "f":  # In the column's own precision, so that a float32 0.7 reaches the boundary 0.7.
                with np.errstate(over="ignore"):
                    edges = np.array(boundaries, DOUBLE).astype(dtype)
            else:  # In integers, which a double would round.
                limits = np.iinfo(dtype)
                edges = np.array([max(math.ceil(edge), limits.min) for edge in boundaries if edge <= limits.max], dtype)
            if not len(edges):
                raise UsageError(f"Every boundary is above what {name!r} can hold, which is {dtype}.")
            builder.add(Search((name,), (pa.field(name, pa.int32()),), builder.types[name], edges))
