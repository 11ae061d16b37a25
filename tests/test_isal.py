"""ISA-L's wrappers give the standard library's answers, and leave the vector registers clear."""

import ctypes
import gzip
import io
import mmap
import random
import zlib
from pathlib import Path

import pytest
from isal import igzip, isal_zlib

from gdspipe import _isal

DATA = random.Random(0).randbytes(1 << 16).hex().encode()
PACKED = gzip.compress(DATA)
XGETBV = bytes.fromhex("b901000000 0f01d0 c3")  # mov ecx, 1; xgetbv; ret. It tells which registers are in use.
UPPER_HALVES = 1 << 2


@pytest.fixture(scope="module")
def registers_in_use():
    if "xgetbv1" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU does not tell which registers are in use")
    code = mmap.mmap(-1, len(XGETBV), prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(XGETBV)
    yield ctypes.CFUNCTYPE(ctypes.c_uint32)(ctypes.addressof(ctypes.c_char.from_buffer(code)))
    code.close()


def test_the_answers_are_those_of_zlib():
    assert _isal.crc32(DATA, 7) == zlib.crc32(DATA, 7)
    assert _isal.GzipFile(mode="rb", fileobj=io.BytesIO(PACKED)).read() == DATA


@pytest.mark.parametrize(
    ("bare", "wrapped"),
    [
        (lambda: isal_zlib.crc32(DATA, 0), lambda: _isal.crc32(DATA, 0)),
        (
            lambda: igzip.open(io.BytesIO(PACKED)).read(len(DATA)),
            lambda: _isal.GzipFile(mode="rb", fileobj=io.BytesIO(PACKED)).read(len(DATA)),
        ),
    ],
    ids=["crc32", "gzip"],
)
def test_the_vector_registers_are_left_clear(registers_in_use, bare, wrapped):
    bare()
    if not registers_in_use() & UPPER_HALVES:
        pytest.skip("on this host they are clear even without the wrapper")
    wrapped()
    assert not registers_in_use() & UPPER_HALVES
