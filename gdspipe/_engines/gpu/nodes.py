"""A text schema as the table of nodes that the kernels walk. It needs no GPU."""

import enum
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from gdspipe._compute import is_native
from gdspipe._compute.types import is_plain, storage
from gdspipe._engines.gpu.date_programs import date_program
from gdspipe._model import Layout
from gdspipe._text import stream
from gdspipe._text.shapes import TextSchema
from gdspipe._text.values import Rule, is_text

Kind = enum.IntEnum("Kind", "SKIP TEXT STRING EMPTY MISSING BOOL INT UINT FLOAT DATE TIME UTC LIST STRUCT", start=0)
NODE = np.dtype(
    [(name, np.int32) for name in ("kind", "width", "detail", "lenient", "first_child", "children")]
    + [(name, np.int32) for name in ("name_at", "name_size", "base", "size", "format_at")]
)
"""`Kind` and `Node` of values.cuh."""

_KINDS = {"text": Kind.TEXT, "empty": Kind.EMPTY, "missing": Kind.MISSING, "bool": Kind.BOOL, "date": Kind.DATE}
_KINDS |= {"int64": Kind.INT, "uint64": Kind.INT, "int": Kind.INT, "float": Kind.FLOAT, "float,": Kind.FLOAT}
_KINDS |= {"time": Kind.TIME, "time ns": Kind.TIME, "utc": Kind.UTC, "utc ns": Kind.UTC}
_KINDS |= {"list": Kind.LIST, "struct": Kind.STRUCT}
_SECOND_DIGITS = {"ms": 3, "us": 6, "ns": 9}


class Unsupported(Exception):
    """The kernels cannot read these files. The message says why."""


@dataclass
class Nodes:
    """Node 0 is the record, and the children of a node stand together."""

    table: np.ndarray
    rules: list[Rule | None]  # None: not decoded
    names: list[str]
    spaces: np.ndarray  # what each node has a slot for: 0 a row, n + 1 an item of the list with cursor n, -1 nothing
    lists: int
    words: bytes
    nulls: tuple[int, int]  # where the --null tokens are in `words`
    dialect: list[int] = field(default_factory=list)  # `Dialect` of delimited.cu


def plan_nodes(layout: Layout, schema: TextSchema) -> Nodes:
    dialect = layout.dialect
    if dialect and dialect.quoting == "backslash":
        raise Unsupported("quotes are escaped with a backslash")
    if dialect and dialect.underlined and len(dialect.names) == 1:
        raise Unsupported("a count of rows cannot be told from a value")
    if not dialect and any(rule.spelling == "long decimal" for rule in schema.rules.values()):
        raise Unsupported("JSON numbers are read as decimals")
    tokens = [token.encode() for token in schema.options.null]
    if any(len(token) > 255 for token in tokens):
        raise Unsupported("a --null token is very long")

    names = ["", *(dialect.names if dialect else schema.rules)]
    rules = [None, *(schema.rules.get(name) for name in names[1:])]
    rows, spaces, words, lists = [(Kind.STRUCT, 0, 0, 0, 1, len(names) - 1, 0, 0, 0, 0, 0)], [-1], b"\0", 0
    spaces += [0 if rule else -1 for rule in rules[1:]]
    top = len(names)
    while (index := len(rows)) < len(names):
        rule, name = rules[index], names[index].encode()
        program = date_program(rule, schema.options) if rule else None
        kind, width, detail = _describe(rule, program, nested=index >= top, json=not dialect)
        children = rule.children if rule else ()
        if kind == Kind.LIST:
            detail, lists = lists, lists + 1
        lenient = bool(rule and rule.spelling.startswith("declared"))
        format_at = len(words) + len(name) if program else 0
        rows.append((kind, width, detail, lenient, len(names), len(children), len(words), len(name), 0, 0, format_at))
        words += name + (program + b"\0" if program else b"")
        names += [child_name for child_name, _ in children]
        rules += [child for _, child in children]
        spaces += [lists if kind == Kind.LIST else spaces[index]] * len(children)

    header = dialect.header if dialect and dialect.header and len(dialect.names) > 1 else b""
    listed = b"".join(bytes([len(token)]) + token for token in tokens)
    total = (dialect and dialect.total) or b""
    nulls_at = len(words) + len(header) + len(total)
    nodes = Nodes(
        np.array(rows, NODE), rules, names, np.array(spaces), lists, words + header + total + listed + b"\n",
        (nulls_at, nulls_at + len(listed)),
    )  # fmt: skip
    if dialect:
        nodes.dialect = [
            ord(dialect.delimiter), -1 if dialect.quoting == "none" else ord('"'), dialect.skip_spaces,
            stream.block_encoding(layout) == "utf-8",
            len(dialect.names), len(dialect.names) - dialect.spare, bool(schema.options.short_rows),
            len(words), len(header), len(words) + len(header), len(total),
            "NA" in dialect.bare_nulls, "NULL" in dialect.bare_nulls, dialect.stray_quotes,
        ]  # fmt: skip
    return nodes


def _describe(rule: Rule | None, program: bytes | None, *, nested: bool, json: bool) -> tuple[Kind, int, int]:
    """Kind, width and detail. A spelling that the kernels lack is cut out as STRING, for the host to convert."""
    if not rule:
        return Kind.SKIP, 0, 0
    dtype = rule.dtype
    kind = _KINDS.get(rule.spelling.removeprefix("declared ").removeprefix("frozen "))
    if program:
        kind = Kind.DATE if dtype == pa.date32() else Kind.UTC if dtype.tz else Kind.TIME
    if not is_native(dtype) or (kind in (Kind.LIST, Kind.STRUCT) and not (json and rule.children)):
        raise Unsupported(f"a column is {dtype} with no such values")
    if kind in (Kind.LIST, Kind.STRUCT):
        return kind, 0, 0
    if kind is None or not (is_plain(dtype) or is_text(dtype)):
        if nested:
            raise Unsupported(f"a nested value is spelled as {rule.spelling!r}")
        return Kind.STRING, 0, 0
    if pa.types.is_unsigned_integer(dtype) and kind == Kind.INT:
        kind = Kind.UINT
    detail = _SECOND_DIGITS[dtype.unit] if kind in (Kind.TIME, Kind.UTC) else ord("," if "," in rule.spelling else ".")
    return kind, 0 if is_text(dtype) else storage(dtype).itemsize, detail
