"""Applying a fitted pipeline to a frame in memory, on the CPU, with no cluster."""

import functools
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import to_pandas
from gdspipe._compute.few_rows import MOST_ROWS, places_by_kind
from gdspipe._compute.types import is_number
from gdspipe._errors import UsageError
from gdspipe._frame import Frame
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.requests import RequestReader


class Server:
    def __init__(self, program: Program) -> None:
        assert program.fit
        self._reader = RequestReader({**program.definition.source, **program.fit.source.options}, program.fit.source)
        self._program = Program.fitted(replace(program.definition, scoring=True), program.fit)
        self._by_absent: dict[frozenset[str], tuple[Program, pa.Schema]] = {}

    def transform(self, rows: Any) -> Any:
        if isinstance(rows, Mapping):
            return self.transform([rows])[0]
        if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
            return self._of_dicts(rows) if rows else []
        library = type(rows).__module__.partition(".")[0] if hasattr(rows, "iloc") else None
        if not (isinstance(rows, pa.Table | pa.RecordBatch) or (library and hasattr(rows, "columns"))):
            kinds = "a pandas, cuDF or Arrow table, a dict, or a list of dicts"
            raise UsageError(f"transform takes {kinds}, not {type(rows).__name__}.")
        names = rows.columns.tolist() if library else rows.column_names
        is_few = library == "pandas" and 0 < len(rows) <= MOST_ROWS and len({*names}) == len(names)
        columns = dict(zip(names, _quick_columns(rows), strict=True)) if is_few else rows
        result = self._transformed(names, columns.__getitem__, len(rows))
        if (
            is_few
            and _can_build_blocks()
            and all(is_number(column.type) and not column.null_count for column in result.columns)
        ):
            return _of_numbers(result, rows.index)
        table = result.to_arrow()
        if isinstance(rows, pa.RecordBatch):
            return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
        if not library:
            return table
        frame = type(rows).from_arrow(table) if library == "cudf" else _to_pandas(table)
        frame.index = rows.index
        return frame

    def _of_dicts(self, rows: list[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """A key that only some rows have is null in the others. One that none has is a missing column."""
        result = self._transformed(set().union(*rows), lambda name: [row.get(name) for row in rows], len(rows))
        names, columns = result.schema.names, [column.to_pylist() for column in result.columns]
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]

    def _transformed(self, names: Iterable[str], column: Callable[[str], Any], rows: int) -> Frame:
        absent = self._program.chain.reads.difference(names)
        if absent not in self._by_absent:
            program = self._program.without(set(absent))
            self._by_absent[absent] = program, pa.schema(f for f in program.inputs if f.name in program.chain.reads)
        program, schema = self._by_absent[absent]
        columns = tuple(self._reader.column(column(field.name), field) for field in schema)
        return program.transform(CpuCompute(), Frame(schema, columns, rows))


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
