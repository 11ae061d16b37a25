"""Typed expression trees, and the scope that evaluates them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Column, Compute, gpu_holds, is_native, on_host
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.types import simplest, storage
from gdspipe._frame import Frame

MOST_DEPTH = 160  # Python's stack must hold the evaluation, and the pickling
TOO_DEEP = (
    f"It is nested too deeply: the limits are {MOST_DEPTH} operations inside one another, and about 40 brackets. "
    "Compute a part of it in a derive step first. For many alternatives, use IN or CASE."
)


class Refusal(Exception):
    """The expression is wrong or unsupported, whatever the data."""


class Fault(Exception):
    """A value cannot be computed."""


class Numbers(NamedTuple):
    """A plain column as arrays, which spares packing null masks between one operation and the next."""

    values: Array
    valid: Array | None


@dataclass(frozen=True, eq=False)
class Node:
    run: Callable[[Scope, Node], Numbers | Column]
    dtype: pa.DataType
    args: tuple[Node, ...] = ()
    data: Any = None
    literal: bool = False
    """Written as a bare integer or string, so that it takes the type of what it meets."""
    on_host: bool = False
    takes_any_type: bool = False  # whether it runs on the GPU even if cuDF lacks the type of an argument

    @property
    def is_constant(self) -> bool:
        return self.run is run_constant

    def walk(self) -> Iterator[Node]:
        """Each node once. `nullif(a, b)` uses `a` twice, so the paths to a node can be exponentially many."""
        waiting, seen = [self], set()
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                yield node
                waiting += reversed(node.args)

    @functools.cached_property
    def depth(self) -> int:
        return 1 + max((arg.depth for arg in self.args), default=0)

    @functools.cached_property
    def shared(self) -> frozenset[Node]:
        """The computed nodes below this one that are used more than once."""
        uses = Counter(arg for node in self.walk() for arg in node.args if arg.args)
        return frozenset(node for node, count in uses.items() if count > 1)

    def columns(self) -> dict[str, pa.DataType]:
        return {node.data: node.dtype for node in self.walk() if node.run is run_column}


@dataclass(frozen=True)
class Scope:
    """The rows being computed. Only `live` ones can fault: a CASE branch must not fail on rows it does not take."""

    compute: Compute
    frame: Frame
    live: Array | None = None
    shared: frozenset[Node] = frozenset()
    outer: Scope | None = None
    _results: dict[Node, Numbers | Column] = field(default_factory=dict)

    @classmethod
    def evaluate(cls, compute: Compute, frame: Frame, node: Node, live: Array | None = None) -> Column:
        return cls(compute, frame, live, node.shared).column(node)

    @property
    def xp(self) -> Any:
        return self.compute.xp

    def within(self, rows: Array) -> Scope:
        return Scope(self.compute, self.frame, both(self.live, rows), self.shared, self)

    def _once(self, node: Node) -> Numbers | Column:
        """What an outer scope has computed holds for the rows of this one too."""
        scope: Scope | None = self
        while scope and node not in scope._results:
            scope = scope.outer
        return scope._results[node] if scope else self._results.setdefault(node, node.run(self, node))

    def column(self, node: Node) -> Column:
        with np.errstate(all="ignore"):
            result = self._once(node) if node in self.shared else node.run(self, node)
        return self.compute.column(*result, node.dtype) if isinstance(result, Numbers) else result

    def numbers(self, node: Node) -> Numbers:
        if node.is_constant:
            number, rows = number_of(node.data), self.frame.num_rows
            valid = None if node.data.is_valid else self.xp.zeros(rows, bool)
            return Numbers(self.xp.full(rows, number, number.dtype), valid)
        result = self._once(node) if node in self.shared else node.run(self, node)
        if isinstance(result, Numbers):
            return result
        return Numbers(self.compute.values(result, node.dtype), self.compute.valid(result))

    def everywhere(self, valid: Array | None) -> Array:
        return self.xp.ones(self.frame.num_rows, bool) if valid is None else valid

    def check(self, bad: Array, valid: Array | None, message: str, *operands: Array) -> None:
        """Fail if a row is bad; `message` is formatted with that row's operands."""
        bad = both(bad, valid, self.live)
        if bad.max():
            row = int(bad.argmax())
            raise Fault(message.format(*(operand[row].item() for operand in operands)))


def both(*masks: Array | None) -> Any:
    """The rows in every mask, None standing for all rows."""
    result = None
    for mask in masks:
        if mask is not None:
            result = mask if result is None else result & mask
    return result


def number_of(value: pa.Scalar) -> np.generic:
    stored = storage(value.type)
    if not value.is_valid:
        return stored.type(0)
    return stored.type(value.value if pa.types.is_temporal(value.type) else value.as_py())


def run_column(scope: Scope, node: Node) -> Column:
    return scope.frame.column(node.data)


def run_constant(scope: Scope, node: Node) -> Column:
    return scope.compute.constant(node.data, scope.frame.num_rows)


def _run_on_host(scope: Scope, node: Node) -> Column:
    compute, rows, (function, constants) = scope.compute, scope.frame.num_rows, node.data
    columns = [(scope.column(arg), arg.dtype) for arg in node.args]
    if scope.live is not None:
        columns = [
            (compute.choose(scope.live, column, compute.constant(pa.scalar(None, dtype), rows)), dtype)
            for column, dtype in columns
        ]
    try:
        return on_host(compute, lambda *arrays: function(*arrays, *constants), *columns, rows=rows)
    except pa.ArrowInvalid as error:
        raise Fault(f"{error}.") from None


def constant(value: Any, dtype: pa.DataType, *, literal: bool = False) -> Node:
    return Node(run_constant, dtype, data=pa.scalar(value, dtype), literal=literal)


def make(
    run: Callable[[Scope, Node], Any], dtype: pa.DataType, *args: Node, data: Any = None, any_type: bool = False
) -> Node:
    """A node, or its value if it reads no column."""
    node = Node(run, dtype, args, data, on_host=run is _run_on_host, takes_any_type=any_type)
    if node.depth > MOST_DEPTH:
        raise Refusal(TOO_DEEP)
    if not all(arg.is_constant for arg in args):
        return node
    return Node(run_constant, dtype, data=Scope(CpuCompute(), Frame(pa.schema([]), (), 1)).column(node)[0])


def host(function: Callable[..., Any], dtype: pa.DataType, *args: Node, constants: tuple[Any, ...] = ()) -> Node:
    """A node that pyarrow computes on either engine, as `function(*columns, *constants)`."""
    return make(_run_on_host, dtype, *args, data=(function, constants), any_type=True)


def host_function(node: Node) -> Callable[..., Any] | None:
    return node.data[0] if node.on_host else None


def simplified(node: Node) -> Node:
    """The node in a layout that the primitives take, if it is a dictionary, a large string or the like."""
    dtype = simplest(node.dtype)
    if dtype == node.dtype or (pa.types.is_list(node.dtype) and dtype.value_type == node.dtype.value_type):
        return node
    if gpu_holds(node.dtype) and is_native(dtype):
        return make(_run_simplified, dtype, node, any_type=True)
    return host(arrow_cast, dtype, node, constants=(dtype,))


def _run_simplified(scope: Scope, node: Node) -> Column:
    return scope.compute.simplified(scope.column(node.args[0]), node.args[0].dtype)


def arrow_cast(column: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
    return column.cast(dtype)


def fixed(node: Node, kind: type, what: str) -> Any:
    """The Python value of an argument that must be a constant."""
    value = node.data.as_py() if node.is_constant else None
    if type(value) is not kind:
        raise Refusal(f"{what} must be a constant {'text' if kind is str else 'whole number'}.")
    return value
