"""What the footer of a Parquet or ORC file says."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gdspipe._errors import DataError
from gdspipe._model import Contents, Group, Layout, ReadOptions
from gdspipe._sources import conversions
from gdspipe._sources.footers import Likeness, Sizes
from gdspipe._types import parse_type
from gdspipe._words import counted

_MOST_FOOTER_BYTES = 256 << 10  # for a likeness, since twice as much is then read of every file
_SMALL_GROUP_BYTES = 256 << 20  # decoded, at worst
_PREFIX_BYTES = 16 << 10  # taken for the longest text where it cannot be found cheaply
_INT96 = "cuDF wraps far dates in INT96 timestamps"
_HIVE_EVENT = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]
_GPU_CODECS = {"UNCOMPRESSED", "SNAPPY", "ZSTD", "LZ4", "LZ4_RAW", "GZIP"}
_WHOLE_GZIP_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "DuckDB", "Polars", "cudf")


@contextlib.contextmanager
def damage(kind: str) -> Iterator[None]:
    """Turn what Arrow raises for a broken file into a fault of the data. A disk's error has a number, and passes."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        if "out of range for nanosecond" in str(error):
            raise DataError(
                "it has a timestamp outside the years 1678 to 2261, which Arrow cannot read from ORC "
                "(--columns leaves the column out; Parquet has no such limit)"
            ) from None
        cause = " ".join(str(error).split()).removeprefix("Could not open Parquet input source '<Buffer>': ")
        raise DataError(f"it is damaged or cut short as {kind} ({cause[:200]})") from None


@contextlib.contextmanager
def open_parquet(path: str, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    """With a buffer, Arrow streams the pages of a column chunk, so a huge row group needs little memory."""
    with pa.OSFile(os.fsencode(path)) as file:
        yield pq.ParquetFile(
            file,
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )


def int96_columns(file: pq.ParquetFile) -> list[str]:
    """Columns with the old timestamp type, which has both far dates and nanoseconds. Arrow's types have either."""
    leaves, paths = file.metadata.schema, file.reader.column_paths
    return list(dict.fromkeys(path[0] for n, path in enumerate(paths) if leaves.column(n).physical_type == "INT96"))


def read_columns(file: pq.ParquetFile, groups: Iterable[int], names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    """By leaf number, since Arrow takes a dot in a name for a path."""
    wanted = set(names)
    leaves = [place for place, path in enumerate(file.reader.column_paths) if path[0] in wanted]
    return file.reader.iter_batches(rows, list(groups), leaves, use_threads=False)


def widest_row(file: pq.ParquetFile, path: str, groups: Iterable[int], names: list[str]) -> int:
    """The most bytes that a row of these columns is likely to take. A few stored bytes can repeat a very long text."""
    wanted, footer, widest = set(names), file.metadata, 1
    leaves = [place for place, parts in enumerate(file.reader.column_paths) if parts[0] in wanted]
    for place in groups:
        group, size = footer.row_group(place), 0
        if not group.num_rows:
            continue
        chunks = {leaf: group.column(leaf) for leaf in leaves}
        texts = {leaf: chunk for leaf, chunk in chunks.items() if chunk.physical_type == "BYTE_ARRAY"}
        longest = {leaf: chunk.total_uncompressed_size for leaf, chunk in texts.items()}  # no value can be longer
        if sum(chunk.num_values * longest[leaf] for leaf, chunk in texts.items()) > _SMALL_GROUP_BYTES:
            longest = _longest_repeats(path, footer, place, texts)
        for leaf, chunk in chunks.items():
            size += chunk.num_values * (8 + longest.get(leaf, 0)) + chunk.total_uncompressed_size
        widest = max(widest, size // group.num_rows)
    return widest


def _longest_repeats(
    path: str, footer: pq.FileMetaData, group: int, chunks: dict[int, pq.ColumnChunkMetaData]
) -> dict[int, int]:
    """For each column, the longest text that its encoding can repeat at almost no cost."""
    longest = {leaf: _PREFIX_BYTES for leaf, chunk in chunks.items() if "DELTA_BYTE_ARRAY" in chunk.encodings}
    coded = [leaf for leaf, chunk in chunks.items() if any("DICTIONARY" in name for name in chunk.encodings)]
    with pa.OSFile(os.fsencode(path)) as file:
        reader = pq.ParquetReader()
        reader.open(file, metadata=footer, read_dictionary=coded, buffer_size=1 << 20, pre_buffer=False)
        for leaf in coded:
            for column in next(reader.iter_batches(64, [group], [leaf], use_threads=False)).columns:
                while pa.types.is_nested(column.type):
                    column = column.field(0) if pa.types.is_struct(column.type) else column.values
                known = pa.types.is_dictionary(column.type) and len(column.dictionary)
                longest[leaf] = pc.max(pc.binary_length(column.dictionary)).as_py() if known else _PREFIX_BYTES
    return longest


def int96_values(micros: pa.Array, nanos: pa.Array) -> Iterator[tuple[pa.Array, pa.Array]]:
    """The INT96 values at any depth of a column that was read in both units, as integers."""
    if micros.type == nanos.type:
        return
    if pa.types.is_timestamp(micros.type):
        yield micros.cast(pa.int64()), nanos.cast(pa.int64())
    elif pa.types.is_struct(micros.type):
        for pair in zip(micros.flatten(), nanos.flatten(), strict=True):
            yield from int96_values(*pair)
    else:
        yield from int96_values(micros.values, nanos.values)


def has_nanoseconds(micros: pa.Array, nanos: pa.Array) -> bool:
    """A far date wraps in nanoseconds, and wraps alike in the product."""
    return any(pc.any(pc.not_equal(pc.multiply(us, 1000), ns)).as_py() for us, ns in int96_values(micros, nanos))


class ParquetInspector:
    """Files of one dataset mostly share a schema, and comparing one is far quicker than converting it."""

    def __init__(self, options: ReadOptions) -> None:
        self._nanoseconds = {name for name, dtype in options.types if parse_type(dtype) == pa.timestamp("ns")}
        self._names = options.names
        self._last: tuple[pq.ParquetSchema, dict[bytes, bytes] | None, Layout, list[int]] | None = None
        self._alike: tuple[Likeness, Layout] | None = None
        self._unlike = 0  # files since one was recognised

    @property
    def end_bytes(self) -> int:
        """How much of a file's end `recognise` needs."""
        return self._alike[0].length if self._alike else 4

    def recognise(self, end: bytes, size: int) -> Contents | None:
        """The contents of a file whose footer is like one that was inspected."""
        if not (self._alike and (sizes := self._alike[0].measure(end))):
            return None
        self._unlike = 0
        return _contents(self._alike[1], size, sizes, self._alike[0].leaves)

    def inspect(self, path: str, size: int, disputed: tuple[str, ...]) -> Contents:
        with damage("Parquet"), pa.OSFile(os.fsencode(path)) as file:
            reader = pq.ParquetReader()
            reader.open(file, coerce_int96_timestamp_unit="us", arrow_extensions_enabled=True)
            footer = reader.metadata
            groups = [footer.row_group(place) for place in range(footer.num_row_groups)]
            sizes = [(group.num_rows, group.total_byte_size) for group in groups]
            about, paths = footer.metadata, reader.column_paths
            if not (self._last and self._last[1] == about and self._last[0].equals(footer.schema)):
                layout = _parquet_layout(path, reader.schema_arrow, footer, paths, self._nanoseconds)
                self._last = footer.schema, about, layout, conversions.julian_leaves(footer)
            layout, julian = self._last[2:]
            if old := dict.fromkeys(paths[leaf][0] for leaf in julian if conversions.may_be_julian(footer, leaf)):
                added = tuple((name, conversions.JULIAN) for name in old)
                cause = layout.host_only or "its early dates are in Spark's old calendar"
                layout = dataclasses.replace(layout, conversions=layout.conversions + added, host_only=cause)
            if not layout.host_only and (reason := _codec_trouble(footer, range(footer.num_columns))):
                layout = dataclasses.replace(layout, host_only=reason)
            if disputed:
                layout = _without_void_types(layout, groups, paths, disputed)
            layout = _renamed(layout, self._names)
            plain = not (disputed or layout.host_only or julian)
            if plain and self._worth_learning() and (likeness := _likeness(file, footer, sizes)):
                self._alike = likeness, layout
        return _contents(layout, size, sizes, footer.num_columns)

    def _worth_learning(self) -> bool:
        """Ever more seldom, while no two footers are alike."""
        self._unlike += 1
        return self._unlike.bit_count() == 1


def _contents(layout: Layout, size: int, sizes: Sizes, leaves: int) -> Contents:
    """The file's bytes are shared among its groups as their uncompressed ones are."""
    total, left, groups = sum([uncompressed for _, uncompressed in sizes]), size, []
    for place, (rows, uncompressed) in enumerate(sizes, 1):
        share = left if place == len(sizes) else uncompressed * size // total if total else size // len(sizes)
        groups.append(Group(rows, share, max(uncompressed, share) + 8 * rows * leaves))
        left -= share
    return Contents(layout, 0, tuple(groups), True)


def _likeness(file: pa.NativeFile, footer: pq.FileMetaData, sizes: Sizes) -> Likeness | None:
    length = int.from_bytes(file.read_at(4, file.size() - 8), "little")
    if not (sizes and footer.num_columns) or length > _MOST_FOOTER_BYTES:
        return None
    stored = file.read_at(length, file.size() - 8 - length)
    return Likeness.of(stored, sizes, footer.row_group(0).column(0).compression, footer.num_columns)


def _parquet_layout(
    path: str, schema: pa.Schema, footer: pq.FileMetaData, paths: list[list[str]], nanoseconds: set[str]
) -> Layout:
    reason = _schema_trouble([footer.schema.column(place) for place in range(footer.num_columns)])
    if reason == _INT96:
        with open_parquet(path) as file, open_parquet(path, "ns") as finer:
            names, groups = int96_columns(file), range(file.num_row_groups)
            micros, nanos = (next(read_columns(one, groups, names, 8192), None) for one in (file, finer))
            for name in names:
                if name in nanoseconds or (micros and nanos and has_nanoseconds(micros[name], nanos[name])):
                    schema = schema.set(schema.get_field_index(name), finer.schema_arrow.field(name))
    schema, needed = conversions.with_meanings(_distinct(schema), footer, paths)
    reason = reason or next((f"its column {name!r} is a {kind}" for name, kind in needed), None)
    return Layout("parquet", schema=schema, host_only=reason, conversions=needed)


def _renamed(layout: Layout, names: tuple[str, ...] | None) -> Layout:
    """`--names` goes by position, as for the `_col0`, `_col1`... of Hive. A file that has those names keeps its own."""
    assert layout.schema is not None
    own = layout.schema.names
    if not names or set(own) <= set(names) or set(names) <= set(own):
        return layout
    if len(own) != len(names):
        raise DataError(f"it has {counted(len(own), 'column')}, but --names gives {len(names)}")
    if moved := [name for name, old in zip(names, own, strict=True) if name != old and name in own]:
        raise DataError(f"its column {moved[0]!r} is not where --names has it")
    schema = pa.schema([field.with_name(name) for field, name in zip(layout.schema, names, strict=True)])
    needed = tuple((names[own.index(name)], kind) for name, kind in layout.conversions)
    return dataclasses.replace(layout, schema=schema, stored_names=tuple(own), conversions=needed)


def _without_void_types(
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


def metadata_bytes(path: str, layout: Layout, size: int) -> int:
    """The bytes after a file's last row group or stripe: its footer, statistics and page indexes."""
    if layout.format == "orc":
        import pyarrow.orc

        with damage("ORC"):
            return size - pyarrow.orc.ORCFile(path).content_length
    with damage("Parquet"), pa.OSFile(os.fsencode(path)) as file:
        footer = pq.read_metadata(file)
    group = footer.row_group(footer.num_row_groups - 1)
    chunks = (group.column(leaf) for leaf in range(group.num_columns))
    return size - max((c.dictionary_page_offset or c.data_page_offset) + c.total_compressed_size for c in chunks)


def why_not_cudf(footer: pq.FileMetaData, leaves: Sequence[int]) -> str | None:
    """Why cuDF must not decode these leaf columns of a file."""
    return _schema_trouble([footer.schema.column(leaf) for leaf in leaves]) or _codec_trouble(footer, leaves)


def _schema_trouble(columns: Sequence[pq.ColumnSchema]) -> str | None:
    if any(column.physical_type == "INT96" for column in columns):
        return _INT96
    if any(column.max_repetition_level and ".list." not in column.path for column in columns):
        return "its lists or maps are not in the form that cuDF reads reliably"
    if any(column.physical_type == "BYTE_ARRAY" and column.converted_type == "DECIMAL" for column in columns):
        return "its decimals have varying lengths"
    return None


def _codec_trouble(footer: pq.FileMetaData, leaves: Sequence[int]) -> str | None:
    if not footer.num_row_groups:
        return None
    group, writer = footer.row_group(0), footer.created_by or ""
    codecs = {group.column(leaf).compression for leaf in leaves}
    if codecs - _GPU_CODECS:
        return "cuDF lacks its codec"
    if "GZIP" in codecs and not writer.startswith(_WHOLE_GZIP_WRITERS):
        return "cuDF misreads gzip pages of several members, which its writer may make"
    return None


def inspect_orc(path: str, size: int, options: ReadOptions) -> Contents:
    import pyarrow.orc

    with damage("ORC"):
        file = pyarrow.orc.ORCFile(path)
        schema, stripes, rows = _distinct(file.schema.remove_metadata()), file.nstripes, file.nrows
        if schema.names == _HIVE_EVENT:
            raise DataError("it holds the inserts and deletes of a Hive transactional table, and not that table's rows")
        reason = None
        if file.file_version not in ("0.11", "0.12"):
            reason = "cuDF misreads this pre-release version of ORC"
        elif "timestamp" in str(schema):
            reason = "cuDF and Arrow treat ORC's time zones differently"
    ends = [size * (place + 1) // stripes for place in range(stripes)]  # Arrow does not tell each stripe's size
    shares = [stop - start for start, stop in zip([0, *ends], ends, strict=False)]
    groups = tuple(Group(rows // stripes, share, 4 * share + 8 * len(schema) * rows // stripes) for share in shares)
    layout = _renamed(Layout("orc", schema=schema, host_only=reason), options.names)
    return Contents(layout, groups=groups, cuttable=True)


def _distinct(schema: pa.Schema) -> pa.Schema:
    if len(set(schema.names)) < len(schema):
        twice = next(name for name in schema.names if schema.names.count(name) > 1)
        raise DataError(f"it has two columns named {twice!r}, and files are matched by column name")
    return schema
