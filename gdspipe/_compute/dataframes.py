"""Our frames to and from the pandas and cuDF frames that users see."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from gdspipe._compute.protocol import Compute
from gdspipe._compute.types import holds_map, is_native, is_number, is_plain, simplest
from gdspipe._frame import Frame


def to_pandas(table: pa.Table) -> Any:
    """Integers and booleans get pandas' nullable types, so that a null never turns an id into a float."""
    import pandas as pd

    def nullable(dtype: pa.DataType) -> Any:
        if pa.types.is_integer(dtype):
            return pd.api.types.pandas_dtype(str(dtype).replace("int", "Int").replace("u", "U"))
        return pd.BooleanDtype() if pa.types.is_boolean(dtype) else None

    return table.to_pandas(types_mapper=nullable, ignore_metadata=True, use_threads=False).copy()


def from_pandas(frame: Any) -> pa.Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"it returned a {type(frame).__name__}, not a DataFrame")
    return simplified(pa.Table.from_pandas(frame, preserve_index=False, nthreads=1))


def keeping_maps(function: Callable[[Any], Any], fields: Iterable[pa.Field]) -> Callable[[Any], Any]:
    """pandas shows a map as a list of pairs, which would come back as a list. These fields' maps stay maps."""
    maps = [field for field in fields if holds_map(field.type)]

    def wrapped(given: Any) -> Any:
        import pandas as pd

        result = function(given)
        for field in maps if isinstance(result, pd.DataFrame) else ():
            with contextlib.suppress(KeyError, TypeError, pa.ArrowException):  # It is something else now.
                column = pa.array(result[field.name], field.type)
                result = result.assign(**{field.name: pd.arrays.ArrowExtensionArray(column)})
        return result

    return wrapped if maps else function


def simplified(table: pa.Table) -> pa.Table:
    return table.cast(pa.schema([(field.name, simplest(field.type)) for field in table.schema]))


def to_exact_pandas(table: pa.Table) -> Any:
    """What pandas would turn into Python objects, rounding the integers inside, keeps its Arrow type."""
    import pandas as pd

    def native(dtype: pa.DataType) -> bool:
        return dtype == pa.string() or (is_plain(dtype) and dtype != pa.date32())

    frame = to_pandas(table.select([field.name for field in table.schema if native(field.type)]))
    for place, field in enumerate(table.schema):
        if not native(field.type):
            frame.insert(place, field.name, pd.arrays.ArrowExtensionArray(table.column(place)))
    return frame


def cudf_holds(dtype: pa.DataType) -> bool:
    """A DataFrame would show binary as text, and cuDF cannot send Dask a struct that has text or a time zone."""
    inner = [dtype.field(place).type for place in range(dtype.num_fields)]
    if pa.types.is_struct(dtype) and any(field == pa.string() or getattr(field, "tz", None) for field in inner):
        return False
    return is_native(dtype) and not pa.types.is_binary(dtype) and all(map(cudf_holds, inner))


def _self_describing(dtype: pa.DataType) -> bool:
    """Whether cuDF can tell the type from the device column alone."""
    if pa.types.is_list(dtype):
        return is_number(dtype.value_type) or dtype.value_type == pa.string()
    return dtype == pa.string() or (is_plain(dtype) and not getattr(dtype, "tz", None))


def to_cudf(compute: Compute, frame: Frame) -> Any:
    """`cudf.DataFrame` works on the default stream, so it gets copies that are allocated, and so freed, there."""
    import cudf
    import cupy

    if compute.engine == "cpu":
        return cudf.DataFrame.from_arrow(compute.to_host(frame).combine_chunks())
    others = compute.to_host(frame.select([f.name for f in frame.schema if not _self_describing(f.type)]))
    cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Stream.null:
        try:
            columns = {
                field.name: cudf.Series.from_pylibcudf(column.copy())
                if _self_describing(field.type)
                else cudf.Series.from_arrow(others[field.name].combine_chunks())
                for field, column in zip(frame.schema, frame.columns, strict=True)
            }
            return cudf.DataFrame(columns)
        finally:
            cupy.cuda.Device().synchronize()  # before the lane frees what was copied
