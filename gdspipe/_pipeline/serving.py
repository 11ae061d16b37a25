"""Applying a fitted pipeline to a frame in memory, on the CPU, with no cluster."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import to_pandas
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import Frame
from gdspipe._pipeline.operators.map import Call
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.requests import RequestReader
from gdspipe._pipeline.signature import name_of
from gdspipe._pipeline.steps import Chain, Keep


class Server:
    def __init__(self, program: Program) -> None:
        assert program.fit
        kept = (step for step in program.chain.steps if not isinstance(step, Keep))
        steps = [replace(step, function=_in_order(step.function)) if isinstance(step, Call) else step for step in kept]
        self._reader = RequestReader({**program.definition.source, **program.fit.source.options}, program.fit.source)
        self._program = replace(program, chain=Chain.toward(program.schema.names, steps), split=None)
        self._by_absent: dict[frozenset[str], Program] = {}

    def transform(self, frame: Any) -> Any:
        library = type(frame).__module__.partition(".")[0] if hasattr(frame, "iloc") else None
        if not (isinstance(frame, pa.Table | pa.RecordBatch) or (library and hasattr(frame, "columns"))):
            raise UsageError(f"transform takes a pandas, cuDF or Arrow table, not {type(frame).__name__}.")
        absent = self._program.chain.reads - set(frame.columns if library else frame.column_names)
        if absent not in self._by_absent:
            self._by_absent[absent] = self._program.without(set(absent))
        program = self._by_absent[absent]
        fields = [field for field in program.inputs if field.name in program.chain.reads]
        columns = tuple(self._reader.column(frame[field.name], field) for field in fields)
        table = program.apply(CpuCompute(), Frame(pa.schema(fields), columns, len(frame))).frames[""].to_arrow()
        if isinstance(frame, pa.RecordBatch):
            return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
        if not library:
            return table
        result = type(frame).from_arrow(table) if library == "cudf" else _to_pandas(table)
        result.index = frame.index
        return result


def _in_order(function: Any) -> Any:
    """A Map may sort its rows, but each answer must stay beside its request."""

    @functools.wraps(function, assigned=("__name__",), updated=())
    def ordered(frame: Any) -> Any:
        given, result = frame.copy(), function(frame)
        if not hasattr(result, "columns"):
            return result
        if len(result) != len(given):
            raise GdspipeError("An ops.Map changed the number of rows, but transform must keep every row.")
        if not result.index.equals(given.index) and np.array_equal(np.sort(result.index), given.index):
            return result.sort_index()
        for name in given.columns.intersection(result.columns) if len(given) > 1 else ():
            before, after = (each[name].astype(str).fillna("").tolist() for each in (given, result))
            if before == after and len(set(before)) == len(before):
                break
            if before != after and sorted(before) == sorted(after):
                raise GdspipeError(
                    f"Map({name_of(function)}) reordered its rows and dropped their index, so transform cannot tell "
                    "which is which. Keep the index that the function is given."
                )
        return result

    return ordered


def _to_pandas(table: pa.Table) -> Any:
    """NumPy types where there is no null, since that is what models take."""
    result = table.to_pandas(use_threads=False)
    for field, column in zip(table.schema, table.columns, strict=True):
        if column.null_count and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            result[field.name] = to_pandas(table.select([field.name]))[field.name]
    return result
