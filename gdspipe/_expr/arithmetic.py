"""Arithmetic and mathematical functions. Integers fault rather than wrap; floats follow IEEE 754."""

import operator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Array
from gdspipe._compute.conversions import advice_on_value
from gdspipe._compute.types import is_float, types
from gdspipe._expr import logic
from gdspipe._expr.casts import as_decimal, cast, common_type, is_numeric
from gdspipe._expr.nodes import Fault, Node, Numbers, Refusal, Scope, both, constant, fixed, host, make

DOUBLE = pa.float64()
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.truediv}
_ROUNDINGS = {"floor": "down", "ceil": "up", "trunc": "towards_zero", "round": "half_towards_infinity"}


def numeric(node: Node) -> Node:
    if types.is_null(node.dtype):
        return cast(node, pa.int32())
    if not is_numeric(node.dtype):
        raise Refusal(f"It needs a number where it has {node.dtype}. {advice_on_value('number', node.dtype)}")
    return node


def binary(symbol: str, left: Node, right: Node) -> Node:
    dtype = common_type([left, right] if pa.null() in (left.dtype, right.dtype) else [numeric(left), numeric(right)])
    left, right = numeric(left), numeric(right)
    decimals = types.is_decimal128(left.dtype) or types.is_decimal128(right.dtype)
    if not is_float(dtype) and (symbol == "/" or (symbol == "//" and decimals)):
        dtype = DOUBLE
    elif types.is_decimal128(dtype):
        if not decimals or symbol == "%":
            raise Refusal(f"{left.dtype} {symbol} {right.dtype} is not supported. Cast both to BIGINT or DOUBLE.")
        return _decimal(symbol, left, right)
    elif types.is_integer(dtype) and dtype not in (left.dtype, right.dtype):
        dtype = pa.int64()
    run = _run_floats if is_float(dtype) else run_integers
    return make(run, dtype, cast(left, dtype), cast(right, dtype), data=symbol)


def _check_divisor(scope: Scope, divisor: Array, valid: Array | None) -> None:
    scope.check(divisor == 0, valid, "it divides by zero. Write `nullif(divisor, 0)` to get null instead.")


def _run_floats(scope: Scope, node: Node) -> Numbers:
    (a, a_valid), (b, b_valid) = map(scope.numbers, node.args)
    valid = both(a_valid, b_valid)
    if node.data == "//":
        _check_divisor(scope, b, valid)
    return Numbers(scope.xp.fmod(a, b) if node.data == "%" else _OPERATORS[node.data](a, b), valid)


def run_integers(scope: Scope, node: Node) -> Numbers:
    """Also serves times, whose operands are counts of the same unit."""
    (a, a_valid), (b, b_valid) = map(scope.numbers, node.args)
    xp, symbol, valid, signed = scope.xp, node.data, both(a_valid, b_valid), a.dtype.kind == "i"
    one, lowest = a.dtype.type(1), a.dtype.type(np.iinfo(a.dtype).min)
    if symbol in ("//", "%"):
        _check_divisor(scope, b, valid)
        divisor = xp.where(b == 0, one, b)
        result = a // divisor
        if signed:  # SQL rounds towards zero, NumPy down.
            result = result + ((result * divisor != a) & ((a < 0) != (divisor < 0))).astype(a.dtype)
        if symbol == "%":
            return Numbers(a - result * divisor, valid)
        if not signed:
            return Numbers(result, valid)
        bad = (a == lowest) & (b == -1)
    else:
        result = _OPERATORS[symbol](a, b)
        if symbol == "*":
            bad = (a != 0) & (result // xp.where(a == 0, one, a) != b)
            bad = bad | ((a == -1) & (b == lowest)) if signed else bad
        else:
            bad = (result < a if symbol == "+" else result > a) != (b < 0)
    scope.check(bad, valid, f"{{}} {symbol} {{}} overflows {node.dtype}. Cast to BIGINT or DOUBLE first.", a, b)
    return Numbers(result, valid)


def _decimal(symbol: str, left: Node, right: Node) -> Node:
    a, b = as_decimal(left.dtype), as_decimal(right.dtype)
    if symbol == "*":
        precision, scale = a.precision + b.precision, a.scale + b.scale
    else:
        scale = max(a.scale, b.scale)
        precision = max(a.precision - a.scale, b.precision - b.scale) + scale + 1
    if scale > 38:
        raise Refusal("The product has more than 38 decimal places. Cast to DOUBLE first.")
    narrow = max(a.precision, b.precision) <= 18 and (symbol != "*" or scale < 18)
    dtype = pa.decimal128(min(precision, 18 if narrow else 38), scale)
    return host(_decimal_on_host, dtype, left, right, constants=(symbol, dtype))


def _decimal_on_host(left: pa.ChunkedArray, right: pa.ChunkedArray, symbol: str, dtype: pa.DataType) -> Any:
    a, b = as_decimal(left.type), as_decimal(right.type)
    function = {"+": pc.add, "-": pc.subtract, "*": pc.multiply}[symbol]
    try:  # Arrow refuses a result type of more than 76 digits, hence the 37.
        result = function(left.cast(pa.decimal256(38, a.scale)), right.cast(pa.decimal256(max(37, b.scale), b.scale)))
        return result.cast(dtype)
    except pa.ArrowInvalid:
        raise Fault(f"a result overflows {dtype}. Cast to DOUBLE first.") from None


def negate(node: Node) -> Node:
    node = numeric(node)
    if is_float(node.dtype):
        return make(_run_ufunc, node.dtype, node, data="negative")
    if types.is_decimal128(node.dtype):
        return host(_arrow, node.dtype, node, constants=("negate",))
    return binary("-", constant(0, node.dtype), node)


def absolute(node: Node) -> Node:
    node = numeric(node)
    if types.is_decimal128(node.dtype):
        return host(_arrow, node.dtype, node, constants=("abs",))
    return make(_run_absolute, node.dtype, node)


def _run_absolute(scope: Scope, node: Node) -> Numbers:
    values, valid = scope.numbers(node.args[0])
    result = scope.xp.abs(values)
    if values.dtype.kind == "i":
        scope.check(result < 0, valid, f"abs({{}}) overflows {node.dtype}. Cast to a wider type first.", values)
    return Numbers(result, valid)


def _arrow(column: pa.ChunkedArray, function: str) -> pa.ChunkedArray:
    return pc.call_function(function, [column])


def sign(node: Node) -> Node:
    return make(_run_sign, pa.int8(), cast(numeric(node), DOUBLE))


def _run_sign(scope: Scope, node: Node) -> Numbers:
    values, valid = scope.numbers(node.args[0])
    return Numbers((values > 0).astype(np.int8) - (values < 0).astype(np.int8), valid)


def ufunc(name: str, *nodes: Node) -> Node:
    """A NumPy function of doubles."""
    dtype = logic.BOOL if name.startswith("is") else DOUBLE
    return make(_run_ufunc, dtype, *(cast(numeric(node), DOUBLE) for node in nodes), data=name)


def _run_ufunc(scope: Scope, node: Node) -> Numbers:
    args = [scope.numbers(arg) for arg in node.args]
    return Numbers(getattr(scope.xp, node.data)(*(arg.values for arg in args)), both(*(arg.valid for arg in args)))


def logarithm(first: Node, second: Node | None = None) -> Node:
    return ufunc("log10", first) if second is None else binary("/", ufunc("log10", second), ufunc("log10", first))


def rounding(name: str, node: Node, places: Node | None = None) -> Node:
    """floor, ceil, trunc or round."""
    node, digits = numeric(node), 0 if places is None else fixed(places, int, "The number of places")
    if abs(digits) > 300 or (digits < 0 and not is_float(node.dtype)):
        raise Refusal(f"{node.dtype} cannot be rounded to {digits} places. Cast it to DOUBLE, and use at most 300.")
    if types.is_decimal128(node.dtype):
        dtype = pa.decimal128(node.dtype.precision, min(digits, node.dtype.scale))
        return host(_round_decimal, dtype, node, constants=(_ROUNDINGS[name], dtype))
    if types.is_integer(node.dtype):
        return cast(node, DOUBLE if name in ("floor", "ceil") else node.dtype)
    if name == "round":
        return make(_run_round, node.dtype, node, data=digits)
    return make(_run_ufunc, node.dtype, node, data=name)


def _round_decimal(column: pa.ChunkedArray, mode: str, dtype: pa.DataType) -> pa.ChunkedArray:
    return pc.round(column.cast(pa.decimal256(40, column.type.scale)), dtype.scale, mode).cast(dtype)


def round_half_away(xp: Any, values: Array) -> Array:
    whole = xp.trunc(values)
    return xp.where(xp.abs(values - whole) >= 0.5, whole + xp.sign(values), whole)


def _run_round(scope: Scope, node: Node) -> Numbers:
    xp, (values, valid), factor = scope.xp, scope.numbers(node.args[0]), 10.0 ** abs(node.data)
    wide = values.astype(np.float64)
    if node.data < 0:
        rounded = round_half_away(xp, wide / factor) * factor
    else:
        rounded = round_half_away(xp, wide * factor) / factor
    return Numbers(xp.where(xp.isfinite(rounded), rounded, wide).astype(values.dtype), valid)
