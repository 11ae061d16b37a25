"""Operators that are an expression, or a choice of columns."""

from __future__ import annotations

import pyarrow as pa

from gdspipe._errors import UsageError
from gdspipe._expr import Bound, parse, strings
from gdspipe._pipeline import operators
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.steps import Keep


def bind_filter(builder: Builder, operator: operators.Filter) -> None:
    condition = parse(operator.condition).bind_condition(builder.schema)
    builder.add(Keep(condition.columns, (), condition))


def bind_derive(builder: Builder, operator: operators.Derive) -> None:
    for name, text in operator.expressions.items():
        if twin := next(
            (old for old in builder.types if old.lower() == name.lower() and name not in builder.types), ""
        ):
            raise UsageError(f"{name!r} differs from the column {twin!r} only in case. Write {twin!r} to replace it.")
        builder.evaluate(name, parse(text).bind(builder.schema))


def bind_select(builder: Builder, operator: operators.Select) -> None:
    builder.types = {name: builder.types[name] for name in builder.expand(operator.columns)}


def bind_drop(builder: Builder, operator: operators.Drop) -> None:
    for name in builder.expand(operator.columns):
        del builder.types[name]
    if not builder.types:
        raise UsageError("This drops every column. Keep at least one.")


def bind_split_text(builder: Builder, operator: operators.SplitText) -> None:
    for name in builder.expand(operator.columns):
        if (dtype := builder.simple(name, pa.string())) != pa.string():
            raise UsageError(f"split_text takes text, but {name!r} is {dtype}. Read it as a string, or cast it.")
        pieces = strings.apply("split", pa.list_(pa.string()), builder.node(name), operator.separator)
        builder.evaluate(name, Bound(f"split_text {name}", pieces))
