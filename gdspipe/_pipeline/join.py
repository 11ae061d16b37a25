"""A left join to a small table, which is read on the client and stored with the fit."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gdspipe._compute import Column, Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.dataframes import simplified
from gdspipe._compute.types import is_bytes
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import Frame
from gdspipe._model import ReadOptions, delimited_family
from gdspipe._pipeline import checks, keys, lossless, operators
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.categorical import RESERVED_IDS
from gdspipe._pipeline.steps import Batch, Step
from gdspipe._stored import decode_schema
from gdspipe._text import shapes, values
from gdspipe._text.doubts import doubt_about, settle_decimal_mark
from gdspipe._words import expand

_DETECTED = ReadOptions()


@dataclass(frozen=True)
class Lookup(Step):
    key: str
    on: pa.Schema
    path: Path | None
    """Where the table is read from, until it is stored."""
    doubts: tuple[str, ...]

    def apply(self, batch: Batch) -> None:
        compute = batch.compute
        table, indexes = batch.table(self.key, self._prepare)
        ids = compute.encode(indexes[-1], _one_key(compute, batch.frame(self.reads), indexes, table), _tally(compute))
        joined = compute.take(table, compute.values(ids, pa.int32()) - np.int32(RESERVED_IDS))
        for field, column in zip(self.writes, joined.columns, strict=True):
            batch.put(field, column)

    def _prepare(self, compute: Compute, stored: pa.Table) -> tuple[Frame, list[Any]]:
        frame = compute.from_host(stored)
        table, on, indexes = frame.select([field.name for field in self.writes]), frame.select(self.reads), []
        for field, column in zip(on.schema, on.columns, strict=True) if len(self.reads) > 1 else ():
            own = keys.as_keys(compute, column, field.type)
            distinct = compute.count(Frame(pa.schema([("key", keys.key_type(field.type))]), (own,), on.num_rows))
            indexes.append(compute.index(distinct.columns[0]))
        return table, [*indexes, compute.index(_one_key(compute, on, indexes, table))]

    def read(self) -> pa.Table:
        assert self.path is not None
        return _read(self.path, self.on, [field.name for field in self.writes])[0]


def _tally(compute: Compute) -> Any:
    return compute.xp.zeros(2, np.int64)


def _one_key(compute: Compute, on: Frame, indexes: list[Any], table: Frame) -> Column:
    """Several keys become one number, whose digits are their ids."""
    columns = [keys.as_keys(compute, column, field.type) for field, column in zip(on.schema, on.columns, strict=True)]
    if len(columns) == 1:
        return columns[0]
    number = compute.xp.zeros(on.num_rows, np.int64)
    for column, index in zip(columns, indexes, strict=False):
        ids = compute.values(compute.encode(index, column, _tally(compute)), pa.int32())
        number = number * (table.num_rows + RESERVED_IDS) + ids
    return compute.column(number, None, pa.int64())


def locate(operator: operators.Join, folder: Path) -> Path:
    path = Path(operator.table).expanduser()
    for candidate in (folder / path, path):
        if candidate.is_file():
            return candidate.absolute()
    where = "" if path.is_absolute() else ", beside the pipeline file or in the current folder"
    raise UsageError(f"There is no file {path} to join{where}. It is read where the job is started.")


def bind_join(builder: Builder, operator: operators.Join) -> None:
    on = pa.schema([(name, builder.simple(name, pa.string())) for name in builder.expand(operator.on)])
    for field in on:
        keys.check_key(field.name, field.type)
    doubts: dict[str, str] = {}
    if found := builder.statistics.get(builder.key()):
        path, schema = None, decode_schema(found["schema"])
    else:
        path = locate(operator, builder.folder)
        table, doubts = _read(path, on, list(operator.columns))
        schema = table.schema
    added = tuple(field for field in schema if field.name not in on.names)
    if taken := [field.name for field in added if field.name in builder.types]:
        raise UsageError(f"Both sides of the join have {taken[0]!r}. Drop it first, or pick the table's `columns`.")
    told = tuple(doubts[field.name] for field in added if field.name in doubts)
    builder.add(Lookup(tuple(on.names), added, builder.key(), on, path, told))


def _read(path: Path, on: pa.Schema, patterns: list[str]) -> tuple[pa.Table, dict[str, str]]:
    """The keys in the types of the other side, then the chosen columns; and a notice for each whose type is in doubt.

    Rows with a null key can match nothing.
    """
    try:
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        table, doubts = (simplified(pq.ParquetFile(path).read()), {}) if is_parquet else _read_text(path, on)
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        raise GdspipeError(f"Cannot read {path} as Parquet, or as CSV or TSV with a header: {error}") from None
    with checks.located(f"In the table {path}"):
        if len(set(table.column_names)) < table.num_columns:
            raise UsageError("Two columns have the same name. Rename one.")
        expand(on.names, table.column_names)
        names = [name for name in expand(patterns, table.column_names) if name not in on.names]
        if not names:
            raise UsageError("There is no column to add, only the key.")
        if (table.num_rows + RESERVED_IDS) ** len(on) >= 2**63:
            raise UsageError(f"It has too many rows for a join on {len(on)} columns. Combine them in one.")
    try:
        key_columns = [lossless.convert_arrow(table[field.name], field) for field in on]
    except GdspipeError as error:
        raise GdspipeError(f"The key of {path} does not suit the data. {error} Cast the data's key first.") from None
    table = pa.table([*key_columns, *(table[name] for name in names)], [*on.names, *names])
    for name in on.names:
        table = table.filter(pc.invert(table[name].is_null(nan_is_null=True)))
    _check_unique(path, table, on)
    return table.combine_chunks(), doubts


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


def _read_text(path: Path, on: pa.Schema) -> tuple[pa.Table, dict[str, str]]:
    """Read as text and typed here, because Arrow's own inference would make 7 of `007`."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header = file.readline()
    delimiter = max(",\t;|", key=header.count)
    table = pyarrow.csv.read_csv(
        path,
        parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(next(csv.reader([header], delimiter=delimiter), []), pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    names, texts = table.column_names, [column.combine_chunks() for column in table.columns]
    spellings = values.allowed(_DETECTED)
    found = {name: values.narrow(spellings, text, _DETECTED) for name, text in zip(names, texts, strict=True)}
    family = delimited_family(delimiter)
    settled = settle_decimal_mark(family, found, _DETECTED)
    settled |= {field.name: shapes.TEXT for field in on if is_bytes(field.type)}
    columns, doubts = [], {}
    for name, text in zip(names, texts, strict=True):
        columns.append(values.convert(text, shapes.inferred_rule(settled[name], _DETECTED), _DETECTED)[0])
        if doubt := doubt_about(settled[name], found[name], family, _DETECTED):
            doubts[name] = f"Column {name!r} of {path} {doubt.fact} (a Parquet table keeps its own types)."
    return pa.table(columns, names), doubts
