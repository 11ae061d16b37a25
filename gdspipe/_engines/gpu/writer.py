"""Encode Parquet with cuDF, so that Arrow reads back exactly the frame's schema."""

import functools
import io
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pylibcudf as plc

from gdspipe._compute.types import carrier, is_plain
from gdspipe._frame import Frame
from gdspipe._types import decode_schema, encode_schema, leaf_types

_Codec = plc.io.types.CompressionType
_CODECS = {"snappy": _Codec.SNAPPY, "zstd": _Codec.ZSTD, "lz4": _Codec.LZ4, "gzip": _Codec.GZIP, "none": _Codec.NONE}
_PAGE_BYTES, _PAGE_ROWS = 64 << 10, 10_000  # One warp compresses a page, so large ones leave most of the GPU idle.
_CHUNK_BYTES = 16 << 20
_LEAST_GROUP_ROWS, _MOST_GROUP_ROWS = 5000, 1_000_000  # cuDF's unit of rows, and its default
_verdicts: dict[tuple[str, str], bool] = {}


class _Sink(io.RawIOBase):
    """pylibcudf prints and forgets what a file's `write` raises, which would turn a full disk into a short file."""

    def __init__(self, file: Any) -> None:
        self._file, self._written = file, 0
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        if not self.error:
            try:
                self._file.write(data)
            except OSError as error:
                self.error = error
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written


class _Facts(NamedTuple):
    """What writing needs to know of a schema. With thousands of columns, that is worth keeping between parts."""

    encoded: str
    is_zoned: bool
    has_awkward_times: bool
    names: list[str]
    unbounded: list[int]  # the columns whose values have no fixed size
    special: list[tuple[int, pa.Field]]  # the columns that need more than a name, by position


@functools.lru_cache(16)
def _facts(encoded: str) -> _Facts:
    schema = decode_schema(encoded)
    leaves = leaf_types(carrier(pa.struct(schema))).values()
    zoned = {leaf.tz is not None for leaf in leaves if pa.types.is_timestamp(leaf)}  # One flag serves a whole file.
    awkward = len(zoned) > 1 or any(map(pa.types.is_duration, leaves))
    special = [(n, field) for n, field in enumerate(schema) if not (is_plain(field.type) or field.type == pa.string())]
    unbounded = [n for n, dtype in enumerate(schema.types) if not is_plain(dtype)]
    return _Facts(encoded, True in zoned, awkward, schema.names, unbounded, special)


def can_write(frame: Frame, codec: str, stream: Any) -> bool:
    """Whether cuDF keeps this schema, as shown once by a trial on one row."""
    key = (encode_schema(frame.schema), codec)
    if key not in _verdicts:
        if fit := not _facts(key[0]).has_awkward_times and plc.io.parquet.is_supported_write_parquet(_CODECS[codec]):
            (first,) = plc.copying.slice(plc.Table(frame.columns), [0, 1], stream=stream)
            trial = io.BytesIO()
            try:
                write(Frame(frame.schema, tuple(first.columns()), 1), trial, codec, stream)
                fit = pq.read_schema(pa.BufferReader(trial.getvalue())).equals(frame.schema)
            except (RuntimeError, ValueError, OSError):  # cuDF refuses the schema, or Arrow refuses the file.
                fit = False
        _verdicts[key] = fit
    return _verdicts[key]


def write(frame: Frame, file: Any, codec: str, stream: Any) -> None:
    table, sink = plc.Table(frame.columns), _Sink(file)
    metadata, facts = plc.io.types.TableInputMetadata(table), _facts(encode_schema(frame.schema))
    columns = metadata.column_metadata
    for column, name in zip(columns, facts.names, strict=True):
        column.set_name(name).set_nullability(True)
    for place, field in facts.special:
        _describe(columns[place], field)
    target = plc.io.SinkInfo([sink])
    options = (
        plc.io.parquet.ParquetWriterOptions.builder(target, table)
        .metadata(metadata)
        .key_value_metadata([{"ARROW:schema": facts.encoded}])
        .compression(_CODECS[codec])
        .utc_timestamps(facts.is_zoned)
        .row_group_size_rows(_group_rows([frame.columns[place] for place in facts.unbounded]))
        .build()
    )
    options.set_max_page_size_bytes(_PAGE_BYTES)
    options.set_max_page_size_rows(_PAGE_ROWS)
    plc.io.parquet.write_parquet(options, stream=stream)
    if sink.error:
        raise sink.error


def _group_rows(columns: list[plc.Column]) -> int:
    """Few enough rows to keep each column chunk small.

    cuDF gathers a chunk with one block of threads, and passes it through a pinned buffer. Large ones exhaust its pinned
    pool, and every allocation outside that pool stops the whole GPU.
    """

    def row_bytes(column: plc.Column) -> float:
        whole_rows = column.child(0).size() if column.num_children() else 0  # A slice has its parent's buffers.
        return column.device_buffer_size() / max(1, column.size(), whole_rows)

    rows = int(_CHUNK_BYTES / max([1.0, *map(row_bytes, columns)]))
    return min(max(rows, _LEAST_GROUP_ROWS), _MOST_GROUP_ROWS)


def _describe(column: Any, field: pa.Field) -> None:
    """A fixed-size list is written as a list, and Arrow restores it from the schema that goes with the file."""
    column.set_name(field.name).set_nullability(True)
    dtype = getattr(field.type, "storage_type", field.type)
    if pa.types.is_map(dtype):
        column.set_list_column_as_map()
        _describe(column.child(1), dtype.field(0))
        column.child(1).child(0).set_nullability(False)
    elif pa.types.is_list(dtype) or pa.types.is_fixed_size_list(dtype):
        _describe(column.child(1), dtype.value_field)
    elif pa.types.is_struct(dtype):
        for place, child in enumerate(dtype):
            _describe(column.child(place), child)
    elif pa.types.is_decimal128(dtype):
        column.set_decimal_precision(dtype.precision)
    elif pa.types.is_binary(carrier(dtype)):
        column.set_output_as_binary(True)
