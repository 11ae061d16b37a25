"""Decode Parquet and ORC with cuDF, which reads the chosen column chunks through KvikIO into device memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.gpu_library import cudf_type
from gdspipe._engines.gpu.types import has_type
from gdspipe._engines.lane import Selection
from gdspipe._frame import Frame

_MOST_ROWS = 1 << 29


class Misread(Exception):
    """cuDF's result is not what the footer promises."""


def batches(
    run: Sequence[Selection], share: float, batch_bytes: int, most_files: int
) -> Iterator[list[tuple[int, list[int]]]]:
    """Row groups to decode together, as (place in the run, groups). `share` is the part of the columns that is read."""
    batch: list[tuple[int, list[int]]] = []
    size = rows = 0
    for place, selection in enumerate(run):
        for index in selection.groups:
            group = selection.source.contents.groups[index]
            decoded = int(group.decoded_bytes * share)
            crowded = len(batch) == most_files and batch[-1][0] != place
            if batch and (size + decoded > batch_bytes or rows + group.rows > _MOST_ROWS or crowded):
                yield batch
                batch, size, rows = [], 0, 0
            if not batch or batch[-1][0] != place:
                batch.append((place, []))
            batch[-1][1].append(index)
            size, rows = size + decoded, rows + group.rows
    if batch:
        yield batch


def read_parquet(parts: Sequence[Selection], schema: pa.Schema, stream: Any, limit: int | None) -> Iterator[Frame]:
    """One frame; or, with a limit, as many as keep the decoding of one file within it."""
    layout = parts[0].source.contents.layout
    assert layout and layout.schema is not None
    builder = plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([part.source.file.path for part in parts]))
    options = builder.use_pandas_metadata(False).decimal_width(plc.TypeId.DECIMAL128).build()
    if len(schema) < len(layout.schema):
        options.set_column_indices([layout.schema.get_field_index(name) for name in schema.names])
    options.set_row_groups([list(part.groups) for part in parts])
    names = layout.stored(schema.names)
    missing = sum(part.source.contents.groups[group].rows for part in parts for group in part.groups)
    if limit is None:
        frame = _frame(plc.io.parquet.read_parquet(options, stream=stream), schema, names)
        if frame.num_rows != missing:
            raise Misread(f"{frame.num_rows} rows, not {missing}")
        yield frame
        return
    reader = plc.io.parquet.ChunkedParquetReader(options, stream=stream, chunk_read_limit=limit, pass_read_limit=limit)
    while reader.has_next():
        frame = _frame(reader.read_chunk(), schema, names)
        missing -= frame.num_rows
        yield frame
        del frame
    if missing:
        raise Misread(f"{missing} rows are missing")


def read_orc(part: Selection, schema: pa.Schema, stream: Any) -> Frame:
    assert part.source.contents.layout
    names = part.source.contents.layout.stored(schema.names)
    options = plc.io.orc.OrcReaderOptions.builder(plc.io.SourceInfo([part.source.file.path])).build()
    options.set_columns(names)
    options.set_stripes([list(part.groups)])
    pairs = list(zip(names, schema.types, strict=True))
    options.set_decimal128_columns([name for name, dtype in pairs if pa.types.is_decimal(dtype)])
    result = plc.io.orc.read_orc(options, stream=stream)
    found = dict(zip(result.column_names(), result.columns, strict=True))
    for name, dtype in pairs:
        if pa.types.is_date(dtype) and name in found:  # they come as timestamps, for NumPy's sake
            found[name] = plc.unary.cast(found[name], cudf_type(dtype), stream=stream)
    return _checked(found, result.tbl.num_rows(), schema, names)


def _frame(result: plc.io.TableWithMetadata, schema: pa.Schema, names: list[str]) -> Frame:
    return _checked(dict(zip(result.column_names(), result.columns, strict=True)), result.tbl.num_rows(), schema, names)


def _checked(found: dict[str, plc.Column], rows: int, schema: pa.Schema, names: list[str]) -> Frame:
    """`names` are the file's own for the schema's columns."""
    for field, name in zip(schema, names, strict=True):
        if name not in found or not has_type(found[name], field.type):
            raise Misread(f"column {field.name!r} did not come as {field.type}")
    return Frame(schema, tuple(found[name] for name in names), rows)
