"""The primitives on pyarrow and NumPy."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import few_rows, text
from gdspipe._compute.dataframes import from_pandas, to_pandas
from gdspipe._compute.formula import Formula, run_formula
from gdspipe._compute.hashing import GOLDEN, hash_keys, mix, shuffle_keys
from gdspipe._compute.host_counter import HostCounter
from gdspipe._compute.host_index import HostIndex
from gdspipe._compute.pooling import Pooled, pooled
from gdspipe._compute.protocol import Reducer
from gdspipe._compute.types import simplest, storage
from gdspipe._frame import NOT_FITTED, Frame

COMPARISONS = {"eq": "equal", "lt": "less", "gt": "greater"}
COMPARISONS |= {"ne": "not_equal", "le": "less_equal", "ge": "greater_equal"}
_ARRAY_BYTES = 1 << 30  # One Arrow array addresses at most 2 GiB of text.


class CpuCompute:
    """See `gdspipe._compute.Compute`."""

    engine = "cpu"
    xp: Any = np

    def from_host(self, table: pa.Table) -> Frame:
        return Frame.from_arrow(table)

    def to_host(self, frame: Frame) -> pa.Table:
        return frame.to_arrow()

    def nbytes(self, frame: Frame) -> int:
        return sum(column.nbytes for column in frame.columns)

    def wait(self) -> None:
        pass

    def filter(self, frame: Frame, mask: pa.ChunkedArray) -> Frame:
        rows = pc.sum(mask, min_count=0).as_py()
        if rows == frame.num_rows:
            return frame
        return Frame(frame.schema, tuple(frame.to_arrow().filter(mask).columns) if frame.columns else (), rows)

    only_values = filter

    def take(self, frame: Frame, indices: np.ndarray) -> Frame:
        places = pa.array(indices, mask=indices < 0)
        return Frame(frame.schema, tuple(_take(column, places) for column in frame.columns), len(indices))

    def slice(self, frame: Frame, start: int, stop: int) -> Frame:
        rows = len(range(frame.num_rows)[start:stop])
        return Frame(frame.schema, tuple(column[start:stop] for column in frame.columns), rows)

    def concat(self, frames: Sequence[Frame]) -> Frame:
        if len(frames) == 1:
            return frames[0]
        columns = tuple(
            pa.chunked_array([chunk for frame in frames for chunk in frame.columns[place].chunks], field.type)
            for place, field in enumerate(frames[0].schema)
        )
        return Frame(frames[0].schema, columns, sum(frame.num_rows for frame in frames))

    def concat_ranges(self, ranges: Sequence[tuple[Frame, int, int]]) -> Frame:
        return self.concat(list(itertools.starmap(self.slice, ranges)))

    def constant(self, value: pa.Scalar, rows: int) -> pa.ChunkedArray:
        return pa.chunked_array([pa.repeat(value, rows) if value.is_valid and rows else pa.nulls(rows, value.type)])

    def repeat(self, values: np.ndarray, counts: np.ndarray) -> pa.ChunkedArray:
        return self.column(np.repeat(values, counts), None, pa.int32())

    def expand(self, counts: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(len(counts)), counts)

    def sequence(self, first: int, rows: int) -> pa.ChunkedArray:
        return self.column(np.arange(rows, dtype=np.uint64) + np.uint64(first), None, pa.uint64())

    def between(self, numbers: np.ndarray, low: int, high: int) -> pa.ChunkedArray:
        return self.column((low <= numbers) & (numbers <= high), None, pa.bool_())

    def numbers_to_host(self, numbers: np.ndarray) -> np.ndarray:
        return numbers

    def values(self, column: pa.ChunkedArray, dtype: pa.DataType) -> np.ndarray:
        return _numbers(column, storage(dtype))

    def null_count(self, column: pa.ChunkedArray) -> int:
        return column.null_count

    def valid(self, column: pa.ChunkedArray) -> np.ndarray | None:
        return _numbers(column.is_valid(), np.dtype(bool)) if column.null_count else None

    def column(self, values: np.ndarray, valid: np.ndarray | None, dtype: pa.DataType) -> pa.ChunkedArray:
        data = np.ascontiguousarray(values, storage(dtype))
        buffers = [None if valid is None else _bits(valid), _bits(data) if data.dtype == bool else pa.py_buffer(data)]
        return pa.chunked_array([pa.Array.from_buffers(dtype, len(values), buffers)])

    def simplified(self, column: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
        return column.cast(simplest(dtype))

    def choose(self, mask: np.ndarray, yes: pa.ChunkedArray, no: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.if_else(self.column(mask, None, pa.bool_()), yes, no)

    def compare_bytes(self, operator: str, left: pa.ChunkedArray, right: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.call_function(COMPARISONS[operator], [left, right])

    def is_in(self, column: pa.ChunkedArray, choices: pa.Array) -> pa.ChunkedArray:
        return pc.if_else(column.is_valid(), pc.is_in(column, value_set=choices), None)

    def text(self, function: str, column: pa.ChunkedArray, *constants: Any) -> pa.ChunkedArray:
        return text.FUNCTIONS[function](column, *constants)

    def join_text(self, columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(*columns, "", null_handling="replace")

    def field(self, column: pa.ChunkedArray, index: int) -> pa.ChunkedArray:
        return pc.struct_field(column, [index])

    def lengths(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.list_value_length(column)

    def items(self, column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
        items = pa.chunked_array([chunk.flatten() for chunk in column.chunks], column.type.value_type)
        return items, len(items)

    def with_items(self, column: pa.ChunkedArray, items: pa.ChunkedArray) -> pa.ChunkedArray:
        offsets = np.zeros(len(column) + 1, np.int32)
        np.cumsum(self.lengths(column).fill_null(0).to_numpy(), out=offsets[1:])
        return self.lists(offsets, items, self.valid(column))

    def lists(self, offsets: np.ndarray, items: pa.ChunkedArray, valid: np.ndarray | None) -> pa.ChunkedArray:
        nulls = None if valid is None else pa.array(~valid)
        ends = pa.array(offsets, pa.int32())
        return pa.chunked_array([pa.ListArray.from_arrays(ends, items.combine_chunks(), mask=nulls)])

    def as_lists(self, column: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
        return column if column.type == dtype else column.cast(dtype)

    def binary(self, offsets: np.ndarray, data: np.ndarray, valid: np.ndarray | None) -> pa.ChunkedArray:
        buffers = [None if valid is None else _bits(valid), pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
        return pa.chunked_array([pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)])

    def formulas(
        self, formulas: Sequence[Formula], columns: Sequence[pa.ChunkedArray], tallies: np.ndarray
    ) -> list[pa.ChunkedArray]:
        if 0 < len(columns[0]) <= few_rows.MOST_ROWS and (results := few_rows.formulas(formulas, columns)):
            return results
        return list(map(self._formula, formulas, columns, tallies))

    def _formula(self, formula: Formula, column: pa.ChunkedArray, tally: np.ndarray) -> pa.ChunkedArray:
        valid = self.valid(column)
        values = run_formula(formula, _numbers(column, formula.source), valid, tally)
        return self.column(values, None if formula.fills else valid, pa.from_numpy_dtype(formula.result))

    def moments(self, columns: Sequence[pa.ChunkedArray], dtypes: Sequence[pa.DataType]) -> list[Pooled]:
        return list(map(self._moments, columns, dtypes))

    def _moments(self, column: pa.ChunkedArray, dtype: pa.DataType) -> Pooled:
        values = self.values(column.drop_null(), dtype).astype(np.float64)
        values = values[values == values]
        return pooled(np.ones(len(values)), values, 0.0)

    def hash(self, keys: pa.ChunkedArray) -> np.ndarray:
        return hash_keys(keys)

    def buckets(self, keys: Sequence[pa.ChunkedArray], counts: Sequence[int]) -> list[pa.ChunkedArray]:
        return list(map(self._bucket, keys, counts))

    def _bucket(self, keys: pa.ChunkedArray, buckets: int) -> pa.ChunkedArray:
        hashes, divisor = hash_keys(keys), np.uint64(buckets)
        return self.column(hashes - hashes // divisor * divisor, None, pa.int32())  # NumPy vectorizes // but not %.

    def index(self, keys: pa.ChunkedArray) -> HostIndex:
        return HostIndex(keys)

    def encode(
        self, indexes: Sequence[HostIndex], keys: Sequence[pa.ChunkedArray], tallies: np.ndarray
    ) -> list[pa.ChunkedArray]:
        if max(map(len, keys)) <= few_rows.MOST_ROWS:
            return few_rows.encode(indexes, keys, tallies)
        return list(map(self._encode, indexes, keys, tallies))

    def _encode(self, index: HostIndex, keys: pa.ChunkedArray, tally: np.ndarray) -> pa.ChunkedArray:
        ids = index.find(keys) + np.int32(2)
        if (valid := self.valid(keys)) is not None:
            ids *= valid
        tally += keys.null_count, np.count_nonzero(ids == 1)
        return self.column(ids, None, pa.int32())

    def count(self, frame: Frame) -> Frame:
        table, key = frame.to_arrow(), frame.schema.field(0)
        if table.num_columns == 1:
            counts = pc.value_counts(table.column(0).drop_null())
            columns = [counts.field(0), counts.field(1)]
        else:
            sums = table.group_by(key.name, use_threads=False).aggregate([("count", "sum")])
            columns = [sums[key.name], sums["count_sum"]]
        return Frame.from_arrow(pa.table(columns, names=[key.name, "count"]))

    def group(self, frame: Frame, keys: int, reducers: Sequence[Reducer]) -> Frame:
        names = [str(place) for place in range(len(frame.columns))]
        wanted = list(zip(names[keys:], reducers, strict=True))
        groups = pa.table(list(frame.columns), names).group_by(names[:keys], use_threads=False).aggregate(wanted)
        columns = (groups[name] for name in (*names[:keys], *map("_".join, wanted)))
        return Frame(frame.schema, tuple(columns), groups.num_rows)

    def countable(self, frame: Frame) -> Frame:
        return self.count(frame)

    def counter(self, memory: int) -> HostCounter:
        return HostCounter(memory)

    def draw(self, numbers: pa.ChunkedArray, state: int, limits: Sequence[int]) -> np.ndarray:
        hashes = mix((self.values(numbers, pa.uint64()) & ~NOT_FITTED) * GOLDEN + np.uint64(state))
        return np.searchsorted(np.array(limits, np.uint64), hashes, side="right").astype(np.int32)

    def shuffle(self, frame: Frame, seed: int, groups: pa.ChunkedArray | None = None, count: int = 1) -> list[Frame]:
        rows, numbers = frame.num_rows, None if groups is None else self.values(groups, pa.int32())
        order = np.sort(shuffle_keys(rows, seed, numbers, count)).view(np.int64) & (1 << rows.bit_length()) - 1
        taken, sizes = self.take(frame, order), [rows] if numbers is None else np.bincount(numbers, minlength=count)
        return [self.slice(taken, *span) for span in itertools.pairwise([0, *np.cumsum(sizes).tolist()])]

    def sort(self, frame: Frame, by: Sequence[tuple[str, str]]) -> Frame:
        order = pc.sort_indices(frame.to_arrow().combine_chunks(), sort_keys=list(by))
        return self.take(frame, order.to_numpy().view(np.int64))

    def argsort(self, column: pa.ChunkedArray, *, descending: bool = False) -> np.ndarray:
        if pa.types.is_signed_integer(column.type) and len(column) and not (column.null_count or descending):
            values, row_bits = self.values(column, column.type).astype(np.int64), len(column).bit_length()
            if (int(values.max()) - (least := int(values.min()))).bit_length() + row_bits < 64:
                # NumPy sorts values five times as fast as it sorts their positions.
                return np.sort(values - least << row_bits | np.arange(len(values))) & (1 << row_bits) - 1
        order = pc.sort_indices(pa.table({"x": column}), sort_keys=[("x", "descending" if descending else "ascending")])
        return order.to_numpy().view(np.int64)

    def call(self, function: Callable[[Any], Any], frame: Frame) -> Frame:
        return Frame.from_arrow(from_pandas(function(to_pandas(frame.to_arrow()))))


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _numbers(column: pa.ChunkedArray, dtype: np.dtype) -> np.ndarray:
    """A view of the data buffer where there is just one."""
    parts = []
    for chunk in column.chunks:
        if not len(chunk):
            continue
        data, stop = chunk.buffers()[1], chunk.offset + len(chunk)
        if dtype.kind == "b":
            bits = np.frombuffer(data, np.uint8)[chunk.offset // 8 : (stop + 7) // 8]
            parts.append(np.unpackbits(bits, bitorder="little")[chunk.offset % 8 :][: len(chunk)].view(bool))
        else:
            parts.append(np.frombuffer(data, dtype, stop)[chunk.offset :])
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts])


def _take(column: pa.ChunkedArray, places: pa.Array) -> pa.ChunkedArray:
    """Arrow joins the chunks before it takes, which fails on 2 GiB of text: such a column is taken chunk by chunk."""
    if column.nbytes < _ARRAY_BYTES or column.num_chunks == 1 or pa.types.is_primitive(column.type):
        return column.take(places)
    ends = np.cumsum([len(chunk) for chunk in column.chunks])
    step, parts = max(1, len(column) * (_ARRAY_BYTES // 4) // column.nbytes), []
    for start in range(0, len(places), step):
        wanted = places[start : start + step].fill_null(-1).to_numpy()
        homes = np.where(wanted < 0, -1, np.searchsorted(ends, wanted, side="right"))
        pieces = [chunk.take(wanted[homes == n] - ends[n] + len(chunk)) for n, chunk in enumerate(column.chunks)]
        grouped = pa.concat_arrays([pa.nulls(np.count_nonzero(homes < 0), column.type), *pieces])
        parts.append(grouped.take(np.argsort(np.argsort(homes, kind="stable"))))
    return pa.chunked_array(parts, column.type)
