"""Keep one row of each key."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from gdspipe._compute import Array, Column, Compute
from gdspipe._compute.exact_keys import exact_keys
from gdspipe._expr import Bound
from gdspipe._frame import Frame
from gdspipe._pipeline import checks
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.ordering import SortKey, bind_order, checked_order, least_by_key, sorted_rows
from gdspipe._pipeline.steps import DropRows, Step


@dataclass(frozen=True)
class KeepFirst(DropRows):
    by: tuple[str, ...]
    order: tuple[SortKey, ...]

    @property
    def across(self) -> tuple[str, ...]:
        return self.by

    @property
    def expressions(self) -> Sequence[Bound]:
        return [key.expression for key in self.order]

    def kept(self, compute: Compute, frame: Frame, live: Array | None) -> Column:
        xp, keys, rows = compute.xp, exact_keys(compute, frame.select(self.by)), sorted_rows(compute, self.order, frame)
        ranks = rows
        if self.order:
            ranks = xp.empty_like(rows)
            ranks[rows] = xp.arange(len(rows))
        if live is not None:
            ranks = xp.where(live, ranks, ranks + len(rows))
        kept = xp.zeros(len(rows), bool)
        kept[rows[least_by_key(compute, keys, ranks) % len(rows)]] = True
        return compute.column(kept, None, pa.bool_())


@dataclass(frozen=True)
class Dedup(Operator):
    """Keep the first row of each key `by`, which is every column unless it is given.

    First means by `order_by`, such as `"time DESC"`, and then in source order. It looks across subsets.
    """

    by: str | Sequence[str] | None = None
    order_by: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        self._settle(by=None if self.by is None else checks.names(self.by, "by"), order_by=checked_order(self.order_by))

    def _bind(self, builder: Builder) -> None:
        by, order = (
            tuple(builder.expand(self.by) if self.by else builder.types),
            bind_order(self.order_by, builder.schema),
        )
        reads = dict.fromkeys([*by, *(name for key in order for name in key.expression.columns)])
        builder.add(KeepFirst(tuple(reads), (), None, by, order))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        order = ", ".join([*self.order_by, "source order"])
        return f"by {', '.join(self.by or ['every column'])}, keeping the first by {order}"
