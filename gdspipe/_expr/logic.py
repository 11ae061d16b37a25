"""Comparisons, three-valued logic and conditionals."""

from __future__ import annotations

import math
import operator

import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Column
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
            right = constant(
                math.ceil(number) if name in ("lt", "ge") else math.floor(number), pa.int64(), literal=True
            )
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
    test = getattr(operator, node.data)
    result = test(a, b)
    if is_float(left.dtype):  # NaN equals itself and is greater than any number.
        a_nan, b_nan = a != a, b != b
        result = scope.xp.where(a_nan | b_nan, test(a_nan, b_nan), result)
    return Numbers(result, both(a_valid, b_valid))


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
    for test, result in reversed(list(zip(nodes[:-1:2], results, strict=True))):
        otherwise = make(_run_if, otherwise.dtype, condition(test), result, otherwise)
    return otherwise


def _run_if(scope: Scope, node: Node) -> Numbers | Column:
    test, yes, no = node.args
    chosen = both(*scope.numbers(test))
    if not is_plain(node.dtype):
        return scope.compute.choose(chosen, scope.within(chosen).column(yes), scope.within(~chosen).column(no))
    a, b = scope.within(chosen).numbers(yes), scope.within(~chosen).numbers(no)
    values = scope.xp.where(chosen, a.values, b.values)
    if a.valid is None and b.valid is None:
        return Numbers(values, None)
    return Numbers(values, scope.xp.where(chosen, scope.everywhere(a.valid), scope.everywhere(b.valid)))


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
    if len(unified) == 1:
        return unified[0]
    a, b = extreme(name, *unified[: len(unified) // 2]), extreme(name, *unified[len(unified) // 2 :])
    return case(disjunction(is_null(a), compare(name, b, a)), b, a)
