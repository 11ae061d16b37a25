"""From SQL text to a small tree of our own, so that only the process that parses loads sqlglot."""

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gdspipe._expr.nodes import TOO_DEEP, Refusal


@dataclass(frozen=True)
class Syntax:
    """`kind` is column, field, number, string, value, cast, try_cast, interval, or call for operators and functions."""

    kind: str
    data: Any
    args: "tuple[Syntax, ...]" = ()


_BINARY = {
    "Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "IntDiv": "//", "Mod": "%", "Pow": "pow", "DPipe": "||",
    "Like": "like", "ILike": "ilike", "RegexpFullMatch": "regexp_full_match",
    "SimilarTo": "regexp_full_match", "EQ": "=", "NEQ": "!=", "LT": "<", "LTE": "<=", "GT": ">", "GTE": ">=",
    "NullSafeEQ": "is not distinct", "NullSafeNEQ": "is distinct",
}  # fmt: skip
_TYPES = {
    "BOOLEAN": pa.bool_(), "TINYINT": pa.int8(), "SMALLINT": pa.int16(), "INT": pa.int32(), "BIGINT": pa.int64(),
    "UTINYINT": pa.uint8(), "USMALLINT": pa.uint16(), "UINT": pa.uint32(), "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(), "DOUBLE": pa.float64(), "TEXT": pa.string(), "VARCHAR": pa.string(), "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"), "TIMESTAMPNTZ": pa.timestamp("us"), "DATETIME": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"), "TIMESTAMP_NS": pa.timestamp("ns"),
}  # fmt: skip
_TESTS = {"EQ", "NEQ", "LT", "LTE", "GT", "GTE", "Is", "NullSafeEQ", "NullSafeNEQ", "Not"}
_KEYWORDS = {
    "and", "or", "not", "in", "between", "is", "isnull", "notnull", "distinct", "null", "true", "false", "case", "when",
    "then", "else", "end", "like", "ilike", "escape", "cast", "try_cast", "as", "extract", "from", "interval", "select",
}  # fmt: skip
_MARK = "gdspipe_call_"


def parse(text: str) -> Syntax:
    import sqlglot

    dialect = sqlglot.Dialect.get_or_raise("duckdb")
    dialect.INDEX_OFFSET = 0  # Otherwise sqlglot rewrites a list's positions to count from 0, if it knows their type.
    try:
        tokens = dialect.tokenize(text)
        _disarm(tokens, sqlglot.TokenType)
        trees = dialect.parser().parse_into(sqlglot.exp.Condition, tokens, text)
        if len(trees) != 1 or trees[0] is None:
            raise Refusal("Write one SQL expression, such as `fare > 0`.")
        return _convert(trees[0])
    except sqlglot.errors.SqlglotError as error:
        if _is_valid(text):
            raise Refusal("It is valid SQL, but not supported. docs/expressions.md lists what is.") from None
        found = (getattr(error, "errors", None) or [{}])[0].get("highlight")
        hint = f"near {found!r}" if found else "as it stands (is a quote left open?)"
        raise Refusal(f"It is not valid SQL {hint}. Put text in 'single' quotes and odd names in \"double\".") from None
    except RecursionError:
        raise Refusal(TOO_DEEP) from None


def _is_valid(text: str) -> bool:
    """Whether it is one expression once every word has its usual meaning, as `over` has in a window function."""
    import sqlglot

    try:
        trees = sqlglot.Dialect.get_or_raise("duckdb").parse_into(sqlglot.exp.Condition, text)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return False
    return len(trees) == 1 and trees[0] is not None


def _disarm(tokens: list[Any], kinds: Any) -> None:
    """Make plain names of all words outside our grammar.

    sqlglot would otherwise rewrite calls in ways that vary by its version, and trip over columns like `row` or `list`.
    """
    around = [None, *(token.token_type for token in tokens), None]
    for before, token, after in zip(around, tokens, around[2:], strict=False):
        name, quoted = token.text.lower(), token.token_type.name.endswith(("STRING", "IDENTIFIER"))
        is_type = before in (kinds.DCOLON, kinds.ALIAS) or after == kinds.STRING
        if name.isidentifier() and not quoted and not is_type and name not in _KEYWORDS:
            token.text, token.token_type = _MARK + name if after == kinds.L_PAREN else token.text, kinds.VAR


def _call(name: str, *args: Syntax) -> Syntax:
    return Syntax("call", name, args)


def _convert(tree: Any) -> Syntax:
    converted = _convert_plain(tree)
    return _call("not", converted) if tree.args.get("negate") else converted


def _convert_plain(tree: Any) -> Syntax:
    kind, args = type(tree).__name__, tree.args
    if kind in _TESTS - {"Not"} and any(type(args[side]).__name__ in _TESTS for side in ("this", "expression")):
        raise Refusal("One comparison follows another. Join them with AND, or add parentheses.")
    if kind in _BINARY:
        return _call(_BINARY[kind], _convert(tree.this), _convert(tree.expression))
    match kind:
        case "And" | "Or":
            return _call(kind.lower(), *map(_convert, tree.flatten()))
        case "Paren":
            return _convert(tree.this)
        case "Column" if all(type(part).__name__ == "Identifier" for part in tree.parts):
            return Syntax("column", tuple(part.name for part in tree.parts))
        case "Dot" if type(tree.expression).__name__ == "Identifier":
            return Syntax("field", tree.expression.name, (_convert(tree.this),))
        case "Bracket" if len(tree.expressions) == 1 and tree.expressions[0].is_string:
            return Syntax("field", tree.expressions[0].name, (_convert(tree.this),))
        case "Bracket" if len(tree.expressions) == 1 and type(tree.expressions[0]).__name__ != "Slice":
            return _call("list_extract", _convert(tree.this), _convert(tree.expressions[0]))
        case "Literal":
            return Syntax("string" if tree.is_string else "number", tree.this)
        case "Boolean":
            return Syntax("value", tree.this)
        case "Null":
            return Syntax("value", None)
        case "Neg":
            inner = _convert(tree.this)
            if inner.kind == "number" and not inner.data.startswith("-"):
                return Syntax("number", f"-{inner.data}")
            return _call("negate", inner)
        case "Not":
            return _call("not", _convert(tree.this))
        case "Is" if type(tree.expression).__name__ == "Null":
            return _call("is null", _convert(tree.this))
        case "Is" if type(tree.expression).__name__ == "Boolean":
            return _call("is not distinct", _convert(tree.this), _convert(tree.expression))
        case "In" if tree.expressions:
            return _call("in", _convert(tree.this), *map(_convert, tree.expressions))
        case "Between" if not args.get("symmetric"):
            return _call("between", _convert(tree.this), _convert(args["low"]), _convert(args["high"]))
        case "Case":
            parts, subject = [], _convert(tree.this) if tree.this else None
            for branch in args["ifs"]:
                test = _convert(branch.this)
                parts += [_call("=", subject, test) if subject else test, _convert(branch.args["true"])]
            return _call("case", *parts, _convert(args["default"]) if args.get("default") else Syntax("value", None))
        case "Cast" | "TryCast" if not args.get("format"):
            return Syntax("cast" if kind == "Cast" else "try_cast", _type(args["to"]), (_convert(tree.this),))
        case "Extract":
            return _call("date_part", Syntax("string", tree.this.name), _convert(tree.expression))
        case "Interval" if type(tree.this).__name__ == "Literal":
            return Syntax("interval", f"{tree.this.name} {tree.unit.name if tree.unit else ''}")
        case "Anonymous" if tree.name == f"{_MARK}count" and [arg.sql() for arg in tree.expressions] == ["*"]:
            return _call("count")
        case "Anonymous":
            return _call(tree.name.lower().removeprefix(_MARK), *map(_convert, tree.expressions))
    shown = re.sub(_MARK, "", tree.sql("duckdb"), flags=re.IGNORECASE)
    raise Refusal(f"`{shown}` is not supported. docs/expressions.md lists what is.")


def _type(tree: Any) -> pa.DataType:
    name = getattr(tree.this, "name", "")
    if name == "DECIMAL":
        sizes = [int(size.name) if size.name.isdigit() else -1 for size in tree.expressions] or [18, 3]
        precision, scale = (*sizes, 0)[:2]
        if 0 <= scale <= precision <= 38 and precision:
            return pa.decimal128(precision, scale)
    elif name in _TYPES and (not tree.expressions or pa.types.is_string(_TYPES[name])):
        return _TYPES[name]
    raise Refusal(f"There is no cast to {tree.sql('duckdb')}. Try BIGINT, DOUBLE, VARCHAR, DATE or TIMESTAMP.")
