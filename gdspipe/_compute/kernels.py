"""The CUDA source of our kernels. It is plain text, so it can be compiled without a GPU."""

from importlib import resources

import numpy as np

from gdspipe._compute.formula import Formula

Shape = tuple[np.dtype, tuple[tuple[str, np.dtype, int], ...]]
"""A formula without its constants, which are arguments: columns that differ only in those share one kernel."""

COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")  # Without fused multiply-add, the GPU rounds as the CPU does.
_TEXT = [f"_engines/gpu/{name}.cuh" for name in ("values", "dates", "store", "records", "rows")]
MODULES = {  # The files of each are compiled together, when one of its kernels is first needed.
    "keys": ("_compute/keys.cuh", "_compute/keys.cu"),
    "counts": ("_compute/keys.cuh", "_compute/counts.cu"),
    "delimited records": (*_TEXT, "_engines/gpu/delimited.cu"),
    "json records": (*_TEXT, "_engines/gpu/json.cu"),
    "stored values": ("_compute/keys.cuh", "_engines/gpu/parquet.cu"),
}
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_STATEMENTS = {
    "fill": "if (!valid || {x} != {x}) {x} = {0}; valid = true;",
    "at_least": "if ({x} < {0}) {x} = {0};",
    "at_most": "if ({x} > {0}) {x} = {0};",
    "log1p": "if (valid && {x} <= -1) atomicAdd(tally, 1ULL); {x} = log1p({x});",
    "standardize": "{x} = ({x} - {0}) / {1};",
    "convert": "",
}


def source_of(module: str) -> str:
    return "\n".join(resources.files("gdspipe").joinpath(path).read_text() for path in MODULES[module])


def shape_of(formula: Formula) -> Shape:
    return formula.source, tuple((term.operator, term.dtype, len(term.constants)) for term in formula.terms)


def formula_source(shape: Shape) -> str:
    """A kernel `formula(rows, in, mask, out, tally, constants...)` that does what `formula.run` does."""
    source, terms = shape
    before, lines = source, []
    constants: list[str] = []
    for number, (operator, dtype, count) in enumerate(terms):
        x, names = f"x{number + 1}", [f"c{number}_{place}" for place in range(count)]
        constants += [f", {_c_type(dtype)} {name}" for name in names]
        lines.append(f"{_c_type(dtype)} {x} = ({_c_type(dtype)})x{number};")
        if before == np.float64 and dtype == np.float32:
            lines.append(f"if (valid && isinf({x}) && !isinf(x{number})) atomicAdd(tally + 1, 1ULL);")
        lines.append(_STATEMENTS[operator].format(*names, x=x))
        before = dtype
    body = "\n  ".join(lines)
    return f"""
extern "C" __global__ void formula(long long rows, const {_c_type(source)}* in, const unsigned* mask,
                                   {_c_type(before)}* out, unsigned long long* tally{"".join(constants)}) {{
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  [[maybe_unused]] bool valid = !mask || (mask[row >> 5] >> (row & 31) & 1);
  const {_c_type(source)} x0 = in[row];
  {body}
  out[row] = x{len(terms)};
}}
"""


def moments_source(dtype: np.dtype) -> str:
    """A kernel that leaves each thread's count, mean and squared deviations, by Welford's method, in three rows."""
    return f"""
extern "C" __global__ void moments(long long threads, long long rows, const {_c_type(dtype)}* in, const unsigned* mask,
                                   double* out) {{
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  double count = 0, mean = 0, squares = 0;
  for (long long row = thread; row < rows; row += threads) {{
    const double x = in[row], gap = x - mean;
    if (x != x || (mask && !(mask[row >> 5] >> (row & 31) & 1))) continue;
    mean += gap / ++count;
    squares += gap * (x - mean);
  }}
  out[thread] = count, out[threads + thread] = mean, out[2 * threads + thread] = squares;
}}
"""


def _c_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return f"{'unsigned' if dtype.kind == 'u' else 'signed'} {_INTEGERS[dtype.itemsize]}"
