"""Parquet columns that mean something other than what Arrow reads, as their writer's metadata says."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._errors import DataError
from gdspipe._formats.parquet.nested import FIELDS, rearranged

INDEX, JULIAN, _PERIOD, _INTERVAL = "range index", "Julian calendar", "pandas period", "interval"
_GREGORIAN_START = -141_427  # 1582-10-15, in days since 1970
_PER_DAY = {"s": 86_400, "ms": 86_400_000, "us": 86_400_000_000}  # Nanoseconds do not reach back to 1582.
Conversions = tuple[tuple[str, str], ...]


def with_meanings(schema: pa.Schema, footer: pq.FileMetaData, paths: list[list[str]]) -> tuple[pa.Schema, Conversions]:
    """The schema as users know it, and the conversions that make it so."""
    kinds = {}
    for leaf, path in enumerate(paths):
        if len(path) == 1 and footer.schema.column(leaf).converted_type == "INTERVAL":
            kinds[path[0]] = _INTERVAL, pa.duration("ms")
    for field in schema:
        if frequency := _frequency(field):
            in_days = frequency.lstrip("0123456789")[0] in "YAQMWDB"
            kinds[field.name] = f"{_PERIOD} {frequency}", pa.date32() if in_days else pa.timestamp("ns")
    schema = pa.schema([pa.field(each.name, kinds[each.name][1]) if each.name in kinds else each for each in schema])
    if (index := _range_index(footer)) and index[0] not in schema.names:
        kinds[index[0]], schema = (INDEX, pa.int64()), schema.append(pa.field(index[0], pa.int64()))
    return schema, tuple((name, kind) for name, (kind, _) in kinds.items())


def _frequency(field: pa.Field) -> str | None:
    """Arrow knows the type only once pandas has registered it."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return field.type.freq
    about = field.metadata or {}
    is_period = about.get(b"ARROW:extension:name") == b"pandas.period"
    return json.loads(about[b"ARROW:extension:metadata"])["freq"] if is_period else None


def _range_index(footer: pq.FileMetaData) -> tuple[str, range] | None:
    """A named index that pandas kept as a start, stop and step. Other tools leave it behind when they drop rows."""
    about = (footer.metadata or {}).get(b"pandas", b"")
    if b'"range"' not in about:
        return None
    try:
        (index,) = json.loads(about)["index_columns"]
        name, numbers = index["name"], range(index["start"], index["stop"], index["step"])
    except (ValueError, KeyError, TypeError):
        return None
    return (str(name), numbers) if name is not None and len(numbers) == footer.num_rows else None


def index_values(footer: pq.FileMetaData, groups: list[int]) -> np.ndarray:
    """The range index of the rows in these row groups."""
    index = _range_index(footer)
    assert index
    starts = np.cumsum([0, *(footer.row_group(group).num_rows for group in range(footer.num_row_groups))])
    rows = np.concatenate([np.arange(starts[group], starts[group + 1]) for group in groups])
    return index[1].start + index[1].step * rows


def julian_leaves(footer: pq.FileMetaData) -> list[int]:
    """The leaf columns in which Spark counted days before 1582-10-15 in the Julian calendar."""
    about = footer.metadata or {}
    if not (version := about.get(b"org.apache.spark.version")):
        return []
    dates = version.startswith((b"1.", b"2.")) or b"org.apache.spark.legacyDateTime" in about
    int96 = version.startswith((b"1.", b"2.", b"3.0.")) or b"org.apache.spark.legacyINT96" in about

    def is_julian(column: pq.ColumnSchema) -> bool:
        if column.physical_type == "INT96":
            return int96
        kind = json.loads(column.logical_type.to_json())
        return dates and (kind["Type"] == "Date" or (kind["Type"] == "Timestamp" and kind["isAdjustedToUTC"]))

    return [leaf for leaf in range(footer.num_columns) if is_julian(footer.schema.column(leaf))]


def may_be_julian(footer: pq.FileMetaData, leaf: int) -> bool:
    """Statistics mostly prove that every value is later than the change of calendar."""
    column = footer.schema.column(leaf)
    unit = "ms" if "milliseconds" in column.logical_type.to_json() else "us"
    start = _GREGORIAN_START * (1 if column.physical_type == "INT32" else _PER_DAY[unit])
    groups = (footer.row_group(group) for group in range(footer.num_row_groups))
    for chunk in (group.column(leaf) for group in groups if group.num_rows):
        found = None if column.physical_type == "INT96" else chunk.statistics
        if not found or not (found.min_raw >= start if found.has_min_max else found.null_count == chunk.num_values):
            return True
    return False


def converted(name: str, column: pa.Array, kind: str, dtype: pa.DataType) -> pa.Array:
    if kind.startswith(FIELDS):
        plan, is_julian = json.loads(kind.removeprefix(FIELDS))
        return rearranged(_at_leaves(column, _from_julian) if is_julian else column, plan, dtype)
    if kind == JULIAN:
        return _at_leaves(column, _from_julian)
    if kind == _INTERVAL:
        return _durations(name, column)
    import pandas as pd

    ordinals = column.storage if isinstance(column, pa.ExtensionArray) else column
    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(0).to_numpy(), freq=kind.removeprefix(f"{_PERIOD} "))
    return pa.array(periods.to_timestamp().to_numpy(), mask=_nulls(ordinals)).cast(dtype)


def _nulls(column: pa.Array) -> np.ndarray:
    return column.is_null().to_numpy(zero_copy_only=False)


def _durations(name: str, column: pa.Array) -> pa.Array:
    """Each is three little-endian numbers: months, days and milliseconds."""
    stored = np.frombuffer(column.buffers()[1], "<i4", 3 * len(column), 12 * column.offset).reshape(-1, 3)
    if stored[~_nulls(column), 0].any():
        raise DataError(f"column {name!r} has intervals of months, whose length varies (--columns leaves it out)")
    milliseconds = stored[:, 1].astype(np.int64) * _PER_DAY["ms"] + stored[:, 2].astype(np.uint32)
    return pa.array(milliseconds, pa.duration("ms"), mask=_nulls(column))


def _from_julian(column: pa.Array) -> pa.Array:
    """The same year, month and day in the Gregorian calendar. The two drift apart by three days in 400 years."""
    dated = pa.types.is_date32(column.type)
    if not (dated or (pa.types.is_timestamp(column.type) and column.type.unit in _PER_DAY)):
        return column
    per_day, storage = (1, pa.int32()) if dated else (_PER_DAY[column.type.unit], pa.int64())
    counts = column.view(storage).fill_null(0).to_numpy().astype(np.int64)
    days = counts // per_day
    year = (4 * (days + 2_472_670) + 3) // 1461  # since March of 4801 BC
    shift = np.where(days < _GREGORIAN_START, year // 400 - year // 100 + 38, 0)
    return pa.array(counts + shift * per_day, mask=_nulls(column)).cast(storage).view(column.type)


def _at_leaves(column: Any, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not pa.types.is_nested(column.type):
        return change(column)
    if pa.types.is_struct(column.type):
        fields = [_at_leaves(field, change) for field in column.flatten()]
        return pa.StructArray.from_arrays(fields, fields=list(column.type), mask=column.is_null())
    own = column.buffers()[: column.type.num_buffers]
    items = _at_leaves(column.values, change)
    return pa.Array.from_buffers(column.type, len(column), own, offset=column.offset, children=[items])
