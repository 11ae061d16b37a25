"""Parquet on the host, by pyarrow."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gdspipe import _types
from gdspipe._errors import DataError
from gdspipe._formats.columnar import Selection
from gdspipe._formats.parquet import conversions
from gdspipe._model import StrPath
from gdspipe._store import store

_FIRST_ROWS, _MOST_ROWS = 1024, 1 << 20
_QUICK_CODECS, _BARELY_SMALLER = ("snappy", "lz4"), 0.95  # Whoever chooses another codec wants small files.
_SAMPLE_ROWS = 4096  # If so many rows have under 1% of repeats, the column has over 200,000 values.
_WORST_BATCH_BYTES = 256 << 20
_SMALL_GROUP_BYTES = 256 << 20  # decoded, at worst
_PREFIX_BYTES = 16 << 10  # taken for the longest text where it cannot be found cheaply


@contextlib.contextmanager
def open_parquet(path: StrPath, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    """With a buffer, Arrow streams the pages of a column chunk, so a huge row group needs little memory."""
    with store.open_for_arrow(path) as file:
        yield pq.ParquetFile(
            file,
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )


def write_parquet(table: pa.Table, file: BinaryIO, codec: str) -> None:
    """Arrow would fill a dictionary for ids and measurements too, and then give up. Snappy is slowest on digests."""
    distinct = _distinct_samples(table)
    raw = {name for name, sample in distinct.items() if codec in _QUICK_CODECS and _barely_shrinks(sample, codec)}
    repeating = [name for name in table.column_names if name not in distinct] if distinct else True
    codecs = {name: "none" if name in raw else codec for name in table.column_names} if raw else codec
    pq.write_table(table, file, compression=codecs, use_dictionary=repeating, write_batch_size=8192)


def _distinct_samples(table: pa.Table) -> dict[str, pa.Array]:
    """Some values of each column of a large, flat table in which they hardly repeat."""
    if len(table) < _SAMPLE_ROWS * 16 or any(pa.types.is_nested(dtype) for dtype in table.schema.types):
        return {}
    columns = zip(table.column_names, table.slice(len(table) // 2, _SAMPLE_ROWS).columns, strict=True)
    samples = {name: column.unique() for name, column in columns if column.type.id in _types.SIMPLE_TYPES}
    return {name: sample for name, sample in samples.items() if len(sample) > 0.99 * _SAMPLE_ROWS}


def _barely_shrinks(sample: pa.Array, codec: str) -> bool:
    data = sample.buffers()[-1]
    return pa.compress(data, codec).size > _BARELY_SMALLER * data.size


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
        longest = {leaf: chunk.total_uncompressed_size for leaf, chunk in texts.items()}  # No value is longer.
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
    with store.open_for_arrow(path) as file:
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
    """A far date overflows in nanoseconds, but so does its product with 1000, so it does not count as having any."""
    return any(pc.any(pc.not_equal(pc.multiply(us, 1000), ns)).as_py() for us, ns in int96_values(micros, nanos))


def read_batches(selection: Selection, schema: pa.Schema, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    path, groups, layout = selection.source.file.path, selection.source.contents.groups, selection.source.layout
    expected, done = sum(groups[group].rows for group in selection.groups), 0
    kinds, stored = dict(layout.conversions), layout.stored(schema.names)
    with open_parquet(path) as file, contextlib.ExitStack() as stack:
        most = max(1, min(_WORST_BATCH_BYTES // widest_row(file, path, selection.groups, stored), _MOST_ROWS))
        old_times = [name for name in int96_columns(file) if name in stored]
        finer = stack.enter_context(open_parquet(path, "ns")) if old_times else None
        readers = [file.reader, *([finer.reader] if finer else [])]
        streams = [read_columns(file, selection.groups, stored, min(most, _FIRST_ROWS))]
        streams += [read_columns(finer, selection.groups, old_times, min(most, _FIRST_ROWS))] if finer else []
        indexed = any(kinds.get(name) == conversions.INDEX for name in schema.names)
        index = conversions.index_values(file.metadata, list(selection.groups)) if indexed else None
        for batch, *nanoseconds in zip(*streams, strict=True):
            columns = []
            for field, name in zip(schema, stored, strict=True):
                if (kind := kinds.get(field.name)) == conversions.INDEX and index is not None:
                    columns.append(pa.array(index[done : done + batch.num_rows]))
                    continue
                column = batch[name]
                column = _int96(name, column, nanoseconds[0][name], field.type) if name in old_times else column
                columns.append(conversions.converted(field.name, column, kind, field.type) if kind else column)
            expected, done = expected - batch.num_rows, done + batch.num_rows
            yield pa.record_batch(columns, names=stored) if columns else batch
            for reader in readers:  # The footer cannot tell how much dictionaries will expand.
                rows = batch.num_rows * batch_bytes // max(1, batch.get_total_buffer_size())
                reader.set_batch_size(max(1, min(rows, 64 * batch.num_rows, most)))
    if expected:
        raise DataError(f"its pages hold {abs(expected):,} rows {'fewer' if expected > 0 else 'more'} than its footer")


def _int96(name: str, micros: pa.Array, nanos: pa.Array, planned: pa.DataType) -> pa.Array:
    if planned != _types.standard(nanos.type):
        if not has_nanoseconds(micros, nanos):
            return micros
        raise DataError(f"column {name!r} has nanoseconds in later rows (--type '{name}=timestamp[ns]' keeps them)")
    limit = 2**63 // 1000 - 1
    if any(pc.any(pc.greater(pc.abs(us), limit)).as_py() for us, _ in int96_values(micros, nanos)):
        raise DataError(f"column {name!r} has both nanoseconds and dates too far for them (--columns leaves it out)")
    return nanos
