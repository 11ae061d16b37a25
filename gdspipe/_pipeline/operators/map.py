"""`ops.Map`: a user's function from DataFrame to DataFrame."""

import decimal
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import keeping_maps
from gdspipe._compute.types import is_bytes, is_native, is_plain, simplest, types
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import Frame
from gdspipe._messages import listed
from gdspipe._pipeline import lossless
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.signature import name_of
from gdspipe._pipeline.steps import Batch, External
from gdspipe._types import decode_schema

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
    is_scoring: bool = False
    """Every row must then stay, in its place. That is checked on pandas frames."""
    essential = True

    def apply(self, batch: Batch) -> None:
        compute, given = batch.compute, batch.frame(self.reads)
        if (self.pandas_only or self.is_scoring) and compute.engine == "gpu":
            result = compute.from_host(self._called(CpuCompute(), Frame.from_arrow(compute.to_host(given))).to_arrow())
        else:
            result = self._called(compute, given)
        batch.added += max(0, result.num_rows - batch.rows)
        batch.reset(result)  # No row can be traced to its file now.

    def _called(self, compute: Compute, given: Frame) -> Frame:
        name, function = name_of(self.function), in_order(self.function) if self.is_scoring else self.function
        try:
            result = compute.call(keeping_maps(function, self.writes), given)
        except (GdspipeError, MemoryError):
            raise
        except Exception as error:
            raise GdspipeError(f"Map({name}) failed with {type(error).__name__}: {error}") from error
        planned = [field.name for field in self.writes]
        advice = "It must return the same columns and types for every batch; give them as ops.Map(..., schema=)."
        if differing := sorted((set(planned) ^ set(result.schema.names)) - self.optional):
            raise GdspipeError(f"Map({name}) returned other columns than planned: {listed(differing)}. {advice}")
        try:
            columns = tuple(
                lossless.convert(compute, result.column(f.name), result.schema.field(f.name).type, f, result.num_rows)
                for f in self.writes
            )
        except GdspipeError as error:
            raise GdspipeError(f"In the result of Map({name}): {error} {advice}") from None
        return Frame(pa.schema(self.writes), columns, result.num_rows)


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
        writes = tuple(pa.field(field.name, simplest(field.type)) for field in schema)
        pandas_only = next((field for field in (*given, *writes) if not _cudf_frame_holds(field.type)), None)
        builder.add(Call(tuple(given.names), writes, builder.key(), self.function, pandas_only=pandas_only))

    def _as_data(self) -> Any:
        return {}  # A function is never stored.


def _cudf_frame_holds(dtype: pa.DataType) -> bool:
    return is_native(dtype.value_type if types.is_fixed_size_list(dtype) else dtype)


def _try_out(function: Callable[[Any], Any], schema: pa.Schema) -> pa.Schema:
    advice = "Give the schema of its result as ops.Map(..., schema=), and it will not be tried."
    sample = pa.table([pa.repeat(_example(field.type), 2) for field in schema], schema=schema)
    try:
        result = CpuCompute().call(keeping_maps(function, schema), Frame.from_arrow(sample)).schema
    except Exception as error:
        problem = f"{name_of(function)} was tried on two made-up pandas rows, and failed with {type(error).__name__}"
        raise UsageError(f"{problem}: {error}. {advice}") from error
    # pandas blurs types such as the precision of a decimal, so a column that can be what it was stays so.
    known = {field.name: field.type for field in schema}
    fields = [pa.field(f.name, known[f.name]) if _blurred(f.type, known.get(f.name)) else f for f in result]
    if untyped := [field.name for field in fields if types.is_null(field.type) and field.name not in known]:
        raise UsageError(f"Two made-up rows do not show the type of {listed(untyped)} in the result. {advice}")
    return pa.schema(fields)


def _blurred(found: pa.DataType, before: pa.DataType | None) -> bool:
    return before is not None and not is_plain(found) and not is_bytes(found) and lossless.possible(found, before)


def _example(dtype: pa.DataType) -> pa.Scalar:
    if types.is_list(dtype):
        return pa.scalar([_example(dtype.value_type).as_py()], dtype)
    if types.is_struct(dtype):
        return pa.scalar({field.name: _example(field.type).as_py() for field in dtype}, dtype)
    if types.is_decimal(dtype):
        return pa.scalar(decimal.Decimal(1 if dtype.precision > dtype.scale else 0), dtype)
    if is_plain(dtype):
        return pa.scalar(True if types.is_boolean(dtype) else 1, dtype)
    return pa.scalar("1" if is_bytes(simplest(dtype)) else None, dtype)


def in_order(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A Map may sort its rows, but each answer must stay beside its request."""

    @functools.wraps(function, assigned=("__name__",), updated=())
    def ordered(frame: Any) -> Any:
        given, result = frame.copy(), function(frame)
        if not hasattr(result, "columns"):
            return result
        if len(result) != len(given):
            raise GdspipeError("An ops.Map changed the number of rows, but scoring must keep every row.")
        if not result.index.equals(given.index) and np.array_equal(np.sort(result.index), given.index):
            return result.sort_index()
        for name in given.columns.intersection(result.columns) if len(given) > 1 else ():
            before, after = (each[name].astype(str).fillna("").tolist() for each in (given, result))
            if before == after and len(set(before)) == len(before):
                break
            if before != after and sorted(before) == sorted(after):
                raise GdspipeError(
                    f"Map({name_of(function)}) reordered its rows and dropped their index, so scoring cannot tell "
                    "which is which. Keep the index that the function is given."
                )
        return result

    return ordered
