"""CAST, and the implicit casts that bring operands to one type."""

import decimal
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute.types import is_float, is_instant, is_number, storage, types
from gdspipe._expr import nodes, parsing
from gdspipe._expr.nodes import Fault, Node, Numbers, Refusal, Scope, both, constant, make

_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}


def cast(node: Node, dtype: pa.DataType, *, lenient: bool = False) -> Node:
    """Round and check as DuckDB does. A value that does not fit is a fault or, if `lenient`, null."""
    source = node.dtype
    if source == dtype:
        return constant(node.data, dtype) if node.literal else node
    if types.is_null(source):
        return constant(None, dtype)
    simple = [is_number(each) or types.is_boolean(each) for each in (source, dtype)]
    if all(simple):
        return make(_run_number, dtype, node, data=lenient)
    if is_nanoseconds(source) and types.is_date32(dtype):
        return cast(cast(node, pa.timestamp("us")), dtype)
    if (is_instant(source) and is_instant(dtype)) or (types.is_duration(source) and types.is_duration(dtype)):
        return make(_run_time, dtype, node, data=lenient)
    if is_numeric(source) and is_numeric(dtype):
        return nodes.host(_decimal, dtype, node, constants=(dtype, lenient))
    if types.is_string(source) and (simple[1] or is_instant(dtype) or types.is_decimal128(dtype)):
        return nodes.host(parsing.parse_column, dtype, node, constants=(dtype, lenient))
    if types.is_string(dtype) and (types.is_integer(source) or source in (pa.bool_(), pa.date32())):
        return nodes.host(nodes.arrow_cast, dtype, node, constants=(dtype,))
    if node.literal and types.is_binary(dtype) and (text := node.data.as_py()).isascii() and "\\" not in text:
        return constant(text.encode(), dtype)
    raise Refusal(f"There is no cast from {source} to {dtype}.")


def keeps_order(node: Node) -> bool:
    """Whether the node is a cast under which a column's least and greatest values stay so."""
    ordered = node.run in (_run_number, _run_time) or nodes.host_function(node) is _decimal
    return ordered and not types.is_boolean(node.dtype)


def is_numeric(dtype: pa.DataType) -> bool:
    return is_number(dtype) or types.is_decimal128(dtype)


def is_nanoseconds(dtype: pa.DataType) -> bool:
    """DuckDB rounds such a timestamp to microseconds for most purposes, which can carry it into the next day."""
    return types.is_timestamp(dtype) and dtype.unit == "ns"


def as_decimal(dtype: pa.DataType) -> pa.DataType:
    if types.is_decimal128(dtype):
        return dtype
    return pa.decimal128(20 if dtype == pa.uint64() else _DIGITS[dtype.bit_width], 0)


def unify(nodes: Sequence[Node]) -> list[Node]:
    dtype = common_type(nodes)
    return [cast(node, dtype) for node in nodes]


def common_type(nodes: Sequence[Node]) -> pa.DataType:
    """The type that all can be compared or mixed in. A literal gives way to a column where it can."""
    known = [node for node in nodes if not types.is_null(node.dtype)]
    firm = [node for node in known if not node.literal]
    firm = firm or [node for node in known if not types.is_string(node.dtype)] or known
    if not firm:
        return pa.int32()
    dtype = functools.reduce(_wider, [node.dtype for node in firm])
    for node in known:
        if node.literal and not types.is_string(node.dtype) and not _holds(dtype, node.data.as_py()):
            dtype = _wider(dtype, node.dtype)
        elif node.literal and types.is_timestamp(dtype) and dtype.unit in ("s", "ms"):
            dtype = pa.timestamp("us", dtype.tz)
    return dtype


def _holds(dtype: pa.DataType, number: int) -> bool:
    return types.is_integer(dtype) and np.iinfo(storage(dtype)).min <= number <= np.iinfo(storage(dtype)).max


def _wider(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b:
        return a
    if is_instant(a) and is_instant(b):
        stamps = [each for each in (a, b) if types.is_timestamp(each)]
        unit = "ns" if any(each.unit == "ns" for each in stamps) else "us"
        return pa.timestamp(unit, "UTC" if any(each.tz for each in stamps) else None)
    if types.is_duration(a) and types.is_duration(b):
        return pa.duration("us")
    if pa.bool_() in (a, b) and (types.is_integer(a) or types.is_integer(b)):
        return b if a == pa.bool_() else a
    if not (is_numeric(a) and is_numeric(b)):
        raise Refusal(f"It mixes {a} with {b}. Cast one of them, or check the quotes: 'text', \"column\".")
    if is_float(a) or is_float(b):
        return pa.float64() if pa.float64() in (a, b) else pa.float32()
    if types.is_integer(a) and types.is_integer(b) and (wide := np.promote_types(storage(a), storage(b))).kind != "f":
        return pa.from_numpy_dtype(wide)
    a, b = as_decimal(a), as_decimal(b)
    scale = max(a.scale, b.scale)
    return pa.decimal128(min(38, max(a.precision - a.scale, b.precision - b.scale) + scale), scale)


def _checked(scope: Scope, node: Node, given: Numbers, values: object, bad: object) -> Numbers:
    if bad is None:
        return Numbers(values, given.valid)
    if node.data:
        return Numbers(values, both(given.valid, scope.xp.logical_not(bad)))
    scope.check(bad, given.valid, f"{{}} does not fit {node.dtype}. Use a wider type, or TRY_CAST.", given.values)
    return Numbers(values, given.valid)


def _run_number(scope: Scope, node: Node) -> Numbers:
    xp, given = scope.xp, scope.numbers(node.args[0])
    values, source, target, bad = given.values, given.values.dtype, storage(node.dtype), None
    if target.kind == "b":
        return Numbers(values != 0, given.valid)
    if target.kind in "iu" and source.kind == "f":
        values = xp.rint(values.astype(np.float64))
        lowest, beyond = float(np.iinfo(target).min), float(np.iinfo(target).max + 1)
        bad = ~((values >= lowest) & (values < beyond))
    elif target.kind in "iu" and not np.can_cast(source, target):
        have, want = np.iinfo(source), np.iinfo(target)
        bad = (values < source.type(max(have.min, want.min))) | (values > source.type(min(have.max, want.max)))
    values = values.astype(target)
    if source == np.float64 and target == np.float32:
        bad = xp.isinf(values) & xp.isfinite(given.values)
    return _checked(scope, node, given, values, bad)


def per_day(dtype: pa.DataType) -> int:
    """How many ticks of a date, timestamp or duration make a day."""
    return 1 if types.is_date32(dtype) else 86400 * parsing.PER_SECOND[dtype.unit]


def _run_time(scope: Scope, node: Node) -> Numbers:
    xp, given = scope.xp, scope.numbers(node.args[0])
    ticks, have, want = given.values.astype(np.int64), per_day(node.args[0].dtype), per_day(node.dtype)
    if want >= have:
        factor = want // have
        overflows = xp.abs(ticks) > (2**63 - 1) // factor if factor > 1 else None
        return _checked(scope, node, given, ticks * factor, overflows)
    if want == 1:
        return Numbers((ticks // have).astype(np.int32), given.valid)
    factor = have // want
    rounded = (xp.abs(ticks) + (0 if types.is_duration(node.dtype) else factor // 2)) // factor
    return Numbers(xp.where(ticks < 0, -rounded, rounded), given.valid)


def _decimal(column: pa.ChunkedArray, dtype: pa.DataType, lenient: bool) -> pa.ChunkedArray:
    """A cast to or from a decimal."""
    if is_float(dtype):  # Through text, because Arrow's own cast is not correctly rounded.
        return column.cast(pa.string()).cast(dtype)
    if not is_float(column.type):
        try:
            return column.cast(as_decimal(column.type)).cast(dtype)
        except pa.ArrowInvalid:  # Some value needs rounding, or does not fit.
            pass
    distinct = pc.unique(column).drop_null()
    numbers = distinct.to_pylist()
    if is_float(column.type):  # DuckDB scales in floating point, then rounds.
        numbers = [decimal.Decimal(n * 10.0**dtype.scale).scaleb(-dtype.scale, parsing.EXACT) for n in numbers]
    values = [parsing.exactly(decimal.Decimal(number), dtype) for number in numbers]
    if not lenient and None in values:
        raise Fault(f"{distinct[values.index(None)]} does not fit {dtype}. Use a wider type, or TRY_CAST.")
    return pa.chunked_array([pa.array(values, dtype)]).take(pc.index_in(column, value_set=distinct))
