"""Iceberg's types and values, as its metadata spells them."""

import decimal
import re
import struct
import uuid
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from gdspipe._model import JsonObject, TableField

_TYPES = {"boolean": pa.bool_(), "int": pa.int32(), "long": pa.int64(), "float": pa.float32(), "double": pa.float64()}
_TYPES |= {
    "date": pa.date32(),
    "time": pa.time64("us"),
    "string": pa.string(),
    "binary": pa.binary(),
    "uuid": pa.uuid(),
}
_TYPES |= {"timestamp": pa.timestamp("us"), "timestamptz": pa.timestamp("us", "UTC")}
_TYPES |= {"timestamp_ns": pa.timestamp("ns"), "timestamptz_ns": pa.timestamp("ns", "UTC")}


def field_of(column: JsonObject, mapping: Sequence[JsonObject]) -> TableField:
    """`mapping` has the names in files without ids. Raises a LookupError with the name of a type that Arrow lacks."""
    kind = column["type"]
    mapped = next((each for each in mapping if each.get("field-id") == column["id"]), {})

    def inner(name: str) -> TableField:
        return field_of({"name": name, "id": kind[f"{name}-id"], "type": kind[name]}, mapped.get("fields", ()))

    if isinstance(kind, str):
        children, numbers = [], list(map(int, re.findall(r"\d+", kind)))
        sized = {"decimal(": pa.decimal128, "fixed[": pa.binary}
        make = next((make for start, make in sized.items() if kind.startswith(start)), None)
        dtype = make(*numbers) if make else _TYPES[kind]
    elif kind["type"] == "struct":
        children = [field_of(each, mapped.get("fields", ())) for each in kind["fields"]]
        dtype = pa.struct([(child.name, child.dtype) for child in children])
    elif kind["type"] == "list":
        children = [inner("element")]
        dtype = pa.list_(pa.field("element", children[0].dtype))
    else:
        children = [inner("key"), inner("value")]
        dtype = pa.map_(children[0].dtype, children[1].dtype)
    default = None if (given := column.get("initial-default")) is None else _default(given, dtype)
    return TableField(column["name"], dtype, column["id"], tuple(mapped.get("names", ())), tuple(children), default)


def _default(value: Any, dtype: pa.DataType) -> pa.Scalar:
    if pa.types.is_nested(dtype):
        raise LookupError("a nested type with a default value")
    if dtype == pa.uuid() or pa.types.is_binary(dtype) or pa.types.is_fixed_size_binary(dtype):
        return scalar_of(bytes.fromhex(value.replace("-", "")), dtype)
    if pa.types.is_time(dtype):
        return pa.scalar(f"1970-01-01T{value}").cast(pa.timestamp("us")).cast(dtype)
    return pa.scalar(value).cast(dtype) if isinstance(value, str) else pa.scalar(value, dtype)


def scalar_of(value: Any, dtype: pa.DataType) -> pa.Scalar:
    """From a manifest, where dates and times are whole numbers."""
    return pa.scalar(value.bytes if isinstance(value, uuid.UUID) else value, dtype)


def bound_of(stored: bytes | None, dtype: pa.DataType) -> Any:
    """A column that has been widened has narrower bounds in older files. None is unknown."""
    if stored is None:
        return None
    if pa.types.is_floating(dtype):
        return struct.unpack("<f" if len(stored) == 4 else "<d", stored)[0]
    if pa.types.is_decimal(dtype):
        return decimal.Decimal(f"{int.from_bytes(stored, signed=True)}e-{dtype.scale}")
    if pa.types.is_integer(dtype) or (pa.types.is_temporal(dtype) and len(stored) == dtype.byte_width):
        return pa.scalar(int.from_bytes(stored, "little", signed=True), dtype).as_py()
    return stored.decode() if pa.types.is_string(dtype) else any(stored) if pa.types.is_boolean(dtype) else None
