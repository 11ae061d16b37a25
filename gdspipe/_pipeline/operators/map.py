"""`ops.Map`: a user's function from DataFrame to DataFrame."""

import decimal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import keeping_maps
from gdspipe._compute.types import is_bytes, is_native, is_plain, list_size, simplest, types
from gdspipe._errors import UsageError
from gdspipe._frame import Frame
from gdspipe._messages import listed
from gdspipe._pipeline import checks, lossless
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.calling import Call
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.signature import name_of
from gdspipe._types import decode_schema

NO_FUNCTION = (
    "This pipeline has an ops.Map, and functions are never stored. Give them again in Python: "
    "gdspipe.Pipeline.load(DIR, functions=[...])."
)


def absent_function(frame: Any) -> Any:
    """Stands for the function of a stored Map."""
    raise UsageError(NO_FUNCTION)


@dataclass(frozen=True)
class Map(Operator):
    """Run `function` on each batch: a `cudf.DataFrame` on the GPU engine, a `pandas.DataFrame` on the CPU.

    It returns a DataFrame, and may be called more than once for the same rows. `schema` is that of its result; without
    it, the function is tried on two made-up pandas rows to find out. With `by`, a batch has all the rows of each of
    its keys within one subset, in source order.
    """

    function: Callable[[Any], Any]
    schema: pa.Schema | None = None
    by: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"Map takes a function from DataFrame to DataFrame, not {self.function!r}.")
        if not isinstance(self.schema, pa.Schema | None):
            raise UsageError(f"The schema of a Map is a pyarrow.Schema, not {self.schema!r}.")
        self._settle(by=None if self.by is None else checks.names(self.by, "by"))

    def _bind(self, builder: Builder) -> None:
        if found := builder.statistics.get(builder.key()):
            schema = decode_schema(found["schema"])
        else:
            schema = _try_out(self.function, builder.schema) if self.schema is None else self.schema
        if not schema.names:
            raise UsageError("The function returns no column.")
        by = tuple(builder.expand(self.by)) if self.by else None
        given, builder.types = builder.schema, {}
        writes = tuple(pa.field(field.name, _stored_type(field.type)) for field in schema)
        never_null = frozenset(field.name for field in schema if not field.nullable)
        pandas_only = next((field for field in (*given, *writes) if not _cudf_frame_holds(field.type)), None)
        call = Call(tuple(given.names), writes, builder.key(), self.function)
        builder.add(replace(call, pandas_only=pandas_only, never_null=never_null, by=by))

    def _as_data(self) -> Any:
        return {"by": self.by} if self.by else {}  # A function is never stored.


def _stored_type(dtype: pa.DataType) -> pa.DataType:
    return pa.list_(simplest(dtype.value_type), dtype.list_size) if list_size(dtype) >= 0 else simplest(dtype)


def _cudf_frame_holds(dtype: pa.DataType) -> bool:
    return is_native(dtype.value_type if types.is_fixed_size_list(dtype) else dtype)


def _try_out(function: Callable[[Any], Any], schema: pa.Schema) -> pa.Schema:
    advice = "Give the schema of its result as ops.Map(..., schema=), and it will not be tried."
    sample = pa.table([pa.repeat(_example(field.type), 2) for field in schema], schema=schema)
    try:
        result = CpuCompute().call(keeping_maps(function, schema), Frame.from_arrow(sample)).to_arrow()
    except Exception as error:
        problem = f"{name_of(function)} was tried on two made-up pandas rows, and failed with {type(error).__name__}"
        raise UsageError(f"{problem}: {error}. {advice}") from error
    # pandas blurs types such as the precision of a decimal, so a column that can be what it was stays so.
    known = {field.name: field.type for field in schema}
    kept = [name for name in result.column_names if name in known and _blurred(result[name], known[name])]
    fields = [pa.field(field.name, known[field.name]) if field.name in kept else field for field in result.schema]
    if untyped := [field.name for field in fields if types.is_null(field.type) and field.name not in known]:
        raise UsageError(f"Two made-up rows do not show the type of {listed(untyped)} in the result. {advice}")
    return pa.schema(fields)


def _blurred(found: pa.ChunkedArray, before: pa.DataType) -> bool:
    if is_plain(found.type) or is_bytes(found.type) or not lossless.possible(found.type, before):
        return False
    if list_size(before) < 0 or types.is_null(found.type):
        return True
    same_items = found.type.value_type == simplest(before.value_type)
    return same_items and all(len(items) == before.list_size for items in found.drop_null())


def _example(dtype: pa.DataType) -> pa.Scalar:
    if types.is_list(dtype) or types.is_fixed_size_list(dtype):
        return pa.scalar([_example(dtype.value_type).as_py()] * abs(list_size(dtype)), dtype)
    if types.is_struct(dtype):
        return pa.scalar({field.name: _example(field.type).as_py() for field in dtype}, dtype)
    if types.is_decimal(dtype):
        return pa.scalar(decimal.Decimal(1 if dtype.precision > dtype.scale else 0), dtype)
    if is_plain(dtype):
        return pa.scalar(True if types.is_boolean(dtype) else 1, dtype)
    return pa.scalar("1" if is_bytes(simplest(dtype)) else None, dtype)
