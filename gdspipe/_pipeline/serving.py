"""Applying a fitted pipeline to a frame in memory, on the CPU, with no cluster."""

import functools
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import to_pandas
from gdspipe._compute.few_rows import MOST_ROWS, places_by_kind
from gdspipe._compute.types import is_number
from gdspipe._errors import UsageError
from gdspipe._frame import SUBSET, Frame
from gdspipe._pipeline.operators.group import Gather
from gdspipe._pipeline.operators.pack import Repack
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.requests import RequestReader
from gdspipe._pipeline.scoring import HISTORY, require_for_history


class Server:
    def __init__(self, program: Program) -> None:
        assert program.fit
        self._reader = RequestReader({**program.definition.source, **program.fit.source.options}, program.fit.source)
        self._program = Program.fitted(replace(program.definition, scoring=True), program.fit)
        self._by_absent: dict[frozenset[str], tuple[Program, pa.Schema]] = {}
        self._needs_history = self._program.needs_history
        self._merges = any(isinstance(step, Gather | Repack) for step in self._program.chain.steps)

    def transform(self, rows: Any, history: Any = None) -> Any:
        if (history is None) == self._needs_history:
            raise UsageError(
                "This pipeline has a window, so transform needs the past rows as history=. Give [] if there are none."
                if history is None
                else "history= gives past rows to a window, and this pipeline has none."
            )
        if isinstance(rows, Mapping):
            return next(iter(self.transform([rows], history)), None)
        if isinstance(rows, list) and not rows:
            return []
        result = self._transformed(_Given.of(rows), None if history is None else _Given.of(history))
        if isinstance(rows, list):
            names, columns = result.schema.names, [column.to_pylist() for column in result.columns]
            return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
        if isinstance(rows, pa.RecordBatch):
            return pa.record_batch([column.combine_chunks() for column in result.columns], schema=result.schema)
        if isinstance(rows, pa.Table):
            return result.to_arrow()
        keeps_rows = not self._merges and result.num_rows == len(rows)
        is_quick = keeps_rows and _is_few(rows) and _can_build_blocks()
        if is_quick and all(is_number(column.type) and not column.null_count for column in result.columns):
            return _of_numbers(result, rows.index)
        frame = type(rows).from_arrow(result.to_arrow()) if _library(rows) == "cudf" else _to_pandas(result.to_arrow())
        if keeps_rows:
            frame.index = rows.index
        return frame

    def _transformed(self, given: "_Given", history: "_Given | None") -> Frame:
        compute, absent = CpuCompute(), self._program.chain.reads.difference(given.names)
        if absent not in self._by_absent:
            program = self._program.without(set(absent))
            self._by_absent[absent] = program, pa.schema(f for f in program.inputs if f.name in program.chain.reads)
        program, schema = self._by_absent[absent]
        frame = self._read(given, schema)
        if history:
            if history.rows:
                require_for_history(program.chain.steps, set(program.chain.reads.difference(history.names)))
            subsets = compute.repeat(np.array([HISTORY, 0]), np.array([history.rows, given.rows]))
            frame = compute.concat([self._read(history, schema), frame]).with_column(SUBSET, pa.int32(), subsets)
        return program.transform(compute, frame)

    def _read(self, given: "_Given", schema: pa.Schema) -> Frame:
        def values(name: str) -> Any:
            return given.column(name) if name in given.names else pa.nulls(given.rows)

        return Frame(schema, tuple(self._reader.column(values(field.name), field) for field in schema), given.rows)


@dataclass(frozen=True)
class _Given:
    """Rows in any of the forms that `transform` takes."""

    names: Set[str]
    column: Callable[[str], Any]
    rows: int

    @classmethod
    def of(cls, rows: Any) -> "_Given":
        """Among dicts, a key that only some have is null in the others. One that none has is a missing column."""
        if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
            return cls(set().union(*rows), lambda name: [row.get(name) for row in rows], len(rows))
        if isinstance(rows, pa.Table | pa.RecordBatch):
            return cls(set(rows.column_names), rows.__getitem__, len(rows))
        if not (hasattr(rows, "iloc") and hasattr(rows, "columns")):
            kinds = "a pandas, cuDF or Arrow table, a dict, or a list of dicts"
            raise UsageError(f"transform takes {kinds}, not {type(rows).__name__}.")
        names = rows.columns.tolist()
        is_quick = _is_few(rows) and len({*names}) == len(names)
        columns = dict(zip(names, _quick_columns(rows), strict=True)) if is_quick else rows
        return cls(set(names), columns.__getitem__, len(rows))


def _library(frame: Any) -> str:
    return type(frame).__module__.partition(".")[0]


def _is_few(frame: Any) -> bool:
    return _library(frame) == "pandas" and 0 < len(frame) <= MOST_ROWS


def _quick_columns(frame: Any) -> Iterator[Any]:
    """pandas takes longer to hand out one column as a Series than we take to transform it."""
    for array in frame._iter_column_arrays():
        if isinstance(array, np.ndarray) and array.dtype in (np.int64, np.float64):
            yield [value if value == value else None for value in array.tolist()]
        elif getattr(array.dtype, "storage", None) == "pyarrow" and array.dtype.type is str:
            yield array.__arrow_array__().to_pylist()
        else:
            yield array


@functools.cache
def _can_build_blocks() -> bool:
    """pandas 3 can."""
    return importlib.util.find_spec("pandas.api.internals") is not None


def _of_numbers(result: Frame, index: Any) -> Any:
    """The same as `_to_pandas`, for columns of numbers without nulls, in a tenth of the time."""
    from pandas.api.internals import create_dataframe_from_blocks

    blocks = []
    for places in places_by_kind(column.type.id for column in result.columns).values():
        values = pa.concat_arrays([chunk for place in places for chunk in result.columns[place].chunks])
        blocks.append((values.to_numpy().reshape(len(places), -1).copy(), np.array(places)))
    return create_dataframe_from_blocks(blocks, index, _column_index(tuple(result.schema.names)).view())


@functools.lru_cache(16)
def _column_index(names: tuple[str, ...]) -> Any:
    import pandas as pd

    return pd.Index(names)


def _to_pandas(table: pa.Table) -> Any:
    """NumPy types where there is no null, since that is what models take."""
    result = table.to_pandas(use_threads=False)
    for field, column in zip(table.schema, table.columns, strict=True):
        if column.null_count and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            result[field.name] = to_pandas(table.select([field.name]))[field.name]
    return result
