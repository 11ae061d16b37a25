"""The primitives on pylibcudf and CuPy, every one on the stream of its lane."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute import gpu_arrow, text
from gdspipe._compute.automata import automaton
from gdspipe._compute.cpu import COMPARISONS
from gdspipe._compute.gpu_columnwise import Columnwise, GpuIndex
from gdspipe._compute.gpu_counter import GpuCounter
from gdspipe._compute.gpu_library import (
    address,
    allocate,
    array_of,
    cudf_type,
    kernel,
    key_arguments,
    launch,
    whole,
)
from gdspipe._compute.host_index import slot_count
from gdspipe._compute.protocol import Reducer, on_host
from gdspipe._compute.types import is_plain, simplest, storage
from gdspipe._frame import Frame, empty_table

_BOOL, _INT32 = plc.DataType(plc.TypeId.BOOL8), plc.DataType(plc.TypeId.INT32)
_Operator = plc.binaryop.BinaryOperator
_COMPARISONS = {name: getattr(_Operator, spelled.upper()) for name, spelled in COMPARISONS.items()}
_Side = plc.strings.side_type.SideType
_SIDES = {"trim": _Side.BOTH, "ltrim": _Side.LEFT, "rtrim": _Side.RIGHT}


class GpuCompute(Columnwise):
    """See `gdspipe._compute.Compute`. The caller makes `stream` CuPy's current stream, and RMM its allocator."""

    engine = "gpu"
    xp: Any = cupy

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def from_host(self, table: pa.Table) -> Frame:
        return gpu_arrow.upload(table, self.stream)

    def to_host(self, frame: Frame) -> pa.Table:
        return gpu_arrow.download(frame, self.stream)

    def nbytes(self, frame: Frame) -> int:
        return sum(column.device_buffer_size() for column in frame.columns)

    def wait(self) -> None:
        self.stream.synchronize()

    def filter(self, frame: Frame, mask: plc.Column) -> Frame:
        table = plc.Table(frame.columns or [mask])
        kept = plc.stream_compaction.apply_retention_mask(table, mask, stream=self.stream)
        return Frame(frame.schema, tuple(kept.columns()) if frame.columns else (), kept.num_rows())

    def only_values(self, frame: Frame, mask: plc.Column) -> Frame:
        """New null masks cost far less than copies of text. The items of lists have no part in their column's mask."""
        if any(map(pa.types.is_nested, frame.schema.types)):
            return self.filter(frame, mask)
        bits, nulls = plc.transform.bools_to_mask(mask, stream=self.stream)
        kept = mask.with_mask(bits, nulls)

        def masked(column: plc.Column) -> plc.Column:
            if not column.null_count():
                return column.with_mask(bits, nulls)
            both, count = plc.null_mask.bitmask_and([column, kept], stream=self.stream)
            return column.with_mask(plc.gpumemoryview(both), count)

        return Frame(frame.schema, tuple(map(masked, self._whole(frame.columns))), frame.num_rows)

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
        taken = plc.copying.gather(plc.Table(frame.columns), places, policy, stream=self.stream)
        return Frame(frame.schema, tuple(taken.columns()), rows)

    def slice(self, frame: Frame, start: int, stop: int) -> Frame:
        rows = range(frame.num_rows)[start:stop]
        if len(rows) == frame.num_rows:
            return frame
        if not rows or not frame.columns:
            return self.take(frame, np.arange(rows.start, rows.stop))
        (view,) = plc.copying.slice(plc.Table(frame.columns), [rows.start, rows.stop], stream=self.stream)
        return Frame(frame.schema, tuple(view.copy(stream=self.stream).columns()), len(rows))

    def concat(self, frames: Sequence[Frame]) -> Frame:
        frames = [frame for frame in frames if frame.num_rows] or frames[:1]
        first, rows = frames[0], sum(frame.num_rows for frame in frames)
        if len(frames) == 1 or not first.columns:
            return Frame(first.schema, first.columns, rows)
        table = plc.concatenate.concatenate([plc.Table(frame.columns) for frame in frames], stream=self.stream)
        return Frame(first.schema, tuple(table.columns()), rows)

    def concat_ranges(self, ranges: Sequence[tuple[Frame, int, int]]) -> Frame:
        def view(frame: Frame, start: int, stop: int) -> Frame:
            (table,) = plc.copying.slice(plc.Table(frame.columns), [start, stop], stream=self.stream)
            return Frame(frame.schema, tuple(table.columns()), stop - start)

        return self.slice(*ranges[0]) if len(ranges) == 1 else self.concat(list(itertools.starmap(view, ranges)))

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
        return plc.filling.repeat(plc.Table([each]), times, stream=self.stream).columns()[0]

    def expand(self, counts: cupy.ndarray) -> cupy.ndarray:
        rows, times = (self.column(each, None, pa.int32()) for each in (cupy.arange(len(counts)), counts))
        return self.values(plc.filling.repeat(plc.Table([rows]), times, stream=self.stream).columns()[0], pa.int32())

    def sequence(self, first: int, rows: int) -> plc.Column:
        out = allocate(8 * rows, self.stream)
        launch(kernel("keys", "sequence"), rows, np.uint64(first), out.ptr)
        return plc.Column(cudf_type(pa.uint64()), rows, out, None, 0, 0, [])

    def between(self, numbers: cupy.ndarray, low: int, high: int) -> plc.Column:
        out = allocate(len(numbers), self.stream)
        launch(kernel("keys", "between"), len(numbers), numbers, numbers.itemsize, low, high, out.ptr)
        return plc.Column(_BOOL, len(numbers), out, None, 0, 0, [])

    def numbers_to_host(self, numbers: cupy.ndarray) -> np.ndarray:
        self.stream.synchronize()  # A copy that waited for the stream would hold up every other lane's calls.
        return numbers.get()

    def values(self, column: plc.Column, dtype: pa.DataType) -> cupy.ndarray:
        return array_of(column, storage(dtype), column.size(), column.offset())

    def null_count(self, column: plc.Column) -> int:
        return column.null_count()

    def valid(self, column: plc.Column) -> cupy.ndarray | None:
        if not column.null_count():
            return None
        return self.values(plc.unary.is_valid(column, stream=self.stream), pa.bool_())

    def column(self, values: cupy.ndarray, valid: cupy.ndarray | None, dtype: pa.DataType) -> plc.Column:
        data = cupy.ascontiguousarray(values.astype(storage(dtype), copy=False))
        return plc.Column(cudf_type(dtype), len(values), plc.gpumemoryview(data), *self._mask(valid), 0, [])

    def _mask(self, valid: cupy.ndarray | None) -> tuple[Any, int]:
        """cuDF's null mask, and the number of nulls."""
        if valid is None or not len(valid):
            return None, 0
        mask, nulls = plc.transform.bools_to_mask(self.column(valid, None, pa.bool_()), stream=self.stream)
        return mask if nulls else None, nulls

    def simplified(self, column: plc.Column, dtype: pa.DataType) -> plc.Column:
        if pa.types.is_float16(dtype):
            return self.column(self.values(column, pa.uint16()).view(np.float16), self.valid(column), simplest(dtype))
        if pa.types.is_list(simplest(dtype)):
            return self.with_items(column, self.simplified(self.items(column)[0], dtype.value_type))
        return column

    def choose(self, mask: cupy.ndarray, yes: plc.Column, no: plc.Column) -> plc.Column:
        return plc.copying.copy_if_else(yes, no, self.column(mask, None, pa.bool_()), stream=self.stream)

    def compare_bytes(self, operator: str, left: plc.Column, right: plc.Column) -> plc.Column:
        return plc.binaryop.binary_operation(left, right, _COMPARISONS[operator], _BOOL, stream=self.stream)

    def is_in(self, column: plc.Column, choices: pa.Array) -> plc.Column:
        haystack = self.from_host(pa.table({"choices": choices})).columns[0]
        return plc.search.contains(haystack, column, stream=self.stream)

    def text(self, function: str, column: plc.Column, *constants: Any) -> plc.Column:
        strings, stream = plc.strings, self.stream
        if function == "matches":
            return self._matches(column, *constants)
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

    def _matches(self, column: plc.Column, pattern: str) -> plc.Column:
        """cuDF's own regular expressions are not RE2's, and have given wrong rows when several threads used them."""
        if column.null_count() == column.size():
            return self.constant(pa.scalar(None, pa.bool_()), column.size())
        table, column = automaton(pattern), whole(column, self.stream)
        out = allocate(column.size(), self.stream)
        launch(kernel("keys", "match_texts"), column.size(), *key_arguments(column), cupy.array(table), out.ptr)
        nulls = column.null_count()
        return plc.Column(_BOOL, column.size(), out, column.null_mask() if nulls else None, nulls, 0, [])

    def _needs_host(self, function: str, column: plc.Column, constants: tuple[Any, ...]) -> bool:
        """cuDF gives empty arguments meanings of its own, and maps the case of some letters to several."""
        if column.null_count() == column.size() or not address(column.data()) or "" in constants[:1]:
            return True
        if function not in ("lower", "upper"):
            return False
        return int(array_of(column, np.dtype(np.uint8), column.data().size, 0).max()) >= 0x80

    def join_text(self, columns: Sequence[plc.Column]) -> plc.Column:
        empty = plc.Scalar.from_py("", stream=self.stream)
        return plc.strings.combine.concatenate(plc.Table(columns), empty, empty, stream=self.stream)

    def field(self, column: plc.Column, index: int) -> plc.Column:
        child, valid = column.struct_view().get_sliced_child(index, stream=self.stream), self.valid(column)
        if valid is None:
            return child
        places = self.column(cupy.where(valid, cupy.arange(len(valid)), len(valid)), None, pa.int32())
        policy = plc.copying.OutOfBoundsPolicy.NULLIFY
        return plc.copying.gather(plc.Table([child]), places, policy, stream=self.stream).columns()[0]

    def lengths(self, column: plc.Column) -> plc.Column:
        return plc.lists.count_elements(column, stream=self.stream)

    def items(self, column: plc.Column) -> tuple[plc.Column, int]:
        items = whole(column, self.stream).child(1)
        return items, items.size()

    def with_items(self, column: plc.Column, items: plc.Column) -> plc.Column:
        lists = whole(column, self.stream)
        children = [lists.child(0), items]
        return plc.Column(lists.type(), lists.size(), None, lists.null_mask(), lists.null_count(), 0, children)

    def lists(self, offsets: cupy.ndarray, items: plc.Column, valid: cupy.ndarray | None) -> plc.Column:
        children = [self.column(offsets, None, pa.int32()), whole(items, self.stream)]
        return plc.Column(plc.DataType(plc.TypeId.LIST), len(offsets) - 1, None, *self._mask(valid), 0, children)

    def as_lists(self, column: plc.Column, dtype: pa.DataType) -> plc.Column:
        return column

    def binary(self, offsets: cupy.ndarray, data: cupy.ndarray, valid: cupy.ndarray | None) -> plc.Column:
        ends, stored = (
            self.column(offsets, None, pa.int32()),
            plc.gpumemoryview(data if len(data) else cupy.zeros(1, "u1")),
        )
        return plc.Column(cudf_type(pa.binary()), len(offsets) - 1, stored, *self._mask(valid), 0, [ends])

    def hash(self, keys: plc.Column) -> cupy.ndarray:
        keys, hashes = whole(keys, self.stream), cupy.empty(keys.size(), np.uint64)
        launch(kernel("keys", "hash_keys"), keys.size(), *key_arguments(keys), hashes)
        return hashes

    def index(self, keys: plc.Column) -> GpuIndex:
        keys, slots = whole(keys, self.stream), cupy.zeros(slot_count(keys.size()), np.int32)
        arguments = (*key_arguments(keys), slots.data.ptr, len(slots) - 1)
        launch(kernel("keys", "insert_keys"), keys.size(), *arguments)
        self.stream.synchronize()  # Other lanes will read it on their own streams.
        return GpuIndex(keys, slots, arguments)

    def count(self, frame: Frame) -> Frame:
        keys, schema = frame.columns[0], pa.schema([frame.schema.field(0), ("count", pa.int64())])
        if keys.null_count() == frame.num_rows:
            return self.from_host(empty_table(schema))
        summing = len(frame.columns) > 1
        aggregation = plc.aggregation.sum() if summing else plc.aggregation.count(plc.types.NullPolicy.INCLUDE)
        request = plc.groupby.GroupByRequest(frame.columns[-1], [aggregation])
        table = plc.Table([keys])
        groups = plc.groupby.GroupBy(table, plc.types.NullPolicy.EXCLUDE)
        distinct, (results,) = groups.aggregate([request], stream=self.stream)
        counts = results.columns()[0]
        if not summing:
            counts = plc.unary.cast(counts, cudf_type(pa.int64()), stream=self.stream)
        return Frame(schema, (distinct.columns()[0], counts), distinct.num_rows())

    def group(self, frame: Frame, keys: int, reducers: Sequence[Reducer]) -> Frame:
        if not frame.num_rows:
            return frame
        table, pairs = plc.Table(frame.columns[:keys]), zip(frame.columns[keys:], reducers, strict=True)
        requests = [plc.groupby.GroupByRequest(column, [getattr(plc.aggregation, how)()]) for column, how in pairs]
        groups = plc.groupby.GroupBy(table, plc.types.NullPolicy.INCLUDE)
        distinct, results = groups.aggregate(requests, stream=self.stream)
        columns = (*distinct.columns(), *(result.columns()[0] for result in results))
        return Frame(frame.schema, columns, distinct.num_rows())

    def countable(self, frame: Frame) -> Frame:
        return frame

    def counter(self, memory: int) -> GpuCounter:
        return GpuCounter(memory)

    def draw(self, numbers: plc.Column, state: int, limits: Sequence[int]) -> cupy.ndarray:
        out, uploaded = cupy.empty(numbers.size(), np.int32), cupy.array(np.array([state, *limits], np.uint64))
        launch(kernel("keys", "draw"), len(out), self.values(numbers, pa.uint64()), uploaded, len(limits), out)
        return out

    def shuffle(self, frame: Frame, seed: int, groups: plc.Column | None = None, count: int = 1) -> list[Frame]:
        rows, stream = frame.num_rows, self.stream
        keys, sizes = cupy.empty(rows, np.uint64), cupy.zeros(count, np.int64)
        numbers = 0 if groups is None else self.values(groups, pa.int32())
        bits = count.bit_length(), rows.bit_length()
        launch(kernel("keys", "shuffle_keys"), rows, np.uint64(seed), numbers, count, *bits, keys, sizes)
        by, ascending = plc.Table([self.column(keys, None, pa.uint64())]), [plc.types.Order.ASCENDING]
        order = plc.sorting.sorted_order(by, ascending, [plc.types.NullOrder.AFTER], stream=stream)
        policy = plc.copying.OutOfBoundsPolicy.DONT_CHECK
        tables = [plc.copying.gather(plc.Table(frame.columns), order, policy, stream=stream)]
        if count > 1:
            stream.synchronize()
            tables = plc.copying.split(tables[0], list(itertools.accumulate(sizes.get().tolist()[:-1])), stream=stream)
        return [Frame(frame.schema, tuple(table.columns()), table.num_rows()) for table in tables]

    def sort(self, frame: Frame, by: Sequence[tuple[str, str]]) -> Frame:
        if not frame.num_rows:
            return frame
        keys = plc.Table([frame.column(name) for name, _ in by])
        orders = [plc.types.Order[direction.upper()] for _, direction in by]
        nulls = [plc.types.NullOrder.AFTER] * len(by)
        table = plc.sorting.sort_by_key(plc.Table(frame.columns), keys, orders, nulls, stream=self.stream)
        return Frame(frame.schema, tuple(table.columns()), frame.num_rows)

    def argsort(self, column: plc.Column, *, descending: bool = False) -> cupy.ndarray:
        orders, nulls = plc.types.Order, plc.types.NullOrder  # cuDF places nulls before it reverses the order.
        how = ([orders.DESCENDING], [nulls.BEFORE]) if descending else ([orders.ASCENDING], [nulls.AFTER])
        return self.values(plc.sorting.stable_sorted_order(plc.Table([column]), *how, stream=self.stream), pa.int32())

    def call(self, function: Callable[[Any], Any], frame: Frame) -> Frame:
        return gpu_arrow.call(function, frame, self.stream)

    def _uploaded(self, numbers: np.ndarray) -> cupy.ndarray:
        column = plc.Column.from_array_interface(np.ascontiguousarray(numbers, np.int32), stream=self.stream)
        return self.values(column, pa.int32())
