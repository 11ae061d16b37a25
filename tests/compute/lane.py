"""The `compute` fixture, and what the tests of expressions and pipelines share with those of the primitives."""

import functools
import math
import struct

import pyarrow as pa
import pytest

from gdspipe._compute.cpu import CpuCompute
from gdspipe._frame import Frame


@functools.cache
def gpu_streams(lane=0):
    import cupy
    from rmm.allocators.cupy import rmm_cupy_allocator
    from rmm.pylibrmm.stream import Stream

    cupy.cuda.set_allocator(rmm_cupy_allocator)
    stream = cupy.cuda.Stream(non_blocking=True)
    return stream, Stream(stream)


@pytest.fixture
def compute(engine):
    if engine == "cpu":
        yield CpuCompute()
        return
    from gdspipe._compute.gpu import GpuCompute

    current, stream = gpu_streams()
    with current:
        yield GpuCompute(stream)
        stream.synchronize()


def upload(compute, array):
    return compute.from_host(pa.table({"x": array})).columns[0]


def download(compute, column, dtype, rows):
    array = compute.to_host(Frame(pa.schema([("x", dtype)]), (column,), rows))["x"]
    array.validate(full=True)
    assert (array.type, len(array)) == (dtype, rows)
    return array


def int32s(compute, column):
    return compute.numbers_to_host(compute.values(column, pa.int32()))


def same(a, b, tolerance=0.0):
    """Equality of Python values in which NaN equals NaN."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(same(x, y, tolerance) for x, y in zip(a, b, strict=True))
    if isinstance(a, float) and isinstance(b, float):
        return (a != a and b != b) or math.isclose(a, b, rel_tol=tolerance)
    return a == b


def mix(word):
    word %= 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


GOLDEN = 0x9E3779B97F4A7C15


def reference_hash(value):
    """Version 1 of the hash, in plain Python."""
    if value is None or value != value:
        return 0
    if isinstance(value, float):
        value = struct.unpack("<Q", struct.pack("<d", value + 0.0))[0]
    if isinstance(value, int):
        return mix(value + GOLDEN)
    data = value.encode() if isinstance(value, str) else value
    words = [int.from_bytes(data[start : start + 8], "little") for start in range(0, len(data), 8)]
    return mix((len(data) + 1) * 0xD1B54A32D192ED03 + sum(mix(w + n * GOLDEN) for n, w in enumerate(words, 1)))
