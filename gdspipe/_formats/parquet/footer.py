"""What the footer of a Parquet file says: its schema, its row groups, and whether cuDF may decode it."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._compute import gpu_holds, holds_map, is_native
from gdspipe._expr import Stats
from gdspipe._formats.columnar import Selection, damage, require_distinct, type_trouble, with_host_columns
from gdspipe._formats.parquet import conversions
from gdspipe._formats.parquet.host import has_nanoseconds, int96_columns, open_parquet, read_columns
from gdspipe._formats.parquet.template import FooterTemplate, Sizes
from gdspipe._formats.reading import Reading
from gdspipe._model import Contents, Group, Layout
from gdspipe._types import SIMPLE_TYPES

_MOST_FOOTER_BYTES = 1 << 20  # A larger one gets no template, since twice its size is read from every file.
_GPU_CODECS = {"UNCOMPRESSED", "SNAPPY", "ZSTD", "LZ4", "LZ4_RAW", "GZIP"}
_WHOLE_GZIP_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "DuckDB", "Polars", "cudf")


def bytes_after_rows(metadata: pq.FileMetaData, size: int) -> int:
    """How much of a file of this size is its footer and page indexes."""
    if not metadata.num_row_groups:
        return size
    last, after = metadata.row_group(metadata.num_row_groups - 1), size
    for chunk in map(last.column, reversed(range(last.num_columns))):
        end = (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size
        if (after := min(after, size - end)) <= metadata.serialized_size + 8:  # There is no index.
            break
    return after


def byte_ranges(
    metadata: pq.FileMetaData, size: int, groups: Iterable[int], leaves: Sequence[int]
) -> list[tuple[int, int]]:
    """What a reader of these column chunks looks at. It reads a little past the chunks of some old writers."""
    ranges = [(0, 4), (size - max(bytes_after_rows(metadata, size), metadata.serialized_size + 8), size)]
    for chunk in (group.column(leaf) for group in map(metadata.row_group, groups) for leaf in leaves):
        start = min(offset for offset in (chunk.dictionary_page_offset, chunk.data_page_offset, size) if offset)
        ranges.append((start, start + chunk.total_compressed_size + 100))
    return ranges


def contents_of(layout: Layout, size: int, sizes: Sizes, leaves: int) -> Contents:
    """The file's bytes are shared among its groups as their uncompressed ones are."""
    total, left, groups = sum([uncompressed for _, uncompressed in sizes]), size, []
    for place, (rows, uncompressed) in enumerate(sizes, 1):
        share = left if place == len(sizes) else uncompressed * size // total if total else size // len(sizes)
        groups.append(Group(rows, share, max(uncompressed, share) + 8 * rows * leaves))
        left -= share
    return Contents(layout, 0, tuple(groups), bool(groups))


def template_of(file: pa.NativeFile, footer: pq.FileMetaData, sizes: Sizes) -> FooterTemplate | None:
    length = int.from_bytes(file.read_at(4, file.size() - 8), "little")
    if not (sizes and footer.num_columns) or length > _MOST_FOOTER_BYTES:
        return None
    stored = file.read_at(length, file.size() - 8 - length)
    return FooterTemplate.of(stored, sizes, footer.row_group(0).column(0).compression, footer.num_columns)


def layout_of(
    path: str, schema: pa.Schema, footer: pq.FileMetaData, paths: list[list[str]], nanoseconds: set[str]
) -> Layout:
    leaves = [footer.schema.column(place) for place in range(footer.num_columns)]
    if int96 := tuple(leaf.name for leaf in leaves if leaf.physical_type == "INT96"):
        with open_parquet(path) as file, open_parquet(path, "ns") as finer:
            names, groups = int96_columns(file), range(file.num_row_groups)
            micros, nanos = (next(read_columns(one, groups, names, 8192), None) for one in (file, finer))
            for name in names:
                if name in nanoseconds or (micros and nanos and has_nanoseconds(micros[name], nanos[name])):
                    schema = schema.set(schema.get_field_index(name), finer.schema_arrow.field(name))
    schema, needed = conversions.with_meanings(require_distinct(schema), footer, paths)
    reasons = [(name, f"is a {kind}") for name, kind in needed], type_trouble(schema, _cudf_decodes)
    maps = {field.name for field in schema if holds_map(field.type)}
    by_leaf = ((name, _leaf_trouble(leaf, is_map=name in maps)) for (name, *_), leaf in zip(paths, leaves, strict=True))
    layout = Layout("parquet", schema=schema, conversions=needed, int96=int96)
    return with_host_columns(layout, itertools.chain(*reasons, by_leaf))


def _cudf_decodes(dtype: pa.DataType) -> bool:
    """Whether cuDF gives this type as its carrier, or as bytes that our kernels make that of."""
    if dtype.id in SIMPLE_TYPES:
        return True
    if isinstance(dtype, pa.BaseExtensionType):
        return _cudf_decodes(dtype.storage_type)
    inner = [dtype.field(place).type for place in range(dtype.num_fields)]
    return gpu_holds(dtype) and all(map(_cudf_decodes, inner)) if inner else is_native(dtype) or dtype == pa.float16()


def with_null_types(
    layout: Layout, groups: list[pq.RowGroupMetaData], paths: list[list[str]], names: tuple[str, ...]
) -> Layout:
    """Those of the named columns that the footer proves to hold no value become of the null type."""
    schema, filled = layout.schema, [group for group in groups if group.num_rows]
    assert schema is not None
    for leaf, path in enumerate(paths):
        if path[0] in names and (len(path) == 1 or not filled):
            counts = ((group.column(leaf).statistics, group.num_rows) for group in filled)
            if all(stats is not None and stats.has_null_count and stats.null_count == rows for stats, rows in counts):
                schema = schema.set(schema.get_field_index(path[0]), pa.field(path[0], pa.null()))
    return layout if schema is layout.schema else dataclasses.replace(layout, schema=schema)


def why_not_cudf(footer: pq.FileMetaData, leaves: Sequence[int]) -> str | None:
    """Why cuDF must not decode these leaf columns of a file just as they are stored."""
    for leaf, codec in zip(leaves, codec_trouble(footer, leaves), strict=True):
        column = footer.schema.column(leaf)
        old_time = "has INT96 timestamps, whose far dates cuDF wraps" if column.physical_type == "INT96" else None
        if reason := old_time or _leaf_trouble(column) or codec:
            return f"its column {column.path!r} {reason}"
    return None


def _leaf_trouble(column: pq.ColumnSchema, *, is_map: bool = False) -> str | None:
    if column.max_repetition_level > column.path.count(".list.") + is_map * column.path.count(".key_value."):
        return "has lists or maps in an old form, which cuDF does not read reliably"
    if column.physical_type == "BYTE_ARRAY" and column.converted_type == "DECIMAL":
        return "has decimals of varying lengths"
    return None


def codec_trouble(footer: pq.FileMetaData, leaves: Iterable[int]) -> Iterator[str | None]:
    """For each leaf column, why cuDF must not unpack it."""
    group = footer.row_group(0) if footer.num_row_groups else None
    trusted = (footer.created_by or "").startswith(_WHOLE_GZIP_WRITERS)
    for codec in (group.column(leaf).compression if group else "UNCOMPRESSED" for leaf in leaves):
        if codec not in _GPU_CODECS:
            yield "has a codec that cuDF lacks"
        elif codec == "GZIP" and not trusted:
            yield "may have gzip pages of several members, which cuDF misreads"
        else:
            yield None


def prune(every: Selection, names: Sequence[str], reading: Reading) -> Selection:
    """Those of the groups that the filter may match, with the bytes that these columns take in them."""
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
