"""What all GPU code shares: cuDF's name for an Arrow type, and our compiled kernels."""

import functools
import threading
from typing import Any

import cupy
import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute.kernels import COMPILER_OPTIONS

_compiling = threading.Lock()


@functools.cache
def cudf_type(dtype: pa.DataType) -> plc.DataType:
    if pa.types.is_nested(dtype):
        return plc.DataType(plc.TypeId.LIST if pa.types.is_list(dtype) else plc.TypeId.STRUCT)
    if pa.types.is_timestamp(dtype):
        dtype = pa.timestamp(dtype.unit)
    return plc.DataType.from_arrow(pa.string() if pa.types.is_binary(dtype) else dtype)


def compiled(source: str, name: str) -> Any:
    """A kernel of this source, which is compiled once however many lanes ask."""
    with _compiling:
        return _module(source).get_function(name)


@functools.cache
def _module(source: str) -> Any:
    return cupy.RawModule(code=source, options=COMPILER_OPTIONS)
