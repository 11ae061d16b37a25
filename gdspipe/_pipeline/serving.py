"""Applying a fitted pipeline to a frame in memory, on the CPU, with no cluster."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pyarrow as pa

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import to_pandas
from gdspipe._compute.types import is_float, is_instant, simplest
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr.nodes import Fault
from gdspipe._expr.parsing import parse_column
from gdspipe._frame import Frame
from gdspipe._pipeline import lossless
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.runner import Position
from gdspipe._pipeline.steps import Keep, Plan


class Server:
    def __init__(self, program: Program) -> None:
        steps = [step for step in program.plan.steps if not isinstance(step, Keep)]
        self._program = replace(program, plan=Plan.toward(program.schema.names, steps), split=None)
        self._by_absent: dict[frozenset[str], Program] = {}

    def transform(self, frame: Any) -> Any:
        library = type(frame).__module__.partition(".")[0] if hasattr(frame, "iloc") else None
        if not (isinstance(frame, pa.Table | pa.RecordBatch) or (library and hasattr(frame, "columns"))):
            raise UsageError(
                f"transform takes a pandas or cuDF DataFrame or an Arrow table, not {type(frame).__name__}."
            )
        absent = self._program.plan.reads - set(frame.columns if library else frame.column_names)
        if absent not in self._by_absent:
            self._by_absent[absent] = self._program.without(set(absent))
        program = self._by_absent[absent]
        fields = [field for field in program.inputs if field.name in program.plan.reads]
        given = Frame(pa.schema(fields), tuple(_column(frame[field.name], field) for field in fields), len(frame))
        table = program.apply(CpuCompute(), given, Position(0, 0)).frames[""].to_arrow()
        if len(table) != len(frame):
            raise GdspipeError("An ops.Map changed the number of rows, but transform must keep every row.")
        if isinstance(frame, pa.RecordBatch):
            return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
        if not library:
            return table
        result = type(frame).from_arrow(table) if library == "cudf" else _to_pandas(table)
        result.index = frame.index
        return result


def _column(given: Any, field: pa.Field) -> pa.ChunkedArray:
    """A column in its stored type. A request has no float32 or timestamp: doubles and ISO text stand in."""
    try:
        if not isinstance(given, pa.Array | pa.ChunkedArray):
            given = given.to_arrow() if hasattr(given, "to_arrow") else pa.array(given, from_pandas=True)
        column = given if isinstance(given, pa.ChunkedArray) else pa.chunked_array([given])
        if column.type == field.type:
            return column
        if simplest(column.type) == pa.string() and is_instant(field.type):
            return parse_column(column.cast(pa.string()), field.type, False)
        if is_float(column.type) and is_float(field.type):
            return column.cast(field.type)
    except (pa.ArrowException, OverflowError, Fault) as error:
        raise GdspipeError(f"The column {field.name!r} must be {field.type}: {error}") from None
    return lossless.convert_arrow(column, field)


def _to_pandas(table: pa.Table) -> Any:
    """NumPy types where there is no null, since that is what models take."""
    result = table.to_pandas(use_threads=False)
    for field, column in zip(table.schema, table.columns, strict=True):
        if column.null_count and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            result[field.name] = to_pandas(table.select([field.name]))[field.name]
    return result
