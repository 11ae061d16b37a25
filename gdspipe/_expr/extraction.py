"""Functions that take a part of a text or a list, or a digest. pyarrow computes them on either engine."""

import hashlib
import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.types import is_bytes, simplest, types
from gdspipe._expr import logic
from gdspipe._expr.casts import cast
from gdspipe._expr.nodes import Node, Refusal, Scope, fixed, host, run_column
from gdspipe._expr.strings import TEXT, checked_pattern, checked_separator, text_of
from gdspipe._frame import Frame

# Escapes and classes are matched only to be passed over. The one group is the start of a capturing group.
_PARTS = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|(\((?!\?)|\(\?P?<\w+>)", re.DOTALL)


def regexp_extract(node: Node, pattern: Node, group: Node | None = None, options: Node | None = None) -> Node:
    if options is None and group is not None and group.dtype == TEXT:
        group, options = None, group
    text, number = checked_pattern(pattern, options, "is")[0], 0 if group is None else fixed(group, int, "The group")
    if not 0 <= number <= 9:
        raise Refusal("The group must be from 0 to 9.")
    return host(_extracted, TEXT, text_of(node), constants=(_with_named_groups(text), number))


def _with_named_groups(pattern: str) -> str:
    """Arrow takes only named groups. The whole match becomes the first."""
    numbers = itertools.count(1)
    named = _PARTS.sub(lambda part: f"(?P<g{next(numbers)}>" if part[1] else part[0], pattern)
    return f"(?P<g0>{named})"


def _extracted(column: pa.ChunkedArray, pattern: str, group: int) -> pa.ChunkedArray:
    found = pc.extract_regex(column, pattern)
    texts = pc.struct_field(found, [group]) if group < found.type.num_fields else pa.nulls(len(column), TEXT)
    return pc.if_else(column.is_valid(), texts.fill_null(""), None)


def split_part(node: Node, separator: Node, place: Node) -> Node:
    text = checked_separator(separator)
    return host(_part, TEXT, text_of(node), constants=(text, fixed(place, int, "The position")))


def _part(column: pa.ChunkedArray, separator: str, place: int) -> pa.ChunkedArray:
    found = _items_at(pc.split_pattern(column, separator), pa.repeat(max(-(2**62), min(place, 2**62)), len(column)))
    return pc.if_else(column.is_valid(), found.fill_null(""), None)


def md5(node: Node) -> Node:
    return host(_digests, TEXT, node if is_bytes(node.dtype) else text_of(node))


def _digests(column: pa.ChunkedArray) -> pa.Array:
    values = column.cast(pa.binary()).to_pylist()
    return pa.array([v if v is None else hashlib.md5(v, usedforsecurity=False).hexdigest() for v in values], TEXT)


def _item_type(node: Node) -> pa.DataType:
    if not (types.is_list(node.dtype) or types.is_fixed_size_list(node.dtype)):
        raise Refusal(f"It needs a list where it has {node.dtype}.")
    return simplest(node.dtype.value_type)


def list_extract(node: Node, place: Node) -> Node:
    """Positions count from 1, or back from -1."""
    if not (types.is_integer(place.dtype) or types.is_null(place.dtype)):
        raise Refusal(f"A position in a list is a whole number, not {place.dtype}.")
    return host(_items_at, _item_type(node), node, cast(place, pa.int64()))


def _items_at(lists: pa.ChunkedArray, places: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    wanted = places.fill_null(0).to_numpy()
    offsets = np.where(wanted > 0, wanted - 1, lengths + wanted)
    items, outside = pc.list_flatten(lists), (offsets < 0) | (offsets >= lengths)
    return items.take(pa.array(np.cumsum(lengths) - lengths + offsets, mask=outside)).cast(simplest(items.type))


def list_contains(node: Node, value: Node) -> Node:
    """The items are compared as `=` compares a column of them, so the same casts and rules for NaN apply."""
    fields = pa.schema([("item", _item_type(node)), ("value", value.dtype)])
    item, given = (Node(run_column, field.type, data=field.name) for field in fields)
    equal = logic.compare("eq", item, value if value.is_constant else given)
    return host(_contains, logic.BOOL, node, value, constants=(fields, equal))


def _contains(lists: pa.ChunkedArray, values: pa.ChunkedArray, fields: pa.Schema, equal: Node) -> pa.ChunkedArray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    owners, found = np.repeat(np.arange(len(lists)), lengths), np.zeros(len(lists), bool)
    if len(owners):
        pairs = pa.table([pc.list_flatten(lists).cast(fields[0].type), values.take(owners)], schema=fields)
        found[owners[Scope.evaluate(CpuCompute(), Frame.from_arrow(pairs), equal).fill_null(False).to_numpy()]] = True
    is_known = pc.or_(values.is_valid(), lengths == 0)  # An empty list holds nothing, whatever is asked for.
    return pc.if_else(pc.and_(lists.is_valid(), is_known), found, None)
