"""Encode Parquet with cuDF, so that Arrow reads back exactly the frame's schema."""

import io
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pylibcudf as plc

from gdspipe._compute.types import carrier
from gdspipe._frame import Frame
from gdspipe._types import encode_schema, leaf_types

_Codec = plc.io.types.CompressionType
_CODECS = {"snappy": _Codec.SNAPPY, "zstd": _Codec.ZSTD, "lz4": _Codec.LZ4, "gzip": _Codec.GZIP, "none": _Codec.NONE}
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


def can_write(frame: Frame, codec: str, stream: Any) -> bool:
    """Whether cuDF keeps this schema, as shown once by a trial on one row."""
    key = (encode_schema(frame.schema), codec)
    if key not in _verdicts:
        kinds = _leaves(frame.schema)
        zoned = {leaf.tz is not None for leaf in kinds if pa.types.is_timestamp(leaf)}  # one flag serves a whole file
        fit = len(zoned) < 2 and not any(map(pa.types.is_duration, kinds))
        if fit := fit and plc.io.parquet.is_supported_write_parquet(_CODECS[codec]):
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
    metadata = plc.io.types.TableInputMetadata(table)
    for column, field in zip(metadata.column_metadata, frame.schema, strict=True):
        _describe(column, field)
    zoned = any(getattr(leaf, "tz", None) for leaf in _leaves(frame.schema))
    target = plc.io.SinkInfo([sink])
    options = (
        plc.io.parquet.ParquetWriterOptions.builder(target, table)
        .metadata(metadata)
        .key_value_metadata([{"ARROW:schema": encode_schema(frame.schema)}])
        .compression(_CODECS[codec])
        .utc_timestamps(zoned)
        .build()
    )
    plc.io.parquet.write_parquet(options, stream=stream)
    if sink.error:
        raise sink.error


def _leaves(schema: pa.Schema) -> Iterable[pa.DataType]:
    return leaf_types(carrier(pa.struct(schema))).values()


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
