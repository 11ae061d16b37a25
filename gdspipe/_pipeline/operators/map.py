"""`ops.Map`: a user's function from DataFrame to DataFrame."""

import decimal
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import keeping_maps
from gdspipe._compute.types import is_bytes, is_native, is_plain, list_size, simplest, types
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import ROW_KEY, Frame
from gdspipe._messages import listed
from gdspipe._model import JsonObject
from gdspipe._pipeline import lossless
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.signature import name_of
from gdspipe._pipeline.steps import Batch, External
from gdspipe._pipeline.tracing import INDEX, in_order, traced, with_index
from gdspipe._types import decode_schema, encode_schema

NO_FUNCTION = (
    "This pipeline has an ops.Map, and functions are never stored. Give them again in Python: "
    "gdspipe.Pipeline.load(DIR, functions=[...])."
)


def absent_function(frame: Any) -> Any:
    """Stands for the function of a stored Map."""
    raise UsageError(NO_FUNCTION)


@dataclass(frozen=True)
class Call(External):
    function: Callable[[Any], Any]
    optional: frozenset[str] = frozenset()
    """Columns that the result may or may not have, because they were left out when serving."""
    pandas_only: pa.Field | None = None
    """A column that no cuDF DataFrame can have. With one, the function gets pandas frames on the GPU engine too."""
    never_null: frozenset[str] = frozenset()
    is_scoring: bool = False
    """Every row must then stay, in its place. That is checked on pandas frames."""
    essential = True

    def to_store(self) -> tuple[JsonObject, None]:
        fields = (field.with_nullable(field.name not in self.never_null) for field in self.writes)
        return {"schema": encode_schema(pa.schema(fields))}, None

    def apply(self, batch: Batch) -> None:
        compute, given = batch.compute, batch.frame(self.reads)
        needs_keys = ROW_KEY in batch.columns  # It is there only while a later step reads it.
        if (self.pandas_only or self.is_scoring) and compute.engine == "gpu":
            on_host = self._called(CpuCompute(), Frame.from_arrow(compute.to_host(given)), needs_keys)
            result = compute.from_host(on_host.to_arrow())
        else:
            result = self._called(compute, given, needs_keys)
        if needs_keys and result.num_rows:
            result = traced(compute, given, batch.columns[ROW_KEY], result, name_of(self.function))
        batch.added += max(0, result.num_rows - batch.rows)
        batch.reset(result)  # No row can be traced to its file now.

    def _called(self, compute: Compute, given: Frame, keeps_index: bool) -> Frame:
        name, function = name_of(self.function), in_order(self.function) if self.is_scoring else self.function
        function = keeping_maps(function, self.writes)
        writes = (*self.writes, pa.field(INDEX, pa.int64())) if keeps_index else self.writes
        try:
            result = compute.call(with_index(function, name) if keeps_index else function, given)
        except (GdspipeError, MemoryError):
            raise
        except Exception as error:
            raise GdspipeError(f"Map({name}) failed with {type(error).__name__}: {error}") from error
        planned = [field.name for field in writes]
        advice = "It must return the same columns and types for every batch; give them as ops.Map(..., schema=)."
        if differing := sorted((set(planned) ^ set(result.schema.names)) - self.optional):
            raise GdspipeError(f"Map({name}) returned other columns than planned: {listed(differing)}. {advice}")
        try:
            columns = tuple(
                lossless.convert(compute, result.column(f.name), result.schema.field(f.name).type, f, result.num_rows)
                for f in writes
            )
        except GdspipeError as error:
            raise GdspipeError(f"In the result of Map({name}): {error} {advice}") from None
        for field, column in zip(writes, columns, strict=True):
            if field.name in self.never_null and compute.valid(column) is not None:
                raise GdspipeError(f"Map({name}) returned nulls in {field.name!r}, which its schema forbids.")
        return Frame(pa.schema(writes), columns, result.num_rows)


@dataclass(frozen=True)
class Map(Operator):
    """Run `function` on each batch: a `cudf.DataFrame` on the GPU engine, a `pandas.DataFrame` on the CPU.

    It returns a DataFrame, and may be called more than once for the same rows. `schema` is that of its result; without
    it, the function is tried on two made-up pandas rows to find out.
    """

    function: Callable[[Any], Any]
    schema: pa.Schema | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"Map takes a function from DataFrame to DataFrame, not {self.function!r}.")
        if not isinstance(self.schema, pa.Schema | None):
            raise UsageError(f"The schema of a Map is a pyarrow.Schema, not {self.schema!r}.")

    def _bind(self, builder: Builder) -> None:
        if found := builder.statistics.get(builder.key()):
            schema = decode_schema(found["schema"])
        else:
            schema = _try_out(self.function, builder.schema) if self.schema is None else self.schema
        if not schema.names:
            raise UsageError("The function returns no column.")
        given, builder.types = builder.schema, {}
        writes = tuple(pa.field(field.name, _stored_type(field.type)) for field in schema)
        never_null = frozenset(field.name for field in schema if not field.nullable)
        pandas_only = next((field for field in (*given, *writes) if not _cudf_frame_holds(field.type)), None)
        call = Call(tuple(given.names), writes, builder.key(), self.function)
        builder.add(replace(call, pandas_only=pandas_only, never_null=never_null))

    def _as_data(self) -> Any:
        return {}  # A function is never stored.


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
