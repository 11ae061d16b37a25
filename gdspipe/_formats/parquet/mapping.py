"""Match a data file's columns with its table's, which may have been renamed, added or dropped since it was written."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gdspipe._errors import DataError
from gdspipe._formats.columnar import renamed, with_host_columns
from gdspipe._formats.parquet.conversions import JULIAN
from gdspipe._formats.parquet.nested import FIELDS, stored_children
from gdspipe._model import Layout, Table, TableField
from gdspipe._types import encode_scalar, standard


def id_of(stored: pa.Field) -> int | None:
    number = int((stored.metadata or {}).get(b"PARQUET:field_id", -1))
    return None if number < 0 else number


def places_of(stored: Sequence[pa.Field], fields: Sequence[TableField], *, by_id: bool) -> list[int | None]:
    """Where a file has each field. Spark takes names that differ only in case for the same."""
    if by_id and (ids := {id: place for place, each in enumerate(stored) if (id := id_of(each)) is not None}):
        return [ids.get(field.id) if field.id is not None else None for field in fields]
    if stored and not any(field.stored_names for field in fields):
        raise DataError("its columns have no ids, and its table has no name mapping (schema.name-mapping.default)")
    names = {each.name.lower(): n for n, each in enumerate(stored)} | {each.name: n for n, each in enumerate(stored)}
    spellings = ([*field.stored_names, *map(str.lower, field.stored_names)] for field in fields)
    return [next((names[name] for name in own if name in names), None) for own in spellings]


def as_table_file(layout: Layout, table: Table) -> Layout:
    """Its columns keep their places. One that the table no longer has gets a name that no job asks for."""
    assert layout.schema is not None
    stored, fields = list(layout.schema), [field for field in table.fields if field.name not in table.not_stored]
    found = {
        place: field
        for place, field in zip(places_of(stored, fields, by_id=table.by_id), fields, strict=True)
        if place is not None
    }
    layout = renamed(layout, [found[place].name if place in found else f"\0{place}" for place in range(len(stored))])
    schema, kinds, on_host = layout.schema, dict(layout.conversions), []
    assert schema is not None
    for place, field in found.items():
        own = stored[place].type
        if field.children and not pa.types.is_null(own):
            plan, is_alike = _plan(own, field, by_id=table.by_id)
            if not (is_alike and standard(own) == field.dtype):
                kinds[field.name] = FIELDS + json.dumps([plan, kinds.get(field.name) == JULIAN])
                schema = schema.set(place, pa.field(field.name, field.dtype))
                on_host += [] if is_alike else [(field.name, "has other fields now than when this file was written")]
        elif own != field.dtype and _is_alike(own, field.dtype):
            schema = schema.set(place, pa.field(field.name, field.dtype))
    return with_host_columns(replace(layout, schema=schema, conversions=tuple(kinds.items())), on_host)


def _is_alike(stored: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether only the label differs. Spark's INT96 times have no zone, and mean UTC."""
    are_times = pa.types.is_timestamp(stored) and pa.types.is_timestamp(wanted)
    return stored.unit == wanted.unit if are_times else standard(stored) == wanted


def _plan(stored: pa.DataType, field: TableField, *, by_id: bool) -> tuple[Any, bool]:
    """The plan, and whether it changes nothing but names."""
    kinds = [(pa.types.is_struct(each), pa.types.is_map(each), bool(each.num_fields)) for each in (stored, field.dtype)]
    if kinds[0] != kinds[1]:
        raise DataError(f"it has {stored} for {field.name!r}, where its table has {field.dtype}")
    if not field.children:
        return None, _is_alike(stored, field.dtype)
    children, in_order = stored_children(stored), list(range(len(field.children)))
    places = places_of(children, field.children, by_id=by_id) if pa.types.is_struct(stored) else in_order
    plan: list[Any] = []
    is_alike = places == in_order and len(children) == len(places)
    for place, child in zip(places, field.children, strict=True):
        if place is None:
            plan.append(None if child.default is None else encode_scalar(child.default))
        else:
            inner, is_same = _plan(children[place].type, child, by_id=by_id)
            plan.append([place, inner])
            is_alike &= is_same
    return plan, is_alike
