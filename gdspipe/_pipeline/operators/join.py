"""A left join to a small table, which is read on the client and stored with the fit."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Column, Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import simplified
from gdspipe._compute.keys import as_keys, check_key, key_type
from gdspipe._compute.types import is_bytes
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import Frame
from gdspipe._messages import expand
from gdspipe._model import JsonObject
from gdspipe._pipeline import checks, lossless
from gdspipe._pipeline.builder import Builder, JoinTable
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.operators.categorical import RESERVED_IDS
from gdspipe._pipeline.steps import Batch, External, Step
from gdspipe._types import cast_column, decode_schema


@dataclass(frozen=True)
class Lookup(External):
    table: JoinTable | None  # None once it is stored with a fit

    def to_store(self) -> tuple[JsonObject, pa.Table | None]:
        values = super().to_store()[0]
        if self.table is None:
            return values, None
        return values | {"path": str(self.table.path), "sha256": self.table.digest}, self.table.rows

    def apply(self, batch: Batch) -> None:
        compute = batch.compute
        ((table, indexes),) = batch.tables([self.key], self._prepare)
        ids = _ids(compute, batch.frame(self.reads), indexes)
        joined = compute.take(table, ids - np.int32(RESERVED_IDS))
        for field, column in zip(self.writes, joined.columns, strict=True):
            batch.put(field, column)

    def _prepare(self, compute: Compute, stored: pa.Table) -> tuple[Frame, list[Any]]:
        frame, indexes = compute.from_host(stored), list[Any]()
        _ids(compute, frame.select(self.reads), indexes)
        return frame.select([field.name for field in self.writes]), indexes


def _ids(compute: Compute, on: Frame, indexes: list[Any]) -> Any:
    """Each row's id among the table's keys, as `Compute.encode` gives them. With no `indexes` yet, it makes them.

    The ids of the columns so far and of the next make one number, which gets an id in turn, so any number of columns
    fits. The last index holds the table's rows in order, so its ids are row numbers.
    """
    building, count, made = not indexes, 2 * len(on.columns) - 1, iter(range(2 * len(on.columns)))

    def encoded(column: Column, dtype: pa.DataType) -> Any:
        place = next(made)
        if building:
            frame = Frame(pa.schema([("key", dtype)]), (column,), on.num_rows)
            indexes.append(compute.index(column if place == count - 1 else compute.count(frame).columns[0]))
        (ids,) = compute.encode([indexes[place]], [column], compute.xp.zeros((1, 2), np.int64))
        return compute.values(ids, pa.int32())

    ids = None
    for dtype, column in zip(on.schema.types, on.columns, strict=True):
        own = encoded(as_keys(compute, column, dtype), key_type(dtype))
        pairs = None if ids is None else compute.column(ids.astype(np.int64) << 32 | own, None, pa.int64())
        ids = own if pairs is None else encoded(pairs, pa.int64())
    return ids


@dataclass(frozen=True)
class Join(Operator):
    """Left join a small file with unique keys. `columns` picks among its other columns."""

    table: str | os.PathLike[str]
    on: str | Sequence[str]
    columns: str | Sequence[str] = "*"

    def __post_init__(self) -> None:
        path = os.fspath(self.table) if isinstance(self.table, os.PathLike) else self.table
        self._settle(table=checks.text(path, "table"))
        self._settle(on=checks.names(self.on, "on"), columns=checks.names(self.columns, "columns"))

    def _bind(self, builder: Builder) -> None:
        on = pa.schema([(name, builder.simple(name, pa.string())) for name in builder.expand(self.on)])
        for field in on:
            check_key(field.name, field.type)
        if found := builder.statistics.get(builder.key()):
            table, schema = None, decode_schema(found["schema"])
        else:
            table = keyed(builder.join_tables[builder.number], on, self.columns)
            schema = table.rows.schema
        added = tuple(field for field in schema if field.name not in on.names)
        if taken := [field.name for field in added if field.name in builder.types]:
            raise UsageError(f"Both sides of the join have {taken[0]!r}. Drop it first, or pick the table's `columns`.")
        builder.add(Lookup(tuple(on.names), added, builder.key(), table))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        return f"{self.table} on {', '.join(self.on)} {super()._describe(columns, steps)}"


def keyed(table: JoinTable, on: pa.Schema, patterns: Iterable[str]) -> JoinTable:
    """The keys in the types of the data, then the chosen columns. A null key matches nothing, so its row goes."""
    with checks.located(f"In the table {table.path}"):
        expand(on.names, table.rows.schema.names)
        if not (names := [name for name in expand(patterns, table.rows.schema.names) if name not in on.names]):
            raise UsageError("There is no column to add, only the key.")
    rows = simplified(table.rows.select([*on.names, *names]))
    try:
        for place, key in enumerate(on):
            column = rows[key.name]
            if is_bytes(key.type):  # The data has text, so `007` must stay `007`.
                column = cast_column(table.keys_as_typed.get(key.name, table.rows[key.name]), key.type, key.name)
            rows = rows.set_column(place, key, lossless.convert_arrow(column, key))
    except GdspipeError as error:
        raise GdspipeError(f"The key of {table.path} does not suit the data. {error} Cast the data's first.") from None
    for name in on.names:
        rows = rows.filter(pc.invert(rows[name].is_null(nan_is_null=True)))
    _check_unique(table.path, rows, on)
    return replace(table, rows=rows.combine_chunks(), keys_as_typed={})


def _check_unique(path: Path, table: pa.Table, on: pa.Schema) -> None:
    columns = [as_keys(CpuCompute(), table[field.name], field.type) for field in on]
    names = [str(place) for place in range(len(on))]
    numbered = pa.table([*columns, np.arange(table.num_rows)], [*names, "row"])
    groups = numbered.group_by(names, use_threads=False).aggregate([("row", "min"), ("row", "count")])
    if repeated := groups.filter(pc.greater(groups["row_count"], 1))[:1].to_pylist():
        key = ", ".join(f"{name} = {table[name][repeated[0]['row_min']].as_py()!r}" for name in on.names)
        raise GdspipeError(
            f"{path} has duplicate keys: {key} is in {repeated[0]['row_count']} rows. "
            "A join must not multiply rows, so keep one row for each key."
        )
