"""A left join to a small table, which is read on the client and stored with the fit."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Column, Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import simplified
from gdspipe._compute.types import is_bytes
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import Frame
from gdspipe._model import ReadOptions
from gdspipe._pipeline import checks, keys, lossless, operators
from gdspipe._pipeline.builder import Builder, statistic_key
from gdspipe._pipeline.categorical import RESERVED_IDS
from gdspipe._pipeline.definition import Definition
from gdspipe._pipeline.steps import Batch, Step
from gdspipe._pipeline.storage import CurrentTable, Fit
from gdspipe._stored import decode_schema
from gdspipe._words import expand


@dataclass(frozen=True)
class Table:
    """A table to join, until it is stored."""

    rows: pa.Table
    path: Path
    digest: str
    doubts: tuple[str, ...]


@dataclass(frozen=True)
class Lookup(Step):
    key: str
    table: Table | None

    def apply(self, batch: Batch) -> None:
        compute = batch.compute
        table, indexes = batch.table(self.key, self._prepare)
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
        return compute.values(compute.encode(indexes[place], column, compute.xp.zeros(2, np.int64)), pa.int32())

    ids = None
    for dtype, column in zip(on.schema.types, on.columns, strict=True):
        own = encoded(keys.as_keys(compute, column, dtype), keys.key_type(dtype))
        ids = (
            own
            if ids is None
            else encoded(compute.column(ids.astype(np.int64) << 32 | own, None, pa.int64()), pa.int64())
        )
    return ids


def find(operator: operators.Join, folder: Path) -> Path | None:
    path = Path(operator.table).expanduser()
    return next((candidate.absolute() for candidate in (folder / path, path) if candidate.is_file()), None)


def locate(operator: operators.Join, folder: Path) -> Path:
    if path := find(operator, folder):
        return path
    where = "" if Path(operator.table).is_absolute() else ", beside the pipeline file or in the current folder"
    raise UsageError(f"There is no file {operator.table} to join{where}. It is read where the job is started.")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bind_join(builder: Builder, operator: operators.Join) -> None:
    on = pa.schema([(name, builder.simple(name, pa.string())) for name in builder.expand(operator.on)])
    for field in on:
        keys.check_key(field.name, field.type)
    if found := builder.statistics.get(builder.key()):
        table, schema = None, decode_schema(found["schema"])
    else:
        table = _read(locate(operator, builder.folder), on, list(operator.columns), pa.schema([]))
        schema = table.rows.schema
    added = tuple(field for field in schema if field.name not in on.names)
    if taken := [field.name for field in added if field.name in builder.types]:
        raise UsageError(f"Both sides of the join have {taken[0]!r}. Drop it first, or pick the table's `columns`.")
    builder.add(Lookup(tuple(on.names), added, builder.key(), table))


def with_chosen_tables(fit: Fit, definition: Definition, choice: str | None, *, beside_definition: bool) -> Fit:
    """Compare each stored table with its file, where that can be seen. Only the user can say which one is right."""
    current = {}
    for number, operator in enumerate(definition.steps):
        if choice == "stored" or not isinstance(operator, operators.Join):
            continue
        found = fit.statistics[key := statistic_key(number)]
        recorded = Path(found["path"]) if "path" in found and not beside_definition else None
        path = (
            recorded
            if recorded and recorded.is_file()
            else None
            if recorded and not choice
            else find(operator, definition.folder)
        )
        if path is None and choice == "current":
            raise UsageError(f"There is no current table {recorded or operator.table} to join.")
        if path is None or digest(path) == found.get("sha256"):
            continue
        stored, added = fit.read_table(key), decode_schema(found["schema"])
        on = pa.schema([field for field in stored.schema if field.name not in added.names])
        try:
            table = _read(path, on, added.names, added)
        except GdspipeError:
            if choice:
                raise
            table = None
        if table and table.rows.equals(stored):
            continue
        if not (table and choice):
            raise UsageError(
                f"{path} has changed since the pipeline was fitted.\nSay --tables stored to join the table of the fit, "
                'or --tables current to join this one. In Python that is tables="stored" or "current".'
            )
        current[key] = CurrentTable(table.digest, table.rows)
    return replace(fit, current=current)


def _read(path: Path, on: pa.Schema, patterns: list[str], types: pa.Schema) -> Table:
    """The keys in the types of the other side, then the chosen columns. Rows with a null key can match nothing."""
    from gdspipe._engines.table import read_table  # a server that only transforms never needs the readers

    def choose(known: list[str]) -> list[str]:
        with checks.located(f"In the table {path}"):
            expand(on.names, known)
            if names := [name for name in expand(patterns, known) if name not in on.names]:
                return [*on.names, *names]
            raise UsageError("There is no column to add, only the key.")

    checksum, as_typed = digest(path), [field for field in on if is_bytes(field.type)]  # so that 007 stays 007
    table, doubts = read_table(str(path), ReadOptions(header=True), pa.schema([*as_typed, *types]), choose)
    table = simplified(table)
    try:
        for place, field in enumerate(on):
            table = table.set_column(place, field, lossless.convert_arrow(table[field.name], field))
    except GdspipeError as error:
        raise GdspipeError(f"The key of {path} does not suit the data. {error} Cast the data's key first.") from None
    for name in on.names:
        table = table.filter(pc.invert(table[name].is_null(nan_is_null=True)))
    _check_unique(path, table, on)
    advice = "Reader options do not apply to a table, but a Parquet one keeps its own types."
    return Table(
        table.combine_chunks(), path, checksum, tuple(f"In the table {path}: {text} {advice}" for text in doubts)
    )


def _check_unique(path: Path, table: pa.Table, on: pa.Schema) -> None:
    columns = [keys.as_keys(CpuCompute(), table[field.name], field.type) for field in on]
    names = [str(place) for place in range(len(on))]
    numbered = pa.table([*columns, np.arange(table.num_rows)], [*names, "row"])
    groups = numbered.group_by(names, use_threads=False).aggregate([("row", "min"), ("row", "count")])
    if repeated := groups.filter(pc.greater(groups["row_count"], 1))[:1].to_pylist():
        key = ", ".join(f"{name} = {table[name][repeated[0]['row_min']].as_py()!r}" for name in on.names)
        raise GdspipeError(
            f"{path} has duplicate keys: {key} is in {repeated[0]['row_count']} rows. "
            "A join must not multiply rows, so keep one row for each key."
        )
