"""Primitives that take many columns with one allocation and one launch.

Every CUDA call from Python hands the GIL to another lane, so a call for each column would cost more than the kernels.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from gdspipe._compute import kernels
from gdspipe._compute.few_rows import places_by_kind
from gdspipe._compute.formula import Formula
from gdspipe._compute.gpu_library import (
    BLOCK,
    address,
    allocate,
    compiled,
    cudf_type,
    kernel,
    key_arguments,
    mask_address,
    whole,
)
from gdspipe._compute.pooling import Pooled, pooled
from gdspipe._compute.types import storage

Struct = tuple[int, ...]  # the fields of a struct in a kernel, which all have eight bytes
_MOST_MOMENT_BLOCKS, _LEAST_BLOCK_ROWS = 64, 16 * BLOCK
_ALIGNMENT, _TALLY_BYTES = 256, 16


@dataclass(frozen=True)
class GpuIndex:
    keys: plc.Column
    slots: cupy.ndarray
    arguments: tuple[int, ...]


class Columnwise:
    """A part of `GpuCompute`."""

    stream: Any

    def formulas(
        self, formulas: Sequence[Formula], columns: Sequence[plc.Column], tallies: cupy.ndarray
    ) -> list[plc.Column]:
        columns, rows = self._whole(columns), columns[0].size()
        outputs = self._allocate([rows * formula.result.itemsize for formula in formulas])
        described = [
            (address(column.data()), mask_address(column), out.ptr, tally, *kernels.constant_words(formula))
            for formula, column, out, tally in zip(formulas, columns, outputs, _addresses(tallies), strict=True)
        ]
        for shape, places in places_by_kind(map(kernels.shape_of, formulas)).items() if rows else ():
            table = _uploaded([described[place] for place in places])
            _formula_kernel(shape)((-(-rows // BLOCK), len(places)), (BLOCK,), (rows, table))

        def result(formula: Formula, column: plc.Column, out: Any) -> plc.Column:
            nulls, dtype = 0 if formula.fills else column.null_count(), cudf_type(pa.from_numpy_dtype(formula.result))
            return plc.Column(dtype, rows, out, column.null_mask() if nulls else None, nulls, 0, [])

        return list(map(result, formulas, columns, outputs))

    def moments(self, columns: Sequence[plc.Column], dtypes: Sequence[pa.DataType]) -> list[Pooled]:
        columns, rows, found = self._whole(columns), columns[0].size(), {}
        blocks = min(1 + rows // _LEAST_BLOCK_ROWS, _MOST_MOMENT_BLOCKS)
        for dtype, places in places_by_kind(map(storage, dtypes)).items():
            table = _uploaded([(address(columns[place].data()), mask_address(columns[place])) for place in places])
            out = cupy.empty((len(places), blocks, 3), np.float64)
            _moments_kernel(dtype)((blocks, len(places)), (BLOCK,), (rows, table, out))
            self.stream.synchronize()
            for place, (counts, means, squares) in zip(places, out.get().transpose(0, 2, 1), strict=True):
                found[place] = pooled(counts[counts > 0], means[counts > 0], squares.sum())
        return [found[place] for place in range(len(columns))]

    def buckets(self, keys: Sequence[plc.Column], counts: Sequence[int]) -> list[plc.Column]:
        keys, outputs = self._whole(keys), self._allocate([4 * column.size() for column in keys])
        described = [
            (*key_arguments(column), column.size(), count, out.ptr)
            for column, count, out in zip(keys, counts, outputs, strict=True)
        ]
        return _ids("bucket_keys", described, keys, outputs)

    def encode(
        self, indexes: Sequence[GpuIndex], keys: Sequence[plc.Column], tallies: cupy.ndarray
    ) -> list[plc.Column]:
        keys, outputs = self._whole(keys), self._allocate([4 * column.size() for column in keys])
        described = [
            (*key_arguments(column), *index.arguments, column.size(), out.ptr, tally)
            for column, index, out, tally in zip(keys, indexes, outputs, _addresses(tallies), strict=True)
        ]
        return _ids("encode_keys", described, keys, outputs)

    def _whole(self, columns: Sequence[plc.Column]) -> list[plc.Column]:
        return [whole(column, self.stream) for column in columns]

    def _allocate(self, sizes: Sequence[int]) -> list[plc.gpumemoryview]:
        """Views of one buffer, which lives as long as any of them."""
        starts = [0, *itertools.accumulate(size + _ALIGNMENT & -_ALIGNMENT for size in sizes)]
        buffer = allocate(starts[-1], self.stream)
        return [buffer.byte_slice(slice(start, start + size)) for start, size in zip(starts, sizes, strict=False)]


def _ids(name: str, described: Sequence[Struct], keys: list[plc.Column], outputs: list[Any]) -> list[plc.Column]:
    if rows := max(column.size() for column in keys):
        kernel("keys", name)((-(-rows // BLOCK), len(keys)), (BLOCK,), (_uploaded(described),))
    dtype = cudf_type(pa.int32())
    return [plc.Column(dtype, column.size(), out, None, 0, 0, []) for column, out in zip(keys, outputs, strict=True)]


def _uploaded(structs: Sequence[Struct]) -> cupy.ndarray:
    return cupy.array(np.array(structs, np.uint64))


def _addresses(tallies: cupy.ndarray) -> range:
    return range(tallies.data.ptr, tallies.data.ptr + tallies.nbytes, _TALLY_BYTES)


@functools.cache
def _formula_kernel(shape: kernels.Shape) -> Any:
    return compiled(kernels.formula_source(shape), "formula")


@functools.cache
def _moments_kernel(dtype: np.dtype) -> Any:
    return compiled(kernels.moments_source(dtype), "moments")
