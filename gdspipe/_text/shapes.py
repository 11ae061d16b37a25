"""What is known about a text column, nested JSON included, and the rule that follows from it."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._model import ReadOptions, Reject
from gdspipe._text import dates
from gdspipe._text.records import MAX_COLUMNS
from gdspipe._text.values import ANYTHING, UNDECIDED, Evidence, Rule, convert, first, is_text, spelling
from gdspipe._types import FieldPath, leaf_types

MAX_DEPTH = 48
MAX_FIELDS = 2000
"""A nested object with more keys than this has data for keys, such as IDs, and stays JSON text."""
TOO_MANY_KEYS = f"its records have more keys than the limit of {MAX_COLUMNS:,} columns"
SPARSE_KEYS = (
    f"its records have over {MAX_FIELDS:,} different keys, and each record under 1% of them, so nearly every value "
    "would be null (--columns picks the keys to read)"
)
SLOW_BYTES = 8 << 20
"""The most that is read record by record at a time, since that takes many times its size in memory."""
TEXT: Evidence = frozenset({"text"})

Shape = Any
"""Evidence for a scalar, `[shape]` for a list, `{name: shape}` for a struct."""
Shapes = dict[str, Shape]


@dataclass(frozen=True)
class TextSchema:
    """How to read the files of one family."""

    options: ReadOptions
    shapes: Shapes
    rules: dict[str, Rule]  # of the columns to decode
    projected: bool  # other columns are not wanted
    frozen: bool


@dataclass
class Block:
    """What the whole records at the start of some bytes hold. Offsets count from those bytes."""

    table: pa.Table
    rows: int  # a table with no columns does not know
    consumed: int
    rejects: list[Reject]
    one_by_one: bool = False  # it took the slow path
    left_out: Counter[str] = field(default_factory=Counter)  # lines that are not data, by what they are
    paused: bool = False  # it stopped before the last whole record, to bound its memory


class Outgrown(Exception):
    """Values do not fit the types that the samples suggested."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes


def merge_families(left: Mapping[str, Shapes], right: Mapping[str, Shapes]) -> dict[str, Shapes]:
    return {**left, **{family: merge_columns(left.get(family, {}), found) for family, found in right.items()}}


def merge_columns(left: Shapes, right: Shapes) -> Shapes:
    return left | {name: merge(left[name], shape) if name in left else shape for name, shape in right.items()}


def merge(left: Shape, right: Shape) -> Shape:
    if isinstance(left, frozenset) and isinstance(right, frozenset):
        return left & right
    if isinstance(left, list) and isinstance(right, list):
        return [merge(left[0], right[0])]
    if isinstance(left, dict) and isinstance(right, dict):
        both = merge_columns(left, right)
        return both if leaves(both) <= MAX_FIELDS else TEXT
    for scalar, nested in ((left, right), (right, left)):
        if isinstance(scalar, frozenset) and "empty" in scalar:
            return nested
    return TEXT


def leaves(shape: Shape) -> int:
    if isinstance(shape, frozenset):
        return 1
    return max(1, sum(map(leaves, shape.values() if isinstance(shape, dict) else shape)))


def undecided(shape: Shape) -> bool:
    return isinstance(shape, frozenset) and first(shape) in UNDECIDED


def with_null_leaves(shape: Shape, dtype: pa.DataType) -> pa.DataType:
    """A type that was made from this evidence, with the null type wherever the evidence holds no value."""
    if isinstance(shape, list) and pa.types.is_list(dtype):
        return pa.list_(with_null_leaves(shape[0], dtype.value_type))
    if isinstance(shape, dict) and pa.types.is_struct(dtype):
        fields = (field for field in dtype if field.name in shape)
        return pa.struct([(field.name, with_null_leaves(shape[field.name], field.type)) for field in fields])
    return pa.null() if undecided(shape) else dtype


def untyped(schema: pa.Schema, evidence: Mapping[str, Shapes]) -> frozenset[FieldPath]:
    """The text columns and fields in which no file of any family had a value."""
    verdicts: dict[FieldPath, bool] = {}
    for column in schema:
        stored = leaf_types(column.type, (column.name,))
        for shape in (found[column.name] for found in evidence.values() if column.name in found):
            for path, leaf in leaf_types(with_null_leaves(shape, column.type), (column.name,)).items():
                verdicts[path] = verdicts.get(path, stored.get(path) == pa.string()) and pa.types.is_null(leaf)
    return frozenset(path for path, empty in verdicts.items() if empty)


def inferred_rule(shape: Shape, options: ReadOptions) -> Rule:
    if isinstance(shape, list):
        item = inferred_rule(shape[0], options)
        return Rule("list", pa.list_(pa.field("element", item.dtype)), children=(("element", item),))
    if isinstance(shape, dict):
        fields = tuple((name, inferred_rule(child, options)) for name, child in shape.items())
        dtype = pa.struct([(name, rule.dtype) for name, rule in fields]) if fields else pa.string()  # Parquet has no {}
        return Rule("struct", dtype, children=fields)
    name = first(shape)
    return Rule(name, spelling(name, options.date_format).dtype)


def fixed_rule(dtype: pa.DataType, shape: Shape, options: ReadOptions, *, declared: bool) -> Rule:
    """The rule for a type that cannot widen. The evidence only says how its values are spelled."""
    if pa.types.is_list(dtype):
        item = fixed_rule(dtype.value_type, shape[0] if isinstance(shape, list) else None, options, declared=declared)
        return Rule("list", dtype, True, (("element", item),))
    if pa.types.is_struct(dtype):
        known = shape if isinstance(shape, dict) else {}
        fields = tuple((f.name, fixed_rule(f.type, known.get(f.name), options, declared=declared)) for f in dtype)
        return Rule("struct", dtype, True, fields)
    evidence = shape if isinstance(shape, frozenset) and not undecided(shape) else frozenset()
    comma = options.decimal == "," or ("float," in evidence and not evidence & {"float", "1,234"})
    if is_text(dtype):
        name = "text"
    elif pa.types.is_boolean(dtype):
        name = "declared bool" if declared else "bool"
    elif pa.types.is_integer(dtype):
        name = "declared int" if declared else "frozen int"
    elif pa.types.is_floating(dtype):
        name = ("declared float" if declared else "float") + "," * comma
    elif pa.types.is_decimal(dtype):
        name = "decimal" + "," * comma
    elif pa.types.is_date(dtype) or pa.types.is_timestamp(dtype):
        name = _time_spelling(dtype, evidence, options)
    else:
        name = "empty"  # text cannot spell such a value
    return Rule(name, dtype, fixed=True)


def _time_spelling(dtype: pa.DataType, evidence: Evidence, options: ReadOptions) -> str:
    """ISO, unless `--date-format` or the values leave no doubt of another spelling that gives this type."""
    dated, zoned = pa.types.is_date(dtype), getattr(dtype, "tz", None) is not None
    iso = "date" if dated else ("utc" if zoned else "time") + (" ns" if dtype.unit == "ns" else "")
    if options.date_format and (iso not in evidence or "--date-format" in evidence):
        given = dates.format_type(options.date_format)
        if given == dtype or (not dated and zoned == (getattr(given, "tz", None) is not None)):
            return "--date-format"
    if iso in evidence or zoned or "either order" in evidence:
        return iso
    spelled = (name if dated else f"{name} time" for name in dates.SPELLINGS)
    return next((name for name in spelled if name in evidence), iso)


def to_json(shape: Shape) -> Any:
    if isinstance(shape, frozenset):
        return sorted(shape)
    return {"list": to_json(shape[0])} if isinstance(shape, list) else {"struct": _each(to_json, shape)}


def from_json(stored: Any) -> Shape:
    if isinstance(stored, list):
        return frozenset(stored) & ANYTHING
    return [from_json(stored["list"])] if "list" in stored else _each(from_json, stored["struct"])


def _each(change: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: change(value) for name, value in fields.items()}


@functools.lru_cache(256)
def typed_markers(markers: tuple[str, ...], dtype: pa.DataType) -> pa.Array:
    """The values of this type that `--null` spells, for columns that are typed already."""
    kinds = pa.types.is_integer, pa.types.is_timestamp, pa.types.is_decimal128
    if dtype not in (pa.float32(), pa.float64(), pa.date32(), pa.string(), pa.binary()) and not any(
        is_kind(dtype) for is_kind in kinds
    ):
        return pa.array([])
    rule = fixed_rule(dtype, None, ReadOptions(), declared=True)
    typed = convert(pa.array(markers, pa.string()), rule, ReadOptions())[0].drop_null()
    return typed.filter(pc.invert(pc.is_nan(typed))) if pa.types.is_floating(dtype) else typed
