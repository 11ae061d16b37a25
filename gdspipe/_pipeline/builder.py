"""The state of binding: the columns there are so far, and the steps that made them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from gdspipe._errors import UsageError
from gdspipe._expr import Bound, binding, casts
from gdspipe._expr.nodes import Fault, Node, Refusal
from gdspipe._messages import expand
from gdspipe._model import JsonObject
from gdspipe._pipeline.steps import Evaluate, Step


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
    def __init__(self, inputs: pa.Schema, statistics: Mapping[str, JsonObject], join_tables: JoinTables) -> None:
        self.types: dict[str, pa.DataType] = {field.name: field.type for field in inputs}
        self.statistics, self.join_tables = statistics, join_tables
        self.steps: list[Step] = []
        self.number = 0  # of the operator that is being bound

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self.types.items())

    def key(self, place: int = 0) -> str:
        return statistic_key(self.number, place)

    def expand(self, patterns: Iterable[str]) -> list[str]:
        return expand(patterns, list(self.types))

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
