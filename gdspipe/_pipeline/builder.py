"""The state of binding: the columns there are so far, and the steps that made them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from gdspipe._compute.types import list_size, simplest
from gdspipe._errors import UsageError
from gdspipe._expr import Bound, binding, casts
from gdspipe._expr.nodes import Fault, Node, Refusal
from gdspipe._messages import expand, suggestion
from gdspipe._model import JsonObject
from gdspipe._pipeline.leaks import LeakGuard
from gdspipe._pipeline.steps import Chain, Evaluate, OnItems, Pending, Step
from gdspipe._pipeline.storage import VERSION


def statistic_key(number: int, place: int = 0) -> str:
    """Names a statistic, and its file. It is stored, so it depends on nothing but the definition and the inputs."""
    return f"step-{number + 1}-{place}"


@dataclass(frozen=True)
class JoinTable:
    """A table that the job has read for a join."""

    rows: pa.Table
    keys_as_typed: Mapping[str, pa.ChunkedArray]  # the text of those keys that were read from text as another type
    path: Path
    digest: str
    notices: tuple[str, ...]


JoinTables = Mapping[int, JoinTable]  # by the number of the step


class Builder:
    def __init__(
        self, inputs: pa.Schema, statistics: Mapping[str, JsonObject], join_tables: JoinTables, version: int = VERSION
    ) -> None:
        """`version` is that of the stored fit, if there is one."""
        self.types: dict[str, pa.DataType] = {field.name: field.type for field in inputs}
        self.statistics, self.join_tables, self._version = statistics, join_tables, version
        self.steps: list[Step] = []
        self.number = 0  # of the operator that is being bound
        self.subsets: Sequence[str] = ()
        self.is_scoring = False
        self.leaks = LeakGuard(self.steps)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self.types.items())

    def key(self, place: int = 0) -> str:
        return statistic_key(self.number, place)

    def expand(self, patterns: Iterable[str]) -> list[str]:
        return expand(patterns, list(self.types))

    def one(self, pattern: str) -> str:
        name, *others = self.expand([pattern])
        if others:
            raise UsageError(f"{pattern!r} must name one column, but it matches {name!r} and {others[0]!r}.")
        return name

    def by_item(self, patterns: Iterable[str]) -> Iterator[str]:
        """As `expand`. While the caller binds a column of lists, that has the type of its items."""
        for name in self.expand(patterns):
            if not pa.types.is_list(simplest(self.types[name])):
                yield name
                continue
            size, item = list_size(self.types[name]), pa.field(name, self.simple(name, pa.null()).value_type)
            self.types[name], done = item.type, len(self.steps)
            yield name
            inner, self.steps[done:], self.types[name] = self.steps[done:], [], pa.list_(item.type)
            for step in inner:
                writes = (pa.field(name, pa.list_(step.writes[0].type, size)),)
                if isinstance(step, Pending):
                    self.add(replace(step, writes=writes))
                else:
                    self.add(OnItems((name,), writes, item, Chain.toward([name], [step])))
                item = step.writes[0]
            if not inner and size >= 0:
                self.add(OnItems((name,), (pa.field(name, pa.list_(item.type, size)),), item, Chain.toward([name], [])))

    def list_size(self, name: str) -> int:
        """The fixed size that the ids of a column's lists keep, or -1. Outputs before format 3 stored them without."""
        return list_size(self.types[name]) if self._version >= 3 else -1

    def subset(self, name: str | None) -> int | None:
        """The number of the subset that `only` names, or None for all."""
        if name in (None, "all"):
            return None
        if name not in self.subsets:
            advice = suggestion(name, [*self.subsets, "all"]) if self.subsets else "The pipeline has no split."
            raise UsageError(f"There is no subset {name!r}. {advice}")
        return self.subsets.index(name)

    def require_new(self, name: str) -> str:
        if twin := next((old for old in self.types if old.lower() == name.lower()), None):
            raise UsageError(f"This adds the column {name!r}, but there is one named {twin!r}. Rename or drop that.")
        return name

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self.types.update((field.name, field.type) for field in step.writes)

    def evaluate(self, name: str, expression: Bound, *, is_cast: bool = False) -> None:
        self.add(Evaluate(expression.columns, (pa.field(name, expression.dtype),), expression, is_cast))

    def node(self, name: str) -> Node:
        return binding.column(pa.field(name, self.types[name]))

    def cast(self, name: str, dtype: pa.DataType) -> None:
        if dtype != self.types[name]:
            try:
                self.evaluate(name, Bound(f"cast {name} to {dtype}", casts.cast(self.node(name), dtype)), is_cast=True)
            except (Refusal, Fault) as refusal:
                raise UsageError(f"Cannot cast {name!r}. {refusal}") from None

    def simple(self, name: str, if_null: pa.DataType) -> pa.DataType:
        """Bring a column to a layout that the primitives take. One that has no type yet becomes `if_null`."""
        dtype = self.node(name).dtype
        self.cast(name, if_null if pa.types.is_null(dtype) else dtype)
        return self.types[name]
