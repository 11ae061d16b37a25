"""A run of element-wise operators on one numeric column, which an engine executes in a single sweep."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Term:
    """Convert to `dtype`, then apply `operator`.

    - fill: null and NaN become `constants[0]`.
    - at_least, at_most: clip to `constants[0]`; NaN stays.
    - log1p, and standardize to `(x - constants[0]) / constants[1]`: both on float64.
    - convert: nothing more.
    """

    operator: Literal["fill", "at_least", "at_most", "log1p", "standardize", "convert"]
    dtype: np.dtype
    constants: tuple[int | float, ...] = ()


@dataclass(frozen=True)
class Formula:
    source: np.dtype
    terms: tuple[Term, ...]

    @property
    def result(self) -> np.dtype:
        return self.terms[-1].dtype

    @property
    def fills(self) -> bool:
        return any(term.operator == "fill" for term in self.terms)


def run_formula(formula: Formula, values: np.ndarray, valid: np.ndarray | None, tally: np.ndarray) -> np.ndarray:
    """The formula in NumPy. `gdspipe._compute.kernels` writes the same in CUDA."""

    def count(faults: np.ndarray) -> int:
        return int(np.count_nonzero(faults if valid is None else faults & valid))

    with np.errstate(all="ignore"):
        for term in formula.terms:
            before, values = values, values.astype(term.dtype, copy=False)
            if before.dtype == np.float64 and term.dtype == np.float32:
                tally[1] += count(np.isinf(values) & np.isfinite(before))
            constants = [term.dtype.type(constant) for constant in term.constants]
            if term.operator == "fill":
                if term.dtype.kind == "f":
                    valid = values == values if valid is None else valid & (values == values)
                if valid is not None:
                    values, valid = np.where(valid, values, constants[0]), None
            elif term.operator == "at_least":
                values = np.maximum(values, constants[0])
            elif term.operator == "at_most":
                values = np.minimum(values, constants[0])
            elif term.operator == "log1p":
                tally[0] += count(values <= -1)
                values = np.log1p(values)
            elif term.operator == "standardize":
                values = (values - constants[0]) / constants[1]
    return values
