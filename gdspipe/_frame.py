"""A batch of rows, on either engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

ORIGIN = "__gdspipe_origin__"
"""A hidden int32 column: which file of a pack each row came from. It follows its rows and no glob matches it."""
ROW_KEY = "__gdspipe_row__"
"""A hidden uint64 column for random choices of rows: a hash of the file's name, plus the row's number in that file."""
NOT_FITTED = np.uint64(1 << 63)
"""This bit of `ROW_KEY` marks a row that the pipeline was not fitted on."""
SUBSET = "__gdspipe_subset__"
"""A hidden int32 column: the number of each row's subset, until the rows are split."""
POSITION = "__gdspipe_position__"
"""A hidden int64 column that rises in source order, while rows are out of that order."""
LEFT_OUT = "__gdspipe_left_out__"
"""A hidden bool column, in scoring: training would have dropped the row, so it is in no window."""
CARRIED = (ROW_KEY, SUBSET, POSITION, LEFT_OUT)
"""The hidden columns that follow their rows through every step."""


@dataclass(frozen=True)
class Frame:
    """Columns that are `pyarrow.ChunkedArray`s on the CPU engine and `pylibcudf.Column`s on the GPU engine.

    `schema` is the truth about types. A GPU column holds the nearest cuDF type: binary as STRING, a zoned timestamp as
    its UTC instant, struct fields by position, and any type that cuDF lacks as its `_compute.types.carrier`.
    """

    schema: pa.Schema
    columns: tuple[Any, ...]
    num_rows: int

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Frame:
        return cls(table.schema, tuple(table.columns), table.num_rows)

    @classmethod
    def of(cls, rows: int, *columns: tuple[str, pa.DataType, Any]) -> Frame:
        """From each column's name, type and values."""
        return cls(pa.schema([column[:2] for column in columns]), tuple(column[2] for column in columns), rows)

    def to_arrow(self) -> pa.Table:
        """The table of a frame that is on the host."""
        return pa.Table.from_arrays(list(self.columns), schema=self.schema)

    def column(self, name: str) -> Any:
        return self.columns[self.schema.get_field_index(name)]

    def select(self, names: Sequence[str]) -> Frame:
        places = [self.schema.get_field_index(name) for name in names]
        schema = pa.schema([self.schema.field(place) for place in places])
        return Frame(schema, tuple(self.columns[place] for place in places), self.num_rows)

    def without(self, *names: str) -> Frame:
        return self.select([name for name in self.schema.names if name not in names])

    def with_column(self, name: str, dtype: pa.DataType, column: Any) -> Frame:
        """Replace the column of this name, or append it."""
        place, field = self.schema.get_field_index(name), pa.field(name, dtype)
        if place < 0:
            return Frame(self.schema.append(field), (*self.columns, column), self.num_rows)
        columns = (*self.columns[:place], column, *self.columns[place + 1 :])
        return Frame(self.schema.set(place, field), columns, self.num_rows)


def empty_table(schema: pa.Schema) -> pa.Table:
    """Arrow's `Schema.empty_table` fails for an extension type inside a list or a struct."""
    return pa.table([pa.nulls(0, field.type) for field in schema], schema=schema)
