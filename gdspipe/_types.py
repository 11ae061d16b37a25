"""Arrow types: their names in options, their standard forms, and lossless ways from one to another."""

import base64
import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._errors import DataError, UsageError

FieldPath = tuple[str, ...]
_PLAIN = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)] + ["bool", "string", "binary"]
_NAMED = {name: pa.type_for_alias(name) for name in (*_PLAIN, "float32", "float64")}
_NAMED |= {"date": pa.date32(), "timestamp": pa.timestamp("us")}
_ALIASES = {"str": "string", "text": "string", "int": "int64", "float": "float64", "double": "float64"}
_ALIASES |= {"boolean": "bool", "date32": "date", "date32[day]": "date", "datetime": "timestamp"}
SIMPLE_TYPES = {dtype.id: dtype for name, dtype in _NAMED.items() if name != "timestamp"}
"""By id, the types that have no parameters and that need no conversion. Wide tables are mostly of these."""


def parse_type(name: str) -> pa.DataType:
    text = name.strip().lower()
    if dtype := _NAMED.get(_ALIASES.get(text, text)):
        return dtype
    if match := re.fullmatch(r"timestamp\[(ms|us|ns)(, ?(?:tz=)?utc)?\]", text):
        return pa.timestamp(match[1], match[2] and "UTC")
    if (match := re.fullmatch(r"decimal(?:128)?\((\d+), ?(\d+)\)", text)) and int(match[2]) <= int(match[1]):
        with contextlib.suppress(ValueError):
            return pa.decimal128(int(match[1]), int(match[2]))
    raise UsageError(
        f"{name!r} is not a type. Choose from {', '.join(_NAMED)}, timestamp[ms|us|ns], timestamp[us, UTC] and "
        "decimal(18, 2)."
    )


def type_name(dtype: pa.DataType) -> str | None:
    """What `parse_type` calls a type that takes no parameters."""
    return next((name for name, named in _NAMED.items() if named == dtype), None)


def standard(dtype: pa.DataType) -> pa.DataType:
    """One type for each kind of value, whatever its encoding in memory, that Parquet gives back unchanged."""
    types = pa.types
    if dtype.id in SIMPLE_TYPES:
        return dtype
    if types.is_dictionary(dtype):
        return standard(dtype.value_type)
    if types.is_large_string(dtype) or types.is_string_view(dtype):
        return pa.string()
    if types.is_large_binary(dtype) or types.is_binary_view(dtype):
        return pa.binary()
    if types.is_map(dtype):
        return pa.map_(standard(dtype.key_type), standard(dtype.item_type))
    if types.is_fixed_size_list(dtype):
        return pa.list_(pa.field("element", standard(dtype.value_type)), dtype.list_size)
    if types.is_list(dtype) or types.is_large_list(dtype):
        return pa.list_(pa.field("element", standard(dtype.value_type)))
    if types.is_struct(dtype):
        return pa.struct([(field.name, standard(field.type)) for field in dtype])
    if types.is_decimal(dtype) and dtype.precision <= 38:
        return pa.decimal128(dtype.precision, dtype.scale)
    if types.is_timestamp(dtype) and dtype.unit == "s":
        return pa.timestamp("ms", dtype.tz)
    if types.is_union(dtype):
        raise DataError("a union, which Parquet cannot hold")
    return pa.date32() if types.is_date(dtype) else pa.time32("ms") if types.is_time32(dtype) else dtype


def common(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """The type that holds values of both, if there is one."""
    types = pa.types
    if left == right or types.is_null(right):
        return left
    if types.is_null(left):
        return right
    if types.is_struct(left) and types.is_struct(right):
        fields = {field.name: field.type for field in left}
        for field in right:
            fields[field.name] = common(fields.get(field.name, field.type), field.type)
        return None if any(dtype is None for dtype in fields.values()) else pa.struct(fields)
    if _is_list(left) and _is_list(right):
        item = common(left.value_type, right.value_type)
        return None if item is None else pa.list_(pa.field("element", item))
    if types.is_map(left) and types.is_map(right):
        key, item = common(left.key_type, right.key_type), common(left.item_type, right.item_type)
        return None if key is None or item is None else pa.map_(key, item)
    for one, other in ((left, right), (right, left)):
        if types.is_date(one) and types.is_timestamp(other) and not other.tz:
            return other
        if types.is_decimal(one) and types.is_floating(other):
            return None
        if types.is_decimal(one) and (types.is_decimal(other) or types.is_integer(other)):
            return _common_decimal(one, other)
        if types.is_integer(one) and types.is_floating(other):
            return pa.float64()
        if one == pa.uint64() and types.is_signed_integer(other):
            return pa.decimal128(20, 0)
    if types.is_timestamp(left) and types.is_timestamp(right) and left.tz and right.tz and left.tz != right.tz:
        left, right = pa.timestamp(left.unit, "UTC"), pa.timestamp(right.unit, "UTC")
    try:
        return pa.unify_schemas([pa.schema({"": left}), pa.schema({"": right})], promote_options="permissive")[0].type
    except pa.ArrowException:
        return None


def _common_decimal(decimal: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Every place of both, in at most the 38 digits that expressions take. A value that then overflows is an error."""
    if pa.types.is_integer(other):
        other = pa.decimal128(len(str(2**other.bit_width)), 0)
    scale = max(decimal.scale, other.scale)
    digits = scale + max(one.precision - one.scale for one in (decimal, other))
    if max(decimal.precision, other.precision) > 38:
        return pa.decimal256(min(digits, 76), scale)
    return pa.decimal128(min(digits, 38), scale)


def _is_list(dtype: pa.DataType) -> bool:
    return pa.types.is_list(dtype) or pa.types.is_fixed_size_list(dtype)


def leaf_types(dtype: pa.DataType, path: FieldPath = ()) -> dict[FieldPath, pa.DataType]:
    """The types inside structs and lists, each by the names that lead to it. The item of a list has no name."""
    if dtype.id in SIMPLE_TYPES:
        return {path: dtype}
    if pa.types.is_struct(dtype):
        return {inner: leaf for field in dtype for inner, leaf in leaf_types(field.type, (*path, field.name)).items()}
    return leaf_types(dtype.value_type, (*path, "")) if _is_list(dtype) else {path: dtype}


def may_cast(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether values of one type can be in a column of the other, so long as each passes `exact_cast`."""
    if pa.types.is_struct(source) and pa.types.is_struct(target):
        known = {field.name: field.type for field in target}
        return all(field.name in known and may_cast(field.type, known[field.name]) for field in source)
    if _is_list(source) and _is_list(target):
        return may_cast(source.value_type, target.value_type)
    return common(source, target) is not None or (target == pa.string() and not pa.types.is_nested(source))


def cast_column(column: pa.ChunkedArray, target: pa.DataType, name: str, *, declared: bool = False) -> pa.ChunkedArray:
    """A file's column in the job's type, without loss. Only a float type that the user declared may round."""
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), target)])
    if column.type == pa.uuid() and target == pa.string():
        return pa.chunked_array(map(_uuids_as_text, column.chunks), target)
    try:
        rounds = declared and pa.types.is_floating(target)
        return column.cast(target, safe=False) if rounds else exact_cast(column, target)
    except pa.ArrowException as error:
        raise DataError(
            f"column {name!r} is {column.type} here and cannot become {target} without loss: {error} "
            "(--type gives the column another type)"
        ) from None


def _uuids_as_text(uuids: pa.ExtensionArray) -> pa.Array:
    stored = uuids.storage.buffers()[1][16 * uuids.offset : 16 * (uuids.offset + len(uuids))]
    digits = np.frombuffer(stored.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    texts = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)).view("S36").ravel()
    return pa.array(texts, pa.binary(), mask=uuids.is_null().to_numpy(zero_copy_only=False)).cast(pa.string())


def exact_cast(column: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray:
    """Raises Arrow's errors, also for losses that its safe cast allows: last digits, a time of day, 2 as true."""
    if pa.types.is_integer(column.type) and pa.types.is_decimal(target):  # Arrow goes by the types, not the values
        column = column.cast(pa.decimal128(20, 0))
    result = column.cast(target)
    _require_same_values(column, result)
    return result


def _require_same_values(before: pa.ChunkedArray, after: pa.ChunkedArray) -> None:
    types, dtype = pa.types, before.type
    if dtype == after.type or before.null_count == len(before):
        return
    if types.is_dictionary(dtype) or types.is_float16(dtype):
        _require_same_values(before.cast(getattr(dtype, "value_type", pa.float32())), after)
    elif types.is_struct(dtype):
        for field in dtype:
            _require_same_values(pc.struct_field(before, [field.name]), pc.struct_field(after, [field.name]))
    elif _is_list(dtype) or types.is_large_list(dtype):
        _require_same_values(pc.list_flatten(before), pc.list_flatten(after))
    elif all(types.is_primitive(one) or types.is_decimal(one) for one in (dtype, after.type)):
        same = pc.equal(after.cast(dtype), before)
        if types.is_floating(dtype):
            same = pc.or_(same, pc.is_nan(before))
        if (row := pc.index(same, False).as_py()) >= 0:
            raise pa.ArrowInvalid(f"{before[row]} would become {after[row]}")


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def encode_scalar(value: pa.Scalar) -> str:
    batch = pa.record_batch([pa.repeat(value, 1)], ["value"])
    return f"{encode_schema(batch.schema)} {base64.b64encode(batch.serialize()).decode()}"


def decode_scalar(text: str) -> pa.Scalar:
    schema, batch = text.split()
    return pa.ipc.read_record_batch(pa.py_buffer(base64.b64decode(batch)), decode_schema(schema))[0][0]
