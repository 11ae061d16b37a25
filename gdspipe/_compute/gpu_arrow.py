"""Columns between Arrow on the host and cuDF on the device, and between cuDF's two APIs."""

from collections.abc import Callable
from typing import Any

import cupy
import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.carriers import from_carrier, to_carrier
from gdspipe._compute.dataframes import simplified
from gdspipe._compute.types import is_number
from gdspipe._frame import Frame

_ARRAY_BYTES = 2**31 - 1


def upload(table: pa.Table, stream: Any) -> Frame:
    columns = []
    for column in table.columns:
        arrays = [to_carrier(array) for array in _few_arrays(column)]
        parts = [plc.Column.from_arrow(array, stream=stream) for array in arrays]
        stream.synchronize()  # The copies read `arrays`.
        columns.append(parts[0] if len(parts) == 1 else plc.concatenate.concatenate(parts, stream=stream))
    return Frame(table.schema, tuple(columns), table.num_rows)


def download(frame: Frame, stream: Any) -> pa.Table:
    columns = [
        pa.chunked_array(_download(column, field.type, stream), field.type)
        for field, column in zip(frame.schema, frame.columns, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=frame.schema)


def _few_arrays(column: pa.ChunkedArray) -> list[pa.Array]:
    if not len(column):
        return [pa.nulls(0, column.type)]
    if column.num_chunks == 1 or column.nbytes > _ARRAY_BYTES:
        return [chunk for chunk in column.chunks if len(chunk)]
    return [pa.concat_arrays(column.chunks)]


def _download(column: plc.Column, dtype: pa.DataType, stream: Any) -> list[pa.Array]:
    rows = column.size()
    if column.null_count() == rows:
        return [pa.nulls(rows, dtype)]
    if rows > 1 and _text_bytes(column) > _ARRAY_BYTES:
        halves = plc.copying.split(column, [rows // 2], stream=stream)
        return [array for half in halves for array in _download(half.copy(stream=stream), dtype, stream)]
    if column.offset():
        column = column.copy(stream=stream)
    array = column.to_arrow(stream=stream)
    stream.synchronize()
    return [from_carrier(array, dtype)]


def _text_bytes(column: plc.Column) -> int:
    if column.type().id() == plc.TypeId.STRING:
        return 0 if column.data() is None else column.data().size
    return max(map(_text_bytes, column.children()), default=0)


def call(function: Callable[[Any], Any], frame: Frame, stream: Any) -> Frame:
    """Run a function of a `cudf.DataFrame`.

    That API works on the default stream, so each side gets copies of its own and waits for the other. Columns whose
    type cuDF cannot tell from the device column alone travel through Arrow.
    """
    import cudf

    direct = {field.name: frame.column(field.name).copy(stream=stream) for field in frame.schema if _bare(field.type)}
    others = simplified(download(frame.select([name for name in frame.schema.names if name not in direct]), stream))
    stream.synchronize()
    with cupy.cuda.Stream.null:
        try:
            given = {name: cudf.Series.from_pylibcudf(column) for name, column in direct.items()}
            given |= {name: cudf.Series.from_arrow(others[name].combine_chunks()) for name in others.column_names}
            result = function(cudf.DataFrame({name: given[name] for name in frame.schema.names}))
            if not isinstance(result, cudf.DataFrame):
                raise TypeError(f"it returned a {type(result).__name__}, not a DataFrame")
            returned = {str(name): _exported(result[name].nans_to_nulls()) for name in result.columns}
        finally:
            cupy.cuda.Device().synchronize()
    output = Frame(pa.schema([]), (), len(result))
    for name, (dtype, column) in returned.items():
        if isinstance(column, plc.Column):
            output = output.with_column(name, dtype, column.copy(stream=stream))
        else:
            output = output.with_column(name, dtype, upload(pa.table([column], [name]), stream).columns[0])
    stream.synchronize()
    return output


def _bare(dtype: pa.DataType) -> bool:
    return is_number(dtype) or dtype in (pa.bool_(), pa.string()) or (pa.types.is_timestamp(dtype) and not dtype.tz)


def _exported(series: Any) -> tuple[pa.DataType, Any]:
    """The type of a Series, with its device column or else its Arrow one."""
    dtype = series.head(1).to_arrow().type
    if pa.types.is_large_string(dtype):
        dtype = pa.string()
    if _bare(dtype):
        return dtype, series.to_pylibcudf()[0]
    column = simplified(pa.table({"column": series.to_arrow()})).column(0)
    return column.type, column
