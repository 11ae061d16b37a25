"""Decode Parquet and ORC with cuDF, which reads the chosen column chunks through KvikIO into device memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.gpu_library import cudf_type
from gdspipe._engines.gpu.decoded import Misread, as_planned
from gdspipe._engines.gpu.parquet import decode_groups
from gdspipe._formats.columnar import Selection
from gdspipe._formats.parquet.int96 import disguised_footer
from gdspipe._frame import Frame
from gdspipe._model import Source

_MOST_ROWS = 1 << 29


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
    footers = [_disguised_footer(part.source) for part in parts] if first.layout.int96 else []
    for result in decode_groups(files, columns, stream, limit=limit, footers=footers):
        found = dict(zip(result.column_names(), result.columns, strict=True))
        frame = as_planned(found, result.tbl.num_rows(), schema, first.layout.stored(schema.names), stream)
        missing -= frame.num_rows
        del result, found
        if missing and limit is None:  # The host can still take over, since no row has been passed on.
            break
        yield frame
        del frame
    if missing:
        raise Misread(f"{abs(missing)} rows too {'few' if missing > 0 else 'many'}")


def _disguised_footer(source: Source) -> bytes:
    if footer := disguised_footer(source.file.path, source.file.size, source.layout.int96):
        return footer
    raise Misread("its INT96 columns are declared in an unusual way")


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
    yield as_planned(found, result.tbl.num_rows(), schema, names, stream)


class Decoder(NamedTuple):
    """`read` gives one frame or, with a limit of bytes, as many as keep the decoding of one file within it."""

    read: Callable[[Sequence[Selection], pa.Schema, Any, int | None], Iterator[Frame]]
    takes_several_files: bool


DECODERS = {"parquet": Decoder(_parquet, takes_several_files=True), "orc": Decoder(_orc, takes_several_files=False)}
"""By format. One that is not here is decoded on the host."""
