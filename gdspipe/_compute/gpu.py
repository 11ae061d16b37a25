"""The primitives on pylibcudf and CuPy, every one on the stream of its lane."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc
import rmm

from gdspipe._compute import gpu_arrow, kernels, text
from gdspipe._compute.cpu import COMPARISONS
from gdspipe._compute.formula import Formula
from gdspipe._compute.gpu_library import compiled, cudf_type
from gdspipe._compute.host_index import slot_count
from gdspipe._compute.pooling import pooled
from gdspipe._compute.protocol import on_host
from gdspipe._compute.types import is_plain, storage
from gdspipe._frame import Frame

_BLOCK = 256
_MOMENT_THREADS = 16 * _BLOCK
_BOOL, _INT32 = plc.DataType(plc.TypeId.BOOL8), plc.DataType(plc.TypeId.INT32)
_Operator = plc.binaryop.BinaryOperator
_COMPARISONS = {name: getattr(_Operator, spelled.upper()) for name, spelled in COMPARISONS.items()}
_Side = plc.strings.side_type.SideType
_SIDES = {"trim": _Side.BOTH, "ltrim": _Side.LEFT, "rtrim": _Side.RIGHT}


@dataclass(frozen=True)
class GpuIndex:
    keys: plc.Column
    slots: cupy.ndarray
    arguments: tuple[int, ...]


class GpuCompute:
    """See `gdspipe._compute.Compute`. The caller makes `stream` CuPy's current stream, and RMM its allocator."""

    engine = "gpu"
    xp: Any = cupy

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def from_host(self, table: pa.Table) -> Frame:
        return gpu_arrow.upload(table, self._stream)

    def to_host(self, frame: Frame) -> pa.Table:
        return gpu_arrow.download(frame, self._stream)

    def nbytes(self, frame: Frame) -> int:
        return sum(column.device_buffer_size() for column in frame.columns)

    def filter(self, frame: Frame, mask: plc.Column) -> Frame:
        table = plc.Table(frame.columns or [mask])
        kept = plc.stream_compaction.apply_retention_mask(table, mask, stream=self._stream)
        return Frame(frame.schema, tuple(kept.columns()) if frame.columns else (), kept.num_rows())

    def take(self, frame: Frame, indices: Any) -> Frame:
        rows, policy = len(indices), plc.copying.OutOfBoundsPolicy.DONT_CHECK
        if not frame.columns:
            return Frame(frame.schema, (), rows)
        if not rows or not frame.num_rows:
            return self.from_host(pa.table([pa.nulls(rows, f.type) for f in frame.schema], schema=frame.schema))
        if isinstance(indices, np.ndarray):
            some_null = indices.min() < 0
            indices = self._uploaded(indices)
        else:
            some_null = True
        if some_null:  # cuDF counts a negative position from the end, and makes one past the end null.
            indices, policy = cupy.where(indices < 0, frame.num_rows, indices), plc.copying.OutOfBoundsPolicy.NULLIFY
        places = self.column(indices, None, pa.int32())
        taken = plc.copying.gather(plc.Table(frame.columns), places, policy, stream=self._stream)
        return Frame(frame.schema, tuple(taken.columns()), rows)

    def slice(self, frame: Frame, start: int, stop: int) -> Frame:
        rows = range(frame.num_rows)[start:stop]
        if len(rows) == frame.num_rows:
            return frame
        if not rows or not frame.columns:
            return self.take(frame, np.arange(rows.start, rows.stop))
        (view,) = plc.copying.slice(plc.Table(frame.columns), [rows.start, rows.stop], stream=self._stream)
        return Frame(frame.schema, tuple(view.copy(stream=self._stream).columns()), len(rows))

    def concat(self, frames: Sequence[Frame]) -> Frame:
        frames = [frame for frame in frames if frame.num_rows] or frames[:1]
        first, rows = frames[0], sum(frame.num_rows for frame in frames)
        if len(frames) == 1 or not first.columns:
            return Frame(first.schema, first.columns, rows)
        table = plc.concatenate.concatenate([plc.Table(frame.columns) for frame in frames], stream=self._stream)
        return Frame(first.schema, tuple(table.columns()), rows)

    def constant(self, value: pa.Scalar, rows: int) -> plc.Column:
        one = pa.repeat(value, 1) if value.is_valid else pa.nulls(1, value.type)
        if value.is_valid and is_plain(value.type):
            number = one.view(pa.from_numpy_dtype(storage(value.type))).to_numpy(zero_copy_only=False)[0]
            return self.column(cupy.full(rows, number, number.dtype), None, value.type)
        return self.take(self.from_host(pa.table({"value": one})), cupy.zeros(rows, np.int32)).columns[0]

    def repeat(self, values: np.ndarray, counts: np.ndarray) -> plc.Column:
        if not np.sum(counts):
            return self.column(cupy.empty(0, np.int32), None, pa.int32())
        each, times = (self.column(self._uploaded(array), None, pa.int32()) for array in (values, counts))
        return plc.filling.repeat(plc.Table([each]), times, stream=self._stream).columns()[0]

    def to_numpy(self, column: plc.Column) -> np.ndarray:
        return self.values(column, pa.int32()).get()

    def values(self, column: plc.Column, dtype: pa.DataType) -> cupy.ndarray:
        return _view(column, storage(dtype), column.size(), column.offset())

    def valid(self, column: plc.Column) -> cupy.ndarray | None:
        if not column.null_count():
            return None
        return self.values(plc.unary.is_valid(column, stream=self._stream), pa.bool_())

    def column(self, values: cupy.ndarray, valid: cupy.ndarray | None, dtype: pa.DataType) -> plc.Column:
        data, mask, nulls = cupy.ascontiguousarray(values.astype(storage(dtype), copy=False)), None, 0
        if valid is not None and len(values):
            mask, nulls = plc.transform.bools_to_mask(self.column(valid, None, pa.bool_()), stream=self._stream)
        return plc.Column(cudf_type(dtype), len(values), plc.gpumemoryview(data), mask if nulls else None, nulls, 0, [])

    def choose(self, mask: cupy.ndarray, yes: plc.Column, no: plc.Column) -> plc.Column:
        return plc.copying.copy_if_else(yes, no, self.column(mask, None, pa.bool_()), stream=self._stream)

    def compare_bytes(self, operator: str, left: plc.Column, right: plc.Column) -> plc.Column:
        return plc.binaryop.binary_operation(left, right, _COMPARISONS[operator], _BOOL, stream=self._stream)

    def is_in(self, column: plc.Column, choices: pa.Array) -> plc.Column:
        haystack = self.from_host(pa.table({"choices": choices})).columns[0]
        return plc.search.contains(haystack, column, stream=self._stream)

    def text(self, function: str, column: plc.Column, *constants: Any) -> plc.Column:
        strings, stream = plc.strings, self._stream
        if self._needs_host(function, column, constants):
            dtype = pa.binary() if function == "bytes" else pa.string()
            run = text.FUNCTIONS[function]
            return on_host(self, lambda values: run(values, *constants), (column, dtype), rows=column.size())
        if function == "like":
            return strings.contains.like(column, constants[0], stream=stream)
        given = [plc.Scalar.from_py(c, _INT32 if isinstance(c, int) else None, stream=stream) for c in constants]
        if function in _SIDES:
            return strings.strip.strip(column, _SIDES[function], given[0], stream=stream)
        if function == "split":
            return strings.split.split.split_record(column, given[0], -1, stream=stream)
        run = {
            "characters": strings.attributes.count_characters,
            "bytes": strings.attributes.count_bytes,
            "lower": strings.case.to_lower,
            "upper": strings.case.to_upper,
            "contains": strings.find.contains,
            "starts_with": strings.find.starts_with,
            "ends_with": strings.find.ends_with,
            "slice": strings.slice.slice_strings,
            "replace": strings.replace.replace,
        }[function]
        return run(column, *given, stream=stream)

    def _needs_host(self, function: str, column: plc.Column, constants: tuple[Any, ...]) -> bool:
        """cuDF gives empty arguments meanings of its own, and maps the case of some letters to several."""
        if column.null_count() == column.size() or not _address(column.data()) or "" in constants[:1]:
            return True
        if function not in ("lower", "upper"):
            return False
        return int(_view(column, np.dtype(np.uint8), column.data().size, 0).max()) >= 0x80

    def join_text(self, columns: Sequence[plc.Column]) -> plc.Column:
        empty = plc.Scalar.from_py("", stream=self._stream)
        return plc.strings.combine.concatenate(plc.Table(columns), empty, empty, stream=self._stream)

    def field(self, column: plc.Column, index: int) -> plc.Column:
        child, valid = column.struct_view().get_sliced_child(index, stream=self._stream), self.valid(column)
        if valid is None:
            return child
        places = self.column(cupy.where(valid, cupy.arange(len(valid)), len(valid)), None, pa.int32())
        policy = plc.copying.OutOfBoundsPolicy.NULLIFY
        return plc.copying.gather(plc.Table([child]), places, policy, stream=self._stream).columns()[0]

    def lengths(self, column: plc.Column) -> plc.Column:
        return plc.lists.count_elements(column, stream=self._stream)

    def items(self, column: plc.Column) -> tuple[plc.Column, int]:
        items = self._whole(column).child(1)
        return items, items.size()

    def with_items(self, column: plc.Column, items: plc.Column) -> plc.Column:
        lists = self._whole(column)
        children = [lists.child(0), items]
        return plc.Column(lists.type(), lists.size(), None, lists.null_mask(), lists.null_count(), 0, children)

    def formula(self, formula: Formula, column: plc.Column, tally: cupy.ndarray) -> plc.Column:
        column, result = self._whole(column), formula.result
        rows, nulls = column.size(), 0 if formula.fills else column.null_count()
        out = self._allocate(rows * result.itemsize)
        constants = [term.dtype.type(constant) for term in formula.terms for constant in term.constants]
        kernel = _formula_kernel(kernels.shape_of(formula))
        _launch(kernel, rows, _address(column.data()), _mask_address(column), out.ptr, tally, *constants)
        dtype = cudf_type(pa.from_numpy_dtype(result))
        return plc.Column(dtype, rows, out, column.null_mask() if nulls else None, nulls, 0, [])

    def moments(self, column: plc.Column, dtype: pa.DataType) -> tuple[int, float, float]:
        column, found = self._whole(column), cupy.empty((3, _MOMENT_THREADS), np.float64)
        arguments = column.size(), _address(column.data()), _mask_address(column), found
        _launch(_moments_kernel(storage(dtype)), _MOMENT_THREADS, *arguments)
        self._stream.synchronize()
        counts, means, squares = found.get()
        return pooled(counts[counts > 0], means[counts > 0], squares.sum())

    def hash(self, keys: plc.Column) -> cupy.ndarray:
        keys, hashes = self._whole(keys), cupy.empty(keys.size(), np.uint64)
        _launch(_keys_kernel("hash_keys"), keys.size(), *_key_arguments(keys), hashes)
        return hashes

    def bucket(self, keys: plc.Column, buckets: int) -> plc.Column:
        keys, out = self._whole(keys), self._allocate(4 * keys.size())
        _launch(_keys_kernel("bucket_keys"), keys.size(), *_key_arguments(keys), buckets, out.ptr)
        return plc.Column(_INT32, keys.size(), out, None, 0, 0, [])

    def index(self, keys: plc.Column) -> GpuIndex:
        keys, slots = self._whole(keys), cupy.zeros(slot_count(keys.size()), np.int32)
        arguments = (*_key_arguments(keys), slots.data.ptr, len(slots) - 1)
        _launch(_keys_kernel("insert_keys"), keys.size(), *arguments)
        self._stream.synchronize()  # Other lanes will read it on their own streams.
        return GpuIndex(keys, slots, arguments)

    def encode(self, index: GpuIndex, keys: plc.Column, tally: cupy.ndarray) -> plc.Column:
        keys, out = self._whole(keys), self._allocate(4 * keys.size())
        _launch(_keys_kernel("encode_keys"), keys.size(), *_key_arguments(keys), *index.arguments, out.ptr, tally)
        return plc.Column(_INT32, keys.size(), out, None, 0, 0, [])

    def count(self, frame: Frame) -> Frame:
        keys, schema = frame.columns[0], pa.schema([frame.schema.field(0), ("count", pa.int64())])
        if keys.null_count() == frame.num_rows:
            return self.from_host(schema.empty_table())
        summing = len(frame.columns) > 1
        aggregation = plc.aggregation.sum() if summing else plc.aggregation.count(plc.types.NullPolicy.INCLUDE)
        request = plc.groupby.GroupByRequest(frame.columns[-1], [aggregation])
        table = plc.Table([keys])
        groups = plc.groupby.GroupBy(table, plc.types.NullPolicy.EXCLUDE)
        distinct, (results,) = groups.aggregate([request], stream=self._stream)
        counts = results.columns()[0]
        if not summing:
            counts = plc.unary.cast(counts, cudf_type(pa.int64()), stream=self._stream)
        return Frame(schema, (distinct.columns()[0], counts), distinct.num_rows())

    def sort(self, frame: Frame, by: Sequence[tuple[str, str]]) -> Frame:
        if not frame.num_rows:
            return frame
        keys = plc.Table([frame.column(name) for name, _ in by])
        orders = [plc.types.Order[direction.upper()] for _, direction in by]
        nulls = [plc.types.NullOrder.AFTER] * len(by)
        table = plc.sorting.sort_by_key(plc.Table(frame.columns), keys, orders, nulls, stream=self._stream)
        return Frame(frame.schema, tuple(table.columns()), frame.num_rows)

    def call(self, function: Callable[[Any], Any], frame: Frame) -> Frame:
        return gpu_arrow.call(function, frame, self._stream)

    def _allocate(self, size: int) -> plc.gpumemoryview:
        return plc.gpumemoryview(rmm.DeviceBuffer(size=size, stream=self._stream))

    def _uploaded(self, numbers: np.ndarray) -> cupy.ndarray:
        column = plc.Column.from_array_interface(np.ascontiguousarray(numbers, np.int32), stream=self._stream)
        return self.values(column, pa.int32())

    def _whole(self, column: plc.Column) -> plc.Column:
        """A copy of a column that is a slice of another, since our kernels know nothing of offsets."""
        sliced = column.offset() or (column.num_children() and column.child(0).size() > column.size() + 1)
        return column.copy(stream=self._stream) if sliced else column


def _view(column: plc.Column, dtype: np.dtype, size: int, offset: int) -> cupy.ndarray:
    """A column's data as an array, which keeps the column alive."""
    if not size:
        return cupy.empty(0, dtype)
    memory = cupy.cuda.UnownedMemory(column.data().ptr, column.data().size, column, cupy.cuda.runtime.getDevice())
    return cupy.ndarray((size,), dtype, cupy.cuda.MemoryPointer(memory, offset * dtype.itemsize))


def _address(span: Any) -> int:
    return span.ptr if span is not None and span.size else 0


def _mask_address(column: plc.Column) -> int:
    return column.null_mask().ptr if column.null_count() else 0


def _key_arguments(keys: plc.Column) -> tuple[int, int, int, int]:
    """The `KEYS` of keys.cu."""
    if not keys.num_children():
        return _address(keys.data()), 0, 0, _mask_address(keys)
    offsets = keys.child(0)
    width = plc.types.size_of(offsets.type())
    return _address(keys.data()), _address(offsets.data()) + offsets.offset() * width, width, _mask_address(keys)


def _launch(kernel: Any, rows: int, *arguments: Any) -> None:
    """CuPy passes a Python int as 64 bits, which serves for addresses too."""
    if rows:
        kernel((-(-rows // _BLOCK),), (_BLOCK,), (rows, *arguments))


@functools.cache
def _keys_kernel(name: str) -> Any:
    return compiled(kernels.keys_source(), name)


@functools.cache
def _formula_kernel(shape: kernels.Shape) -> Any:
    return compiled(kernels.formula_source(shape), "formula")


@functools.cache
def _moments_kernel(dtype: np.dtype) -> Any:
    return compiled(kernels.moments_source(dtype), "moments")
