"""Arrow tables to and from the pandas frames that users see."""

from typing import Any

import pyarrow as pa

from gdspipe._compute.types import simplest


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


def simplified(table: pa.Table) -> pa.Table:
    return table.cast(pa.schema([(field.name, simplest(field.type)) for field in table.schema]))
