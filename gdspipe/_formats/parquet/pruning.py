"""Choose the row groups that a filter may match, and count the bytes that reading them takes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._expr import Stats
from gdspipe._formats.columnar import Selection, damage
from gdspipe._formats.parquet.host import open_parquet
from gdspipe._formats.reading import Reading


def prune(every: Selection, names: Sequence[str], reading: Reading) -> Selection:
    source, layout = every.source, every.source.layout
    with damage("Parquet"), open_parquet(source.file.path) as file:
        footer, paths = file.metadata, file.reader.column_paths
    named = dict(zip(layout.stored(names), names, strict=True))
    leaves = [place for place, path in enumerate(paths) if path[0] in named]
    tested = {*reading.filter.columns} - dict(layout.conversions).keys() if reading.filter else set()
    comparable = {
        name: leaf
        for leaf in ([] if reading.options.null else leaves)  # Statistics count a --null marker as a value.
        if len(paths[leaf]) == 1
        and (name := named[paths[leaf][0]]) in tested
        and source.schema.field(name).type == reading.schema.field(name).type
    }
    kept, stored, pruned = [], 0, 0
    for place in every.groups:
        group = footer.row_group(place)
        stats = {name: _stats(group, leaf, reading.schema.field(name).type) for name, leaf in comparable.items()}
        if reading.filter and not reading.filter.may_match(stats):
            pruned += group.num_rows
        else:
            kept.append(place)
            stored += sum(group.column(leaf).total_compressed_size for leaf in leaves)
    return Selection(source, kept, stored, pruned)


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
