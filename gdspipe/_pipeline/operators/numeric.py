"""Operators on numbers. Those that follow each other on a column become one formula, and one GPU kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gdspipe._compute.conversions import advice_on_column
from gdspipe._compute.formula import Formula, Term
from gdspipe._compute.types import is_float, is_number, storage, types
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._pipeline import checks
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns
from gdspipe._pipeline.steps import ColumnStep, Pending, Step
from gdspipe._stats.moments import MeanAndStd
from gdspipe._stats.ranks import MinAndMax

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


def number_type(builder: Builder, name: str) -> np.dtype:
    dtype = builder.simple(name, pa.float64())
    if types.is_decimal128(dtype):
        builder.cast(name, pa.float64())
    elif not is_number(dtype):
        raise UsageError(f"This takes numbers, but {name!r} is {dtype}. {advice_on_column('number', dtype, name)}")
    return storage(builder.types[name])


def add_terms(builder: Builder, name: str, *terms: Term) -> None:
    formula = Formula(storage(builder.types[name]), terms)
    builder.add(Calculate((name,), (pa.field(name, pa.from_numpy_dtype(formula.result)),), formula))


def _add_in_doubles(builder: Builder, name: str, term: Term) -> None:
    """float32 stays float32; every other type becomes float64."""
    narrow = builder.types[name] == pa.float32()
    add_terms(builder, name, term, *([Term("convert", np.dtype(np.float32))] if narrow else []))


def add_with_constant(builder: Builder, name: str, operator: Any, value: float) -> None:
    """A fraction makes an integer column float64, rather than being rounded."""
    dtype = number_type(builder, name)
    if dtype.kind != "f" and value != math.floor(value):
        dtype = DOUBLE
    number = float if dtype.kind == "f" else int
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = number(limits.min), number(limits.max)
    if (value < low and operator != "at_least") or (value > high and operator != "at_most"):
        raise UsageError(f"{value} does not fit {name!r}, which is {dtype}. Cast the column to a wider type first.")
    add_terms(builder, name, Term(operator, dtype, (number(min(max(value, low), high)),)))


@dataclass(frozen=True)
class Cast(OnColumns):
    """Convert as SQL's CAST does. `to` is a name such as "float32", or an Arrow type."""

    to: str | pa.DataType

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(to=str(checks.data_type(self.to)))

    def _bind(self, builder: Builder) -> None:
        target = checks.data_type(self.to)
        for name in builder.by_item(self.columns):
            if is_float(target) and is_number(builder.types[name]):
                add_terms(builder, name, Term("convert", storage(target)))
            else:
                builder.cast(name, target)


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
        for name in builder.by_item(self.columns):
            for kind, bound in (("at_least", self.min), ("at_most", self.max)):
                if bound is not None:
                    add_with_constant(builder, name, kind, bound)


@dataclass(frozen=True)
class Log1p(OnColumns):
    """ln(1 + x). A value of -1 or less is an error: clip first."""

    def _bind(self, builder: Builder) -> None:
        for name in builder.by_item(self.columns):
            number_type(builder, name)
            _add_in_doubles(builder, name, Term("log1p", DOUBLE))


@dataclass(frozen=True)
class Normalize(OnColumns):
    """(x - mean) / sample standard deviation or, with `method="minmax"`, (x - min) / (max - min). All are fitted."""

    method: str = "standard"
    _later = ("method",)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice(self.method, "method", ("standard", "minmax"))

    def _bind(self, builder: Builder) -> None:
        for place, name in enumerate(builder.by_item(self.columns)):
            result = pa.float32() if number_type(builder, name) == np.float32 else pa.float64()
            if found := builder.statistics.get(builder.key(place)):
                is_range = self.method == "minmax"
                origin, unit = (
                    (found["min"], found["max"] - found["min"]) if is_range else (found["mean"], found["std"])
                )
                _add_in_doubles(builder, name, Term("standardize", DOUBLE, (origin, unit or 1.0)))
            else:
                kind = MinAndMax if self.method == "minmax" else MeanAndStd
                statistic = kind(name, "Clip or filter them before you normalize it.")
                builder.add(Pending((name,), (pa.field(name, result),), builder.key(place), statistic))
