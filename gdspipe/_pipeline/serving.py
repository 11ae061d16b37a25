"""Applying a fitted pipeline to a frame in memory, on the CPU, with no cluster."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import to_pandas
from gdspipe._compute.few_rows import MOST_ROWS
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
        columns = _as_lists(rows) if library == "pandas" and _is_small_and_plain(rows) else rows
        names = rows.columns.tolist() if library else rows.column_names
        table = self._transformed(names, columns.__getitem__, len(rows)).to_arrow()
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


def _is_small_and_plain(frame: Any) -> bool:
    """Whether Python's own values say all that the frame's types do."""
    is_small = 0 < len(frame) <= MOST_ROWS and frame.columns.is_unique
    return is_small and all(dtype.name in ("int64", "float64", "str") for dtype in set(frame.dtypes))


def _as_lists(frame: Any) -> dict[str, list[Any]]:
    """pandas takes longer to hand out one column than we take to transform it."""
    return dict(zip(frame.columns.tolist(), frame.to_numpy(object, na_value=None).T.tolist(), strict=True))


def _to_pandas(table: pa.Table) -> Any:
    """NumPy types where there is no null, since that is what models take."""
    result = table.to_pandas(use_threads=False)
    for field, column in zip(table.schema, table.columns, strict=True):
        if column.null_count and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            result[field.name] = to_pandas(table.select([field.name]))[field.name]
    return result
