"""From syntax to typed nodes: names are resolved, and each call finds its function."""

import decimal
import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from gdspipe._compute import Column
from gdspipe._expr import arithmetic, extraction, formatting, logic, strings, times
from gdspipe._expr.casts import cast
from gdspipe._expr.nodes import Node, Refusal, Scope, constant, make, run_column, simplified
from gdspipe._expr.syntax import Syntax
from gdspipe._frame import ORIGIN
from gdspipe._messages import counted, suggestion


def _operator(symbol: str, left: Node, right: Node) -> Node:
    family = times if times.is_time(left.dtype) or times.is_time(right.dtype) else arithmetic
    return family.binary(symbol, left, right)


def _unary(name: str) -> Callable[[Node], Node]:
    return lambda node: arithmetic.ufunc(name, node)


def _binary(name: str) -> Callable[[Node, Node], Node]:
    return lambda left, right: arithmetic.ufunc(name, left, right)


def _whole(name: str) -> Callable[[Node], Node]:
    return lambda node: arithmetic.rounding(name, node)


_COMPARISONS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_OPERATORS: dict[str, Callable[..., Node]] = {
    **{symbol: partial(_operator, symbol) for symbol in ("+", "-", "*", "/", "//", "%")},
    **{symbol: partial(logic.compare, name) for symbol, name in _COMPARISONS.items()},
    "negate": arithmetic.negate,
    "and": logic.conjunction,
    "or": logic.disjunction,
    "not": logic.negation,
    "is null": logic.is_null,
    "is not distinct": logic.is_not_distinct,
    "is distinct": lambda left, right: logic.negation(logic.is_not_distinct(left, right)),
    "in": logic.is_in,
    "between": logic.between,
    "case": logic.case,
    "like": strings.like,
    "ilike": strings.ilike,
    "||": strings.append,
}
FUNCTIONS: dict[str, Callable[..., Node]] = {
    "coalesce": lambda first, *rest: logic.coalesce(first, *rest),
    "ifnull": lambda first, second: logic.coalesce(first, second),
    "nullif": logic.nullif,
    "if": lambda test, yes, no: logic.case(test, yes, no),
    "greatest": lambda first, *rest: logic.extreme("gt", first, *rest),
    "least": lambda first, *rest: logic.extreme("lt", first, *rest),
    "abs": arithmetic.absolute,
    "sign": arithmetic.sign,
    "round": partial(arithmetic.rounding, "round"),
    **{name: _whole(name) for name in ("floor", "ceil", "trunc")},
    "ceiling": _whole("ceil"),
    **{name: _unary(name) for name in ("sqrt", "cbrt", "exp", "log2", "log10", "sin", "cos", "tan", "tanh")},
    **{name: _unary(name) for name in ("radians", "degrees", "isnan", "isinf", "isfinite")},
    **{f"a{name}": _unary(f"arc{name}") for name in ("sin", "cos", "tan")},
    "ln": _unary("log"),
    "log": arithmetic.logarithm,
    "pow": _binary("power"),
    "power": _binary("power"),
    "atan2": _binary("arctan2"),
    "pi": lambda: constant(math.pi, pa.float64()),
    "length": strings.length,
    "len": strings.length,
    "strlen": strings.strlen,
    **{name: partial(strings.change_case, name) for name in ("lower", "upper")},
    **{name: partial(strings.trim, name) for name in ("trim", "ltrim", "rtrim")},
    **{name: partial(strings.search, name) for name in ("contains", "starts_with", "ends_with")},
    "substring": strings.substring,
    "substr": strings.substring,
    "left": strings.left,
    "right": strings.right,
    "replace": strings.replace,
    "concat": lambda first, *rest: strings.concat(first, *rest),
    "string_split": strings.split,
    "regexp_matches": strings.regexp_matches,
    "regexp_full_match": strings.regexp_full_match,
    "regexp_replace": strings.regexp_replace,
    "regexp_extract": extraction.regexp_extract,
    "split_part": extraction.split_part,
    "md5": extraction.md5,
    "list_extract": extraction.list_extract,
    "list_contains": extraction.list_contains,
    "strftime": formatting.strftime,
    "strptime": formatting.strptime,
    "make_date": times.make_date,
    **{name: partial(times.part, name) for name in times.PARTS},
    **{name: partial(times.part, part) for name, part in times.SYNONYMS.items()},
    "date_part": times.date_part,
    "date_trunc": times.date_trunc,
    "date_diff": times.date_diff,
    "epoch": times.epoch,
    "to_timestamp": times.to_timestamp,
}


def bind(tree: Syntax, schema: pa.Schema, bound: dict[int, Node]) -> Node:
    """`bound` has the subtrees that are done, since `CASE x WHEN ...` holds `x` once for each branch."""
    if id(tree) not in bound:
        bound[id(tree)] = _bind(tree, [bind(arg, schema, bound) for arg in tree.args], schema)
    return bound[id(tree)]


def _bind(tree: Syntax, args: list[Node], schema: pa.Schema) -> Node:
    match tree.kind:
        case "column":
            return _column(tree.data, schema)
        case "field":
            return _field(args[0], tree.data)
        case "number":
            return _number(tree.data)
        case "string":
            return constant(tree.data, pa.string(), literal=True)
        case "value":
            return constant(tree.data, pa.null() if tree.data is None else pa.bool_())
        case "interval":
            return times.interval(tree.data)
        case "cast" | "try_cast":
            return cast(args[0], tree.data, lenient=tree.kind == "try_cast")
    if tree.data in ("count", "sum", "avg", "min", "max", "stddev"):
        raise Refusal(f"{tree.data} is an aggregate of many rows. It stands only at the top of a step's `aggregates`.")
    if not (function := _OPERATORS.get(tree.data) or FUNCTIONS.get(tree.data)):
        raise Refusal(f"There is no function {tree.data!r}. {suggestion(tree.data, list(FUNCTIONS))}")
    try:
        inspect.signature(function).bind(*args)
    except TypeError:
        raise Refusal(f"{tree.data} does not take {counted(len(args), 'argument')}.") from None
    return function(*args)


def column(field: pa.Field) -> Node:
    if pa.types.is_null(field.type):
        return constant(None, field.type)
    return simplified(Node(run_column, field.type, data=field.name))


def _column(path: tuple[str, ...], schema: pa.Schema) -> Node:
    names, dotted = [name for name in schema.names if name != ORIGIN], ".".join(path)
    if len(path) > 1 and dotted in names and path[0] not in names:
        path = (dotted,)
    node = column(schema.field(_find(path[0], names, "column")))
    for name in path[1:]:
        node = _field(node, name)
    return node


def _find(name: str, known: Sequence[str], noun: str) -> str:
    """Case matters only between names that differ in nothing else."""
    matches = [name] if name in known else [other for other in known if other.lower() == name.lower()]
    if len(matches) > 1:
        raise Refusal(f"{name!r} could be {' or '.join(map(repr, matches))}. Write it in the exact case.")
    if not matches:
        raise Refusal(f"There is no {noun} {name!r}. {suggestion(name, known)}")
    return matches[0]


def _field(node: Node, name: str) -> Node:
    if not pa.types.is_struct(node.dtype):
        raise Refusal(f"There is no field {name!r} in a value of type {node.dtype}.")
    names = [field.name for field in node.dtype]
    index = names.index(_find(name, names, "field"))
    return simplified(make(_run_field, node.dtype.field(index).type, node, data=index, any_type=True))


def _run_field(scope: Scope, node: Node) -> Column:
    return scope.compute.field(scope.column(node.args[0]), node.data)


def _number(text: str) -> Node:
    """As in DuckDB, `1` is an INTEGER, `1.5` an exact DECIMAL and `1e0` a DOUBLE."""
    text = text.replace("_", "")
    whole, point, fraction = text.removeprefix("-").partition(".")
    if not (whole + fraction).isdigit() or len(whole + fraction) > 38:
        try:
            return constant(float(text), pa.float64())
        except ValueError:
            raise Refusal(f"{text} is not a number.") from None
    if not point and -(2**63) <= (number := int(text)) < 2**64:
        dtype = pa.int32() if abs(number) < 2**31 else pa.int64() if number < 2**63 else pa.uint64()
        return constant(number, dtype, literal=True)
    return constant(decimal.Decimal(text), pa.decimal128(len(whole + fraction), len(fraction)))
