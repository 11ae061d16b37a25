"""An expression before and after it meets a schema."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from gdspipe._compute import Array, Column, Compute, is_native
from gdspipe._compute.cpu import CpuCompute
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import binding, casts, logic, pruning, syntax
from gdspipe._expr.nodes import TOO_DEEP, Fault, Node, Refusal, Scope
from gdspipe._frame import Frame


def parse(text: str) -> Expression:
    """Check the syntax. Nothing in `text` is ever run as Python."""
    try:
        return Expression(text, syntax.parse(text))
    except Refusal as refusal:
        raise _mistake(text, refusal) from None


@dataclass(frozen=True)
class Expression:
    text: str
    tree: syntax.Syntax

    def bind(self, schema: pa.Schema) -> Bound:
        return self._bind(schema, condition=False)

    def bind_condition(self, schema: pa.Schema) -> Bound:
        """Bind a filter, which must be boolean."""
        return self._bind(schema, condition=True)

    def _bind(self, schema: pa.Schema, *, condition: bool) -> Bound:
        try:
            node = binding.bind(self.tree, schema, {})
            if condition:
                node = logic.condition(node)
            elif pa.types.is_null(node.dtype):
                node = casts.cast(node, pa.int32())
        except (Refusal, Fault) as refusal:
            raise _mistake(self.text, refusal) from None
        except RecursionError:
            raise _mistake(self.text, Refusal(TOO_DEEP)) from None
        return Bound(self.text, node)


@dataclass(frozen=True)
class Bound:
    text: str
    node: Node

    @property
    def dtype(self) -> pa.DataType:
        return self.node.dtype

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.node.columns())

    @functools.cached_property
    def _needs_pyarrow(self) -> bool:
        """Whether it computes with a type that cuDF lacks, so that all of it must be evaluated on the host."""
        picky = (node for node in self.node.walk() if not node.takes_any_type)
        return not all(is_native(arg.dtype) for node in picky for arg in node.args)

    @property
    def visits_host(self) -> bool:
        """Whether the GPU engine hands a part of it to pyarrow, which is much slower."""
        return self._needs_pyarrow or any(node.on_host for node in self.node.walk())

    def evaluate(self, compute: Compute, frame: Frame, live: Array | None = None) -> Column:
        """With `live`, only those rows can fault."""
        if not frame.num_rows:
            return compute.constant(pa.scalar(None, self.dtype), 0)
        if compute.engine == "gpu" and self._needs_pyarrow:
            rows = replace(Frame.from_arrow(compute.to_host(frame.select(self.columns))), num_rows=frame.num_rows)
            result = self.evaluate(CpuCompute(), rows, None if live is None else compute.numbers_to_host(live))
            return compute.from_host(pa.table({"result": result})).columns[0]
        try:
            return Scope.evaluate(compute, frame, self.node, live)
        except Fault as fault:
            raise GdspipeError(f"Cannot compute `{self.text}`: {fault}") from None

    def may_match(self, stats: Mapping[str, pruning.Stats]) -> bool:
        """False only if no row with these statistics can make the expression true."""
        return True in pruning.outcomes(self.node, stats)


def _mistake(text: str, cause: Exception) -> UsageError:
    return UsageError(f"In the expression `{text if len(text) < 200 else text[:200] + '...'}`: {cause}")
