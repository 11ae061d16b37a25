"""What all GPU code shares: cuDF's name for an Arrow type, and the compiling and launching of our kernels."""

import functools
import threading
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc
import rmm

from gdspipe._compute.kernels import COMPILER_OPTIONS, source_of
from gdspipe._compute.types import carrier
from gdspipe._types import SIMPLE_TYPES

BLOCK = 256  # threads
_compiling: dict[str, threading.RLock] = {}  # by source


def cudf_type(dtype: pa.DataType) -> plc.DataType:
    if dtype.id in SIMPLE_TYPES:
        return _simple_type(dtype.id)
    dtype = carrier(dtype)
    if pa.types.is_nested(dtype):
        return plc.DataType(plc.TypeId.LIST if pa.types.is_list(dtype) else plc.TypeId.STRUCT)
    if pa.types.is_timestamp(dtype):
        dtype = pa.timestamp(dtype.unit)
    return _simple_type(dtype.id) if dtype.id in SIMPLE_TYPES else plc.DataType.from_arrow(dtype)


@functools.cache
def _simple_type(id: int) -> plc.DataType:
    return plc.DataType.from_arrow(pa.string() if SIMPLE_TYPES[id] == pa.binary() else SIMPLE_TYPES[id])


@functools.cache
def compile_in_turn() -> None:
    """Let one lane compile each of CuPy's own kernels, while the others wait to find it in CuPy's cache.

    Otherwise every lane compiles it, and NVRTC serves them one after another. CuPy has no public hook for this.
    """
    if not (compile_module := getattr(cupy.cuda.compiler, "_compile_module_with_cache", None)):
        return

    def in_turn(source: str, *arguments: Any, **options: Any) -> Any:
        with _compiling.setdefault(source, threading.RLock()):
            return compile_module(source, *arguments, **options)

    cupy.cuda.compiler._compile_module_with_cache = in_turn


def compiled(source: str, name: str) -> Any:
    """A kernel of this source, which is compiled once however many lanes ask."""
    with _compiling.setdefault(source, threading.RLock()):
        return _module(source).get_function(name)


@functools.cache
def kernel(module: str, name: str) -> Any:
    """A kernel of one of `kernels.MODULES`."""
    return compiled(source_of(module), name)


@functools.cache
def _module(source: str) -> Any:
    return cupy.RawModule(code=source, options=COMPILER_OPTIONS)


def array_of(column: plc.Column, dtype: np.dtype, size: int, offset: int) -> cupy.ndarray:
    """A column's data as an array, which keeps the column alive."""
    if not size:
        return cupy.empty(0, dtype)
    memory = cupy.cuda.UnownedMemory(column.data().ptr, column.data().size, column, cupy.cuda.runtime.getDevice())
    return cupy.ndarray((size,), dtype, cupy.cuda.MemoryPointer(memory, offset * dtype.itemsize))


def address(span: Any) -> int:
    return span.ptr if span is not None and span.size else 0


def mask_address(column: plc.Column) -> int:
    return column.null_mask().ptr if column.null_count() else 0


def key_arguments(keys: plc.Column) -> tuple[int, int, int, int]:
    """The `KEYS` of keys.cu."""
    if not keys.num_children():
        return address(keys.data()), 0, 0, mask_address(keys)
    offsets = keys.child(0)
    width = plc.types.size_of(offsets.type())
    return address(keys.data()), address(offsets.data()) + offsets.offset() * width, width, mask_address(keys)


def launch(function: Any, rows: int, *arguments: Any) -> None:
    """CuPy passes a Python int as 64 bits, which serves for addresses too."""
    if rows:
        function((-(-rows // BLOCK),), (BLOCK,), (rows, *arguments))


def allocate(size: int, stream: Any) -> plc.gpumemoryview:
    return plc.gpumemoryview(rmm.DeviceBuffer(size=size, stream=stream))


def whole(column: plc.Column, stream: Any) -> plc.Column:
    """A copy of a column that is a slice of another, since our kernels know nothing of offsets."""
    sliced = column.offset() or (column.num_children() and column.child(0).size() > column.size() + 1)
    return column.copy(stream=stream) if sliced else column
