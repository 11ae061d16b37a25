"""Operators that drop rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._expr import Bound, parse
from gdspipe._frame import ROW_KEY, Frame
from gdspipe._pipeline import checks
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.lottery import Lottery, bind_keys
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.steps import DropRows, Keep, Step, is_true


def _in_subset(only: str | None) -> str:
    return "" if only in (None, "all") else f", only in {only}"


@dataclass(frozen=True)
class Filter(Operator):
    """Keep the rows where a SQL condition is true. `only` names the one subset to filter."""

    where: str
    only: str | None = None

    def __post_init__(self) -> None:
        self._settle(where=checks.expression(self.where, "filter"))
        if self.only is not None:
            checks.text(self.only, "only")

    def _bind(self, builder: Builder) -> None:
        condition = parse(self.where).bind_condition(builder.schema)
        builder.add(Keep(condition.columns, (), builder.subset(self.only), condition))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        return self.where + _in_subset(self.only)

    def _as_data(self) -> Any:
        return self.where if self.only is None else super()._as_data()


@dataclass(frozen=True)
class Thin(DropRows):
    lottery: Lottery
    condition: Bound | None

    def kept(self, compute: Compute, frame: Frame, live: Array | None) -> Column:
        kept = self.lottery.draw(compute, frame) == 0
        if self.condition:
            kept |= ~is_true(compute, self.condition.evaluate(compute, frame, live))
        return compute.column(kept, None, pa.bool_())

    @property
    def expressions(self) -> Sequence[Bound]:
        return (*self.lottery.keys, *filter(None, [self.condition]))


@dataclass(frozen=True)
class Sample(Operator):
    """Keep that `fraction` of the rows, or of the keys `by`.

    With `where`, it thins only the rows that meet it, and only in the first subset. `only` names another, or "all".
    """

    fraction: float
    by: str | Sequence[str] | None = None
    seed: int = 0
    where: str | None = None
    only: str | None = None

    def __post_init__(self) -> None:
        self._settle(fraction=checks.between(self.fraction, "fraction", 0, 1))
        self._settle(seed=checks.whole(self.seed, "seed", 0, 2**63 - 1))
        self._settle(by=None if self.by is None else checks.names(self.by, "by"))
        self._settle(where=None if self.where is None else checks.expression(self.where, "where"))
        self._settle(only=None if self.only is None else checks.text(self.only, "only"))

    def _bind(self, builder: Builder) -> None:
        keys = bind_keys(self.by or (), builder.schema)
        condition = parse(self.where).bind_condition(builder.schema) if self.where else None
        # A seed picks the same keys in every pipeline, but two samples of rows must not pick alike.
        earlier = 0 if keys else sum(isinstance(step, Thin) and not step.lottery.keys for step in builder.steps)
        lottery = Lottery(keys, (self.fraction, 1 - self.fraction), self.seed, salt=1 + earlier)
        only = 0 if condition and self.only is None else builder.subset(self.only)
        reads = [name for each in (*keys, *filter(None, [condition])) for name in each.columns]
        builder.add(Thin(tuple(dict.fromkeys(reads if keys else [*reads, ROW_KEY])), (), only, lottery, condition))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        what = f"the keys {', '.join(self.by)}" if self.by else "the rows"
        where = f" where {self.where}" if self.where else ""
        only = _in_subset(self.only or ("the first subset" if self.where else None))
        return f"{self.fraction:g} of {what}{where}{only} (seed={self.seed})"
