"""What the engines need to know about Arrow types."""

import numpy as np
import pyarrow as pa

types = pa.types
# A table may have thousands of columns, and nearly all have one of these types.
_USUAL = {dtype.id for dtype in (pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.string())}


def is_native(dtype: pa.DataType) -> bool:
    """Whether cuDF has this type, so that the primitives can compute with it."""
    if dtype.id in _USUAL:
        return True
    if types.is_list(dtype):
        return is_native(dtype.value_type)
    if types.is_struct(dtype):
        return dtype.num_fields > 0 and all(is_native(field.type) for field in dtype)
    return is_plain(dtype) or is_bytes(dtype) or types.is_decimal128(dtype)


def gpu_holds(dtype: pa.DataType) -> bool:
    """Whether a column of this type can live on the GPU and come back unchanged."""
    return dtype.id in _USUAL or is_native(carrier(dtype))


def holds_map(dtype: pa.DataType) -> bool:
    """Whether this type is a map, or has one at any depth."""
    return dtype.num_fields > 0 and "map<" in str(dtype)


def carrier(dtype: pa.DataType) -> pa.DataType:
    """The type in which a column travels on the GPU. Rows of any type can be filtered, shuffled and joined so."""
    if isinstance(dtype, pa.BaseExtensionType):
        return carrier(dtype.storage_type)
    if types.is_map(dtype):
        return pa.list_(pa.struct([("key", carrier(dtype.key_type)), ("value", carrier(dtype.item_type))]))
    if types.is_list(dtype) or types.is_fixed_size_list(dtype):
        return pa.list_(carrier(dtype.value_type))
    if types.is_struct(dtype):
        return pa.struct([(field.name, carrier(field.type)) for field in dtype])
    if types.is_fixed_size_binary(dtype) or types.is_decimal256(dtype):
        return pa.binary()
    if types.is_time(dtype):
        return pa.int32() if types.is_time32(dtype) else pa.int64()
    return pa.uint16() if types.is_float16(dtype) else pa.int8() if types.is_null(dtype) else dtype


def is_float(dtype: pa.DataType) -> bool:
    return types.is_float32(dtype) or types.is_float64(dtype)


def is_number(dtype: pa.DataType) -> bool:
    return types.is_integer(dtype) or is_float(dtype)


def is_instant(dtype: pa.DataType) -> bool:
    return types.is_date32(dtype) or types.is_timestamp(dtype)


def is_plain(dtype: pa.DataType) -> bool:
    """Whether a value is one machine number, so that `Compute.values` can show the column as an array."""
    return is_number(dtype) or is_instant(dtype) or types.is_boolean(dtype) or types.is_duration(dtype)


def is_bytes(dtype: pa.DataType) -> bool:
    return types.is_string(dtype) or types.is_binary(dtype)


def list_size(dtype: pa.DataType) -> int:
    """That of a fixed-size list. For any other type it is -1, which `pyarrow.list_` takes as a variable size."""
    return dtype.list_size if types.is_fixed_size_list(dtype) else -1


def storage(dtype: pa.DataType) -> np.dtype:
    """The NumPy type that stores a plain type: times are counts of their unit."""
    if types.is_boolean(dtype):
        return np.dtype(bool)
    kind = "f" if is_float(dtype) else "u" if types.is_unsigned_integer(dtype) else "i"
    return np.dtype(f"{kind}{dtype.byte_width}")


def always_fits(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether both are numbers, and the target a wider type that holds every value of the source."""
    numbers = is_number(source) and is_number(target)
    return numbers and source.byte_width < target.byte_width and bool(np.can_cast(storage(source), storage(target)))


def simplest(dtype: pa.DataType) -> pa.DataType:
    """The type with the same values in the layout that the primitives take: no dictionaries, views or long offsets."""
    if types.is_dictionary(dtype):
        return simplest(dtype.value_type)
    if types.is_large_string(dtype) or types.is_string_view(dtype):
        return pa.string()
    if types.is_large_binary(dtype) or types.is_binary_view(dtype) or types.is_fixed_size_binary(dtype):
        return pa.binary()
    if types.is_float16(dtype):
        return pa.float32()
    if types.is_decimal(dtype) and dtype.precision <= 38:
        return pa.decimal128(dtype.precision, dtype.scale)
    if types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype):
        return pa.list_(simplest(dtype.value_type))
    return dtype
