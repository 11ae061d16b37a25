"""Comparisons, three-valued logic and conditionals."""

import math
import operator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Array, Column
from gdspipe._compute.cpu import COMPARISONS
from gdspipe._compute.types import is_bytes, is_float, is_plain, types
from gdspipe._expr.casts import cast, is_numeric, unify
from gdspipe._expr.nodes import Node, Numbers, Refusal, Scope, both, constant, host, make

BOOL = pa.bool_()
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def condition(node: Node) -> Node:
    if not (types.is_boolean(node.dtype) or types.is_null(node.dtype)):
        raise Refusal(f"A condition must be true or false, not {node.dtype}. Compare it with something.")
    return cast(node, BOOL)


def compare(name: str, left: Node, right: Node) -> Node:
    """A constant always ends up on the right, where pruning looks for it."""
    if left.is_constant and not right.is_constant:
        return compare(MIRRORED[name], right, left)
    if types.is_integer(left.dtype) and types.is_decimal128(right.dtype) and right.is_constant:
        number = right.data.as_py()  # Comparing with a neighbouring integer spares a trip through decimals.
        if number is not None and abs(number) < 2**62 and (name not in ("eq", "ne") or number == int(number)):
            whole = math.ceil(number) if name in ("lt", "ge") else math.floor(number)
            right = constant(whole, pa.int64(), literal=True)
    left, right = unify([left, right])
    if is_plain(left.dtype) or is_bytes(left.dtype):
        return make(run_compare, BOOL, left, right, data=name)
    if types.is_nested(left.dtype):
        raise Refusal(f"Values of type {left.dtype} cannot be compared.")
    return host(compare_on_host, BOOL, left, right, constants=(name,))


def run_compare(scope: Scope, node: Node) -> Numbers | Column:
    left, right = node.args
    if is_bytes(left.dtype):
        return scope.compute.compare_bytes(node.data, scope.column(left), scope.column(right))
    (a, a_valid), (b, b_valid) = scope.numbers(left), scope.numbers(right)
    return Numbers(_compared(scope, node.data, a, b, left.dtype), both(a_valid, b_valid))


def _compared(scope: Scope, name: str, a: Array, b: Array, dtype: pa.DataType) -> Array:
    test = getattr(operator, name)
    if not is_float(dtype):
        return test(a, b)
    a_nan, b_nan = a != a, b != b  # NaN equals itself and is greater than any number.
    return scope.xp.where(a_nan | b_nan, test(a_nan, b_nan), test(a, b))


def compare_on_host(left: pa.ChunkedArray, right: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    return pc.call_function(COMPARISONS[name], [left, right])


def negation(node: Node) -> Node:
    return make(run_not, BOOL, condition(node))


def run_not(scope: Scope, node: Node) -> Numbers:
    values, valid = scope.numbers(node.args[0])
    return Numbers(~values, valid)


def conjunction(*nodes: Node) -> Node:
    return make(run_connective, BOOL, *map(condition, nodes), data=False)


def disjunction(*nodes: Node) -> Node:
    return make(run_connective, BOOL, *map(condition, nodes), data=True)


def run_connective(scope: Scope, node: Node) -> Numbers:
    """AND or OR. `node.data` is the value that settles the result: later terms cannot fault on settled rows."""
    settled, known = None, None
    for arg in node.args:
        values, valid = (scope if settled is None else scope.within(~settled)).numbers(arg)
        settles = both(values if node.data else ~values, valid)
        settled, known = settles if settled is None else settled | settles, both(known, valid)
    assert settled is not None
    return Numbers(settled if node.data else ~settled, None if known is None else known | settled)


def is_null(node: Node) -> Node:
    return constant(True, BOOL) if types.is_null(node.dtype) else make(run_is_null, BOOL, node)


def run_is_null(scope: Scope, node: Node) -> Numbers:
    return Numbers(~scope.everywhere(scope.compute.valid(scope.column(node.args[0]))), None)


def is_not_distinct(left: Node, right: Node) -> Node:
    return coalesce(compare("eq", left, right), conjunction(is_null(left), is_null(right)))


def between(node: Node, low: Node, high: Node) -> Node:
    if not (types.is_integer(node.dtype) and all(is_numeric(n.dtype) and not is_float(n.dtype) for n in (low, high))):
        node, low, high = unify([node, low, high])
    return conjunction(compare("ge", node, low), compare("le", node, high))


def is_in(*nodes: Node) -> Node:
    node, *choices = unify(nodes)
    known = [choice for choice in choices if choice.is_constant and choice.data.is_valid]
    if not (known and (is_bytes(node.dtype) or types.is_integer(node.dtype))):
        return disjunction(*(compare("eq", node, choice) for choice in choices))
    found = make(run_is_in, BOOL, node, data=pa.array([choice.data.as_py() for choice in known], node.dtype))
    others = [choice for choice in choices if not (choice.is_constant and choice.data.is_valid)]
    return disjunction(found, *(compare("eq", node, choice) for choice in others)) if others else found


def run_is_in(scope: Scope, node: Node) -> Column:
    return scope.compute.is_in(scope.column(node.args[0]), node.data)


def case(*nodes: Node) -> Node:
    """`nodes` are condition, result, condition, result... and the result for all other rows."""
    *results, otherwise = unify([*nodes[1::2], nodes[-1]])
    branches = (node for test, result in zip(nodes[:-1:2], results, strict=True) for node in (condition(test), result))
    return make(_run_case, otherwise.dtype, *branches, otherwise)


def _run_case(scope: Scope, node: Node) -> Numbers | Column:
    """One branch after another, so that their number costs neither stack nor memory."""
    evaluate = Scope.numbers if is_plain(node.dtype) else Scope.column
    result, left = None, None  # `left` are the rows that no branch has taken
    for test, value in zip(node.args[:-1:2], node.args[1::2], strict=True):
        rest = scope if left is None else scope.within(left)
        chosen = both(*rest.numbers(test), left)
        taken = evaluate(rest.within(chosen), value)
        result = taken if result is None else _choose(scope, chosen, taken, result)
        left = both(~chosen, left)
    return _choose(scope, left, evaluate(scope.within(left), node.args[-1]), result)


def _choose(scope: Scope, chosen: Array, yes: Numbers | Column, no: Numbers | Column) -> Numbers | Column:
    if not isinstance(yes, Numbers):
        return scope.compute.choose(chosen, yes, no)
    values = scope.xp.where(chosen, yes.values, no.values)
    if yes.valid is None and no.valid is None:
        return Numbers(values, None)
    return Numbers(values, scope.xp.where(chosen, scope.everywhere(yes.valid), scope.everywhere(no.valid)))


def coalesce(*nodes: Node) -> Node:
    unified = unify(nodes)
    return make(_run_coalesce, unified[0].dtype, *unified)


def _run_coalesce(scope: Scope, node: Node) -> Column:
    result = scope.column(node.args[0])
    for arg in node.args[1:]:
        if (valid := scope.compute.valid(result)) is not None:
            result = scope.compute.choose(valid, result, scope.within(~valid).column(arg))
    return result


def nullif(node: Node, other: Node) -> Node:
    return case(compare("eq", node, other), constant(None, pa.null()), node)


def extreme(name: str, *nodes: Node) -> Node:
    """GREATEST (`name` is gt) or LEAST (lt), which skip nulls."""
    unified = unify(nodes)
    dtype = unified[0].dtype
    if len(unified) == 1 or types.is_null(dtype):
        return unified[0]
    if types.is_nested(dtype):
        raise Refusal(f"Values of type {dtype} cannot be compared.")
    if is_plain(dtype) or is_bytes(dtype):
        return make(_run_extreme, dtype, *unified, data=name)
    return host(_extreme_on_host, dtype, *unified, constants=(name,))


def _run_extreme(scope: Scope, node: Node) -> Numbers | Column:
    compute, evaluate = scope.compute, Scope.column if is_bytes(node.dtype) else Scope.numbers
    best = evaluate(scope, node.args[0])
    for arg in node.args[1:]:
        other = evaluate(scope, arg)
        if isinstance(other, Numbers):
            wins = both(_compared(scope, node.data, other.values, best.values, node.dtype), other.valid)
            known = best.valid
        else:
            compared = compute.compare_bytes(node.data, other, best)
            wins, known = both(compute.values(compared, BOOL), compute.valid(compared)), compute.valid(best)
        best = _choose(scope, wins if known is None else wins | ~known, other, best)
    return best


def _extreme_on_host(*arguments: Any) -> pa.ChunkedArray:
    *columns, name = arguments
    return (pc.max_element_wise if name == "gt" else pc.min_element_wise)(*columns, skip_nulls=True)
