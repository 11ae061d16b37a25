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
    "log1p": "if (valid && {x} <= -1) atomicAdd(column.tally, 1ULL); {x} = log1p({x});",
    "standardize": "{x} = ({x} - {0}) / {1};",
    "convert": "",
}


def source_of(module: str) -> str:
    return "\n".join(map(_read, MODULES[module]))


def shape_of(formula: Formula) -> Shape:
    return formula.source, tuple((term.operator, term.dtype, len(term.constants)) for term in formula.terms)


def formula_source(shape: Shape) -> str:
    """A kernel that does what `run_formula` does. Each row of its grid has a column, and that column's constants."""
    source, terms = shape
    before, lines = source, []
    fields: list[str] = []
    for number, (operator, dtype, count) in enumerate(terms):
        x, names = f"x{number + 1}", [f"c{number}_{place}" for place in range(count)]
        fields += [f" alignas(8) {_c_type(dtype)} {name};" for name in names]
        lines.append(f"{_c_type(dtype)} {x} = ({_c_type(dtype)})x{number};")
        if before == np.float64 and dtype == np.float32:
            lines.append(f"if (valid && isinf({x}) && !isinf(x{number})) atomicAdd(column.tally + 1, 1ULL);")
        lines.append(_STATEMENTS[operator].format(*(f"column.{name}" for name in names), x=x))
        before = dtype
    body = "\n  ".join(lines)
    return f"""
struct Column {{
  const {_c_type(source)}* in; const unsigned* mask; {_c_type(before)}* out; unsigned long long* tally;{"".join(fields)}
}};

extern "C" __global__ void formula(long long rows, const Column* columns) {{
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const Column column = columns[blockIdx.y];
  [[maybe_unused]] bool valid = !column.mask || (column.mask[row >> 5] >> (row & 31) & 1);
  const {_c_type(source)} x0 = column.in[row];
  {body}
  column.out[row] = x{len(terms)};
}}
"""


def constant_words(formula: Formula) -> list[int]:
    """A formula's constants as its kernel's `Column` has them, in eight bytes each."""
    stored = (term.dtype.type(constant).tobytes() for term in formula.terms for constant in term.constants)
    return [int.from_bytes(each, "little") for each in stored]


def moments_source(dtype: np.dtype) -> str:
    return f"typedef {_c_type(dtype)} Number;\n{_read('_compute/moments.cu')}"


def _read(path: str) -> str:
    return resources.files("gdspipe").joinpath(path).read_text()


def _c_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return f"{'unsigned' if dtype.kind == 'u' else 'signed'} {_INTEGERS[dtype.itemsize]}"
