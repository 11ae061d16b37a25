"""Operators on numbers. Those that follow each other on a column become one formula, and one GPU kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute.formula import Formula, Term
from gdspipe._compute.types import is_float, is_number, storage, types
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Bound, casts, logic
from gdspipe._expr.nodes import Fault, Refusal, both, constant
from gdspipe._pipeline import checks, operators
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.steps import Batch, Pending, Step

DOUBLE = np.dtype(np.float64)


@dataclass(frozen=True)
class Calculate(Step):
    formula: Formula

    def apply(self, batch: Batch) -> None:
        column = batch.compute.formula(self.formula, batch.columns[self.reads[0]], batch.tally(self._review))
        batch.put(self.writes[0], column)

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
class Bucketize(Step):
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


def bind_cast(builder: Builder, operator: operators.Cast) -> None:
    target = checks.data_type(operator.to)
    for name in builder.expand(operator.columns):
        if is_float(target) and is_number(builder.types[name]):
            _add(builder, name, Term("convert", storage(target)))
        else:
            builder.cast(name, target)


def bind_fill_missing(builder: Builder, operator: operators.FillMissing) -> None:
    value = operator.value
    for name in builder.expand(operator.columns):
        dtype = builder.simple(name, pa.string() if isinstance(value, str) else pa.float64())
        if is_number(dtype) and not isinstance(value, str | bool):
            _add_with_constant(builder, name, "fill", value)
            continue
        try:
            if is_number(dtype) or not (isinstance(value, str) or dtype == pa.bool_() or types.is_decimal128(dtype)):
                raise Refusal
            filler = casts.cast(constant(str(value), pa.string(), literal=True), dtype)
            builder.evaluate(name, Bound(f"fill_missing {name}", logic.coalesce(builder.node(name), filler)))
        except (Refusal, Fault):
            advice = "Give a value of that type (text goes in quotes), or leave it out of `columns`."
            raise UsageError(f"{name!r} is {dtype}, which cannot be filled with {value!r}. {advice}") from None


def bind_clip(builder: Builder, operator: operators.Clip) -> None:
    for name in builder.expand(operator.columns):
        for kind, bound in (("at_least", operator.min), ("at_most", operator.max)):
            if bound is not None:
                _add_with_constant(builder, name, kind, bound)


def bind_log1p(builder: Builder, operator: operators.Log1p) -> None:
    for name in builder.expand(operator.columns):
        _number_type(builder, name)
        _add_in_doubles(builder, name, Term("log1p", DOUBLE))


def bind_normalize(builder: Builder, operator: operators.Normalize) -> None:
    for place, name in enumerate(builder.expand(operator.columns)):
        result = pa.float32() if _number_type(builder, name) == np.float32 else pa.float64()
        if found := builder.statistics.get(builder.key(place)):
            _add_in_doubles(builder, name, Term("standardize", DOUBLE, (found["mean"], found["std"] or 1.0)))
        else:
            builder.add(Pending((name,), (pa.field(name, result),), builder.key(place), operator, builder.types[name]))


def bind_bucketize(builder: Builder, operator: operators.Bucketize) -> None:
    for name in builder.expand(operator.columns):
        dtype, boundaries = _number_type(builder, name), operator.boundaries
        if dtype.kind == "f":  # In the column's own precision, so that a float32 0.7 reaches the boundary 0.7.
            with np.errstate(over="ignore"):
                edges = np.array(boundaries, DOUBLE).astype(dtype)
        else:  # In integers, which a double would round.
            limits = np.iinfo(dtype)
            edges = np.array([max(math.ceil(edge), limits.min) for edge in boundaries if edge <= limits.max], dtype)
        if not len(edges):
            raise UsageError(f"Every boundary is above what {name!r} can hold, which is {dtype}.")
        builder.add(Bucketize((name,), (pa.field(name, pa.int32()),), builder.types[name], edges))
