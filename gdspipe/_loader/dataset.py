"""The row groups of some parts, from their footers alone."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._errors import DataError, GdspipeError
from gdspipe._formats.hive import partition_of
from gdspipe._formats.parquet.footer import byte_ranges, bytes_after_rows, why_not_cudf
from gdspipe._formats.parquet.host import open_parquet
from gdspipe._loader.advice import null_error
from gdspipe._loader.fields import Field, Selection, choose_fields, column_names
from gdspipe._store import cache, store
from gdspipe._store.urls import Remote


@dataclass(frozen=True)
class Part:
    """A file as it was when the loader was made."""

    path: str
    size: int
    modified_ns: int
    metadata_bytes: int  # of its footer and page indexes

    def check_unchanged(self) -> None:
        if store.version(self.path) != (self.size, self.modified_ns):
            raise GdspipeError(f"{self.path} changed or went away after the loader was made. Make a new Loader.")


@dataclass(frozen=True)
class RowGroup:
    """The unit of reading."""

    part: Part
    index: int
    rows: int
    stored_bytes: int  # of the columns to read
    tensor_bytes: int
    columns: tuple[int, ...]  # the positions in its part of those to read
    constants: Mapping[str, pa.Scalar]  # the other columns, whose values its folders name
    host_only: str | None = None  # why cuDF must not decode it
    ranges: Sequence[tuple[int, int]] = ()  # the bytes to download, if its part is in a bucket

    @contextlib.contextmanager
    def on_drive(self) -> Iterator["RowGroup"]:
        """Itself, with a part that can be read as a local file."""
        if not isinstance(self.part.path, Remote):
            yield self
            return
        with contextlib.closing(cache.staged([[(self.part.path, self.ranges)]])) as copies:
            yield replace(self, part=replace(self.part, path=next(copies)[0]))


@dataclass(frozen=True)
class Dataset:
    fields: tuple[Field, ...]
    row_groups: tuple[RowGroup, ...]

    def digest(self) -> str:
        """Equal for a copy of the folder elsewhere, so that a checkpoint can move with its data."""
        layout = [
            (os.path.basename(group.part.path), group.part.size, group.rows, group.tensor_bytes)
            for group in self.row_groups
        ]
        return hashlib.sha256(repr(layout).encode()).hexdigest()[:16]


def open_dataset(paths: Sequence[str], in_folders: pa.Schema, selection: Selection | None) -> Dataset:
    """Find what faults the footers show now: mid-epoch, an error in one rank leaves the others waiting."""
    schema = pa.schema([*_footer(paths[0])[1].schema.to_arrow_schema(), *in_folders])
    fields = choose_fields(selection, schema)
    types = {name: schema.field(name).type for name in column_names(fields)}
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(functools.partial(_row_groups, fields=fields, types=types, in_folders=in_folders.names), paths)
        return Dataset(fields, tuple(group for groups in parts for group in groups))


def _footer(path: str) -> tuple[Part, pq.FileMetaData]:
    try:
        status = store.status(path)
        with open_parquet(path) as file:
            return Part(
                path, status.st_size, status.st_mtime_ns, bytes_after_rows(file.metadata, status.st_size)
            ), file.metadata
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from error


def _row_groups(
    path: str, fields: tuple[Field, ...], types: dict[str, pa.DataType], in_folders: list[str]
) -> list[RowGroup]:
    (part, footer), texts = _footer(path), dict(partition_of(path, ""))
    constants = {
        name: pa.scalar(texts.get(name), pa.string()).cast(types[name]) for name in in_folders if name in types
    }
    if null := next((name for name, value in constants.items() if not value.is_valid), None):
        raise null_error(path, null, types[null] == pa.bool_())
    types = {name: kind for name, kind in types.items() if name not in constants}
    stored, leaves, leaf, schema = {}, {}, 0, footer.schema.to_arrow_schema()
    for column in schema:
        stored[column.name], leaves[column.name] = column.type, leaf
        leaf += _leaf_count(column.type)
    for name, kind in types.items():
        if stored.get(name) != kind:
            raise DataError(
                f"{path}: column {name!r} is {stored.get(name, 'missing')}, but {kind} in the first part. "
                "`gdspipe ingest` gives a folder one schema."
            )
    groups, host_only = [], why_not_cudf(footer, [leaves[name] for name in types])
    columns = tuple(map(schema.get_field_index, types))
    for index in range(footer.num_row_groups):
        group, size = footer.row_group(index), 0
        if not group.num_rows:
            continue
        for field in fields:
            for name in field.columns:
                if name in constants:
                    size += group.num_rows * np.dtype(field.dtype).itemsize
                    continue
                chunk = group.column(leaves[name])
                # Parquet counts an empty list as a null, so lists are checked only when they are decoded.
                if not field.lists and chunk.statistics is not None and chunk.statistics.null_count:
                    raise null_error(path, name, types[name] == pa.bool_())
                size += chunk.num_values * np.dtype(field.dtype).itemsize + field.lists * 8 * group.num_rows
        stored_bytes = sum(group.column(leaves[name]).total_compressed_size for name in types)
        ranges = byte_ranges(footer, part.size, [index], [leaves[name] for name in types]) if store.is_url(path) else ()
        groups.append(RowGroup(part, index, group.num_rows, stored_bytes, size, columns, constants, host_only, ranges))
    return groups


def _leaf_count(kind: pa.DataType) -> int:
    """How many Parquet columns store this type."""
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    return sum(_leaf_count(kind.field(index).type) for index in range(kind.num_fields)) or 1
