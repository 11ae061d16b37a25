"""Operators that derive, choose and name columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from gdspipe._errors import UsageError
from gdspipe._expr import parse
from gdspipe._messages import suggestion
from gdspipe._pipeline import checks
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns, Operator
from gdspipe._pipeline.steps import Alias, Step


@dataclass(frozen=True)
class Derive(Operator):
    """Add or replace columns: `Derive({"ratio": "a / b"})`. Each expression sees those before it."""

    expressions: Mapping[str, str]
    _bare = True

    def __post_init__(self) -> None:
        given = checks.mapping(self.expressions, "derive", '{ratio: "a / b"}')
        self._settle(expressions={name: checks.expression(text, name) for name, text in given.items()})

    def _bind(self, builder: Builder) -> None:
        for name, text in self.expressions.items():
            twin = next((old for old in builder.types if old.lower() == name.lower()), "")
            if twin and name not in builder.types:
                raise UsageError(f"{name!r} differs from column {twin!r} only in case. Write {twin!r} to replace it.")
            builder.evaluate(name, parse(text).bind(builder.schema))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        return "; ".join(f"{name} = {text}" for name, text in self.expressions.items())


@dataclass(frozen=True)
class Select(OnColumns):
    """Keep these columns, in this order."""

    def _bind(self, builder: Builder) -> None:
        builder.types = {name: builder.types[name] for name in builder.expand(self.columns)}


@dataclass(frozen=True)
class Drop(OnColumns):
    """Remove these columns."""

    def _bind(self, builder: Builder) -> None:
        for name in builder.expand(self.columns):
            del builder.types[name]
        if not builder.types:
            raise UsageError("This drops every column. Keep at least one.")


@dataclass(frozen=True)
class Rename(Operator):
    """Give columns new names, all at once and in their places: `Rename({"old": "new"})`."""

    names: Mapping[str, str]
    _bare = True

    def __post_init__(self) -> None:
        given = checks.mapping(self.names, "rename", "{old: new}")
        self._settle(names={old: checks.text(new, old) for old, new in given.items()})

    def _bind(self, builder: Builder) -> None:
        before = dict(builder.types)
        if unknown := next((old for old in self.names if old not in before), None):
            raise checks.WrongOption(f"There is no column {unknown!r}. {suggestion(unknown, list(before))}", unknown)
        after = [self.names.get(name, name) for name in before]
        for old, new in self.names.items():
            if new != old and [name.lower() for name in after].count(new.lower()) > 1:
                raise checks.WrongOption(f"Two columns would be named {new!r}. Drop or rename the other.", old)
        passing = {old: f"{new}\0" for old, new in self.names.items()}  # Two columns may swap their names.
        for old, name in passing.items():
            builder.add(Alias((old,), (pa.field(name, before[old]),)))
        for old, name in passing.items():
            builder.add(Alias((name,), (pa.field(self.names[old], before[old]),)))
        builder.types = dict(zip(after, before.values(), strict=True))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        return ", ".join(f"{old} to {new}" for old, new in self.names.items())
