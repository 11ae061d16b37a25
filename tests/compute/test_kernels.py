"""Every CUDA kernel compiles. NVRTC needs no GPU, so this runs wherever the `nvrtc` extra is installed."""

import re
from pathlib import Path

import numpy as np
import pytest

from gdspipe._compute import kernels

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
NUMBERS = [np.dtype(f"{kind}{size}") for kind in "iuf" for size in (1, 2, 4, 8) if kind != "f" or size > 2]
DOUBLE, SINGLE = np.dtype("f8"), np.dtype("f4")


def compile_source(source):
    """The compiler's log if it fails, and otherwise the machine code for an H100."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = [option.encode() for option in (*kernels.COMPILER_OPTIONS, "--gpu-architecture=sm_90")]
    failed = nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS
    size, get = (
        (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if failed
        else (nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    )
    get(program, result := bytearray(size(program)[1]))
    nvrtc.nvrtcDestroyProgram(program)
    return bytes(result)


def every_term(dtype):
    terms = [(name, dtype, 1) for name in ("fill", "at_least", "at_most")]
    terms += [("log1p", DOUBLE, 0), ("standardize", DOUBLE, 2), ("convert", SINGLE, 0)]
    assert {name for name, _, _ in terms} == kernels._STATEMENTS.keys()
    return kernels.formula_source((dtype, tuple(terms)))


SOURCES = {module: kernels.source_of(module) for module in kernels.MODULES}
SOURCES |= {f"formula {dtype}": every_term(dtype) for dtype in NUMBERS}
SOURCES |= {f"moments {dtype}": kernels.moments_source(dtype) for dtype in NUMBERS}


@pytest.mark.parametrize("name", SOURCES)
def test_it_compiles(name):
    result = compile_source(SOURCES[name])
    assert result.startswith(b"\x7fELF"), result.decode(errors="replace")
    assert all(kernel.encode() in result for kernel in re.findall(r"__global__ void (\w+)", SOURCES[name]))


def test_a_broken_kernel_does_not():
    assert b'"oops" is undefined' in compile_source(SOURCES["keys"] + "__global__ void broken() { oops(); }")


def test_no_cuda_file_is_left_out():
    for path in Path(kernels.__file__).parents[1].rglob("*.cu*"):
        assert any(path.read_text() in source for source in SOURCES.values()), path
