"""Choose the row groups that a filter may match, and count the bytes that reading them takes."""

from __future__ import annotations

import contextlib

import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._engines.lane import Selection
from gdspipe._engines.reading import Reading
from gdspipe._expr import Stats
from gdspipe._model import Source
from gdspipe._sources import columnar


def select_groups(source: Source, names: list[str], reading: Reading) -> tuple[Selection, int, int]:
    """The groups to read, their stored bytes in these columns, and the rows of the groups left out."""
    layout, groups = source.contents.layout, source.contents.groups
    assert layout and layout.schema is not None
    chosen = range(len(groups))[source.piece.start : source.piece.stop]
    if layout.format == "orc" or not (reading.filter or len(names) < len(layout.schema)):
        stored = sum(groups[group].stored_bytes for group in chosen) * len(names) // max(1, len(layout.schema))
        return Selection(source, chosen), stored, 0

    with columnar.damage("Parquet"), columnar.open_parquet(source.file.path) as file:
        footer, paths = file.metadata, file.reader.column_paths
    named = dict(zip(layout.stored(names), names, strict=True))
    leaves = [place for place, path in enumerate(paths) if path[0] in named]
    tested = {*reading.filter.columns} - dict(layout.conversions).keys() if reading.filter else set()
    comparable = {
        name: leaf
        for leaf in ([] if reading.options.null else leaves)  # statistics take a --null value for a value
        if len(paths[leaf]) == 1
        and (name := named[paths[leaf][0]]) in tested
        and layout.schema.field(name).type == reading.schema.field(name).type
    }
    kept, stored, pruned = [], 0, 0
    for place in chosen:
        group = footer.row_group(place)
        stats = {name: _stats(group, leaf, reading.schema.field(name).type) for name, leaf in comparable.items()}
        if reading.filter and not reading.filter.may_match(stats):
            pruned += group.num_rows
        else:
            kept.append(place)
            stored += sum(group.column(leaf).total_compressed_size for leaf in leaves)
    return Selection(source, kept), stored, pruned


def _stats(group: pq.RowGroupMetaData, leaf: int, dtype: pa.DataType) -> Stats:
    chunk = group.column(leaf)
    found = chunk.statistics
    if found is None:
        return Stats()
    nulls = found.null_count if found.has_null_count else None
    if found.has_min_max and chunk.physical_type != "INT96" and not pa.types.is_float16(dtype):
        with contextlib.suppress(ValueError, OverflowError, pa.ArrowException):  # far dates, text cut mid-character
            return Stats(found.min, found.max, nulls, group.num_rows)
    return Stats(None, None, nulls, group.num_rows)
