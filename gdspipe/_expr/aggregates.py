"""Aggregates such as `avg(price * 2)`: a function of many rows, around an expression of one."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from gdspipe._compute.types import is_bytes, is_float, is_plain, types
from gdspipe._errors import UsageError
from gdspipe._expr import casts
from gdspipe._expr.expression import Bound, Expression, parse
from gdspipe._messages import listed

STATISTICS = ("count", "sum", "avg", "min", "max", "stddev")
IN_ORDER = ("first", "last", "list")  # These need rows that have an order.
_SYNONYMS = {"mean": "avg", "stddev_samp": "stddev", "array_agg": "list"}


@dataclass(frozen=True)
class Aggregate:
    text: str
    function: str
    argument: Bound | None  # None for `count(*)`
    dtype: pa.DataType

    @property
    def columns(self) -> tuple[str, ...]:
        return self.argument.columns if self.argument else ()

    @property
    def copied(self) -> str | None:
        """The column whose values it gives as they are, if there is one."""
        is_bare = self.argument and self.columns and not self.argument.node.args
        return self.columns[0] if is_bare and self.function in IN_ORDER else None


def parse_aggregate(text: str, functions: Sequence[str]) -> tuple[str, Expression | None]:
    """The function, which is one of `functions`, and its argument."""
    tree = parse(text).tree
    function = _SYNONYMS.get(tree.data, tree.data) if tree.kind == "call" else ""
    if function == "count" and not tree.args:
        return function, None
    if function not in functions or len(tree.args) != 1:
        raise UsageError(
            f"`{text}` is not an aggregate such as `avg(price)`. Write one of {listed(functions, 12)} around one "
            "expression, and compute with its result in a later derive step."
        )
    return function, Expression(text, tree.args[0])


def bind_aggregate(text: str, functions: Sequence[str], schema: pa.Schema) -> Aggregate:
    function, expression = parse_aggregate(text, functions)
    argument = expression.bind(schema) if expression else None
    if argument is None or function == "count":
        return Aggregate(text, function, argument, pa.int64())
    dtype = argument.dtype
    if function in IN_ORDER:
        return Aggregate(text, function, argument, pa.list_(dtype) if function == "list" else dtype)
    if function in ("min", "max"):
        if not (is_plain(dtype) or is_bytes(dtype) or types.is_decimal128(dtype)):
            raise UsageError(f"`{text}` takes values that have an order, not {dtype}.")
        return Aggregate(text, function, argument, dtype)
    if not (casts.is_numeric(dtype) or types.is_boolean(dtype)):
        raise UsageError(f"`{text}` takes numbers, not {dtype}.")
    if function == "stddev" and types.is_decimal128(dtype):
        argument = Bound(text, casts.cast(argument.node, pa.float64()))
    return Aggregate(text, function, argument, _sum_type(dtype) if function == "sum" else pa.float64())


def _sum_type(dtype: pa.DataType) -> pa.DataType:
    """DuckDB sums integers in 128 bits, which Parquet and PyTorch lack. A sum that outgrows 64 is an error."""
    if types.is_decimal128(dtype):
        return pa.decimal128(38, dtype.scale)
    return pa.float64() if is_float(dtype) else dtype if dtype == pa.uint64() else pa.int64()
