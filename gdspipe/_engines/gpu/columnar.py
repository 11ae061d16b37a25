"""Decode Parquet and ORC with cuDF, which reads the chosen column chunks through KvikIO into device memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.gpu_library import cudf_type
from gdspipe._engines.gpu.parquet import decode_groups
from gdspipe._formats.columnar import Selection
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


def _parquet(parts: Sequence[Selection], schema: pa.Schema, stream: Any, limit: int | None) -> Iterator[Frame]:
    first, files = parts[0].source, [(part.source.file.path, part.groups) for part in parts]
    columns = [first.schema.get_field_index(name) for name in schema.names] if len(schema) < len(first.schema) else None
    missing = sum(part.source.contents.groups[group].rows for part in parts for group in part.groups)
    for result in decode_groups(files, columns, stream, limit=limit):
        found = dict(zip(result.column_names(), result.columns, strict=True))
        frame = _checked(found, result.tbl.num_rows(), schema, first.layout.stored(schema.names))
        missing -= frame.num_rows
        del result, found
        if missing and limit is None:  # The host can still take over, since no row has been passed on.
            break
        yield frame
        del frame
    if missing:
        raise Misread(f"{abs(missing)} rows too {'few' if missing > 0 else 'many'}")


def _orc(parts: Sequence[Selection], schema: pa.Schema, stream: Any, limit: int | None) -> Iterator[Frame]:
    (part,) = parts
    names = part.source.layout.stored(schema.names)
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
    yield _checked(found, result.tbl.num_rows(), schema, names)


class Decoder(NamedTuple):
    """`read` gives one frame or, with a limit of bytes, as many as keep the decoding of one file within it."""

    read: Callable[[Sequence[Selection], pa.Schema, Any, int | None], Iterator[Frame]]
    takes_several_files: bool


DECODERS = {"parquet": Decoder(_parquet, takes_several_files=True), "orc": Decoder(_orc, takes_several_files=False)}
"""By format. One that is not here is decoded on the host."""


def _checked(found: dict[str, plc.Column], rows: int, schema: pa.Schema, names: list[str]) -> Frame:
    """`names` are the file's own for the schema's columns."""
    for field, name in zip(schema, names, strict=True):
        if name not in found or not _has_type(found[name], field.type):
            raise Misread(f"column {field.name!r} did not come as {field.type}")
    return Frame(schema, tuple(found[name] for name in names), rows)


def _has_type(column: plc.Column, dtype: pa.DataType) -> bool:
    if column.type() != cudf_type(dtype):
        return False
    if pa.types.is_list(dtype):
        return _has_type(column.child(1), dtype.value_type)
    if pa.types.is_struct(dtype):
        children = column.children()
        return len(children) == dtype.num_fields and all(map(_has_type, children, (field.type for field in dtype)))
    return True
