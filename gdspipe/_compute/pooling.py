"""The moments of groups of numbers, taken together."""

import numpy as np

Pooled = tuple[int, float, float]
"""A count, a mean and a sum of squared deviations."""


def pooled(counts: np.ndarray, means: np.ndarray, squared_deviations: float) -> Pooled:
    """Groups that are not empty. `squared_deviations` is the sum of those within them."""
    if not len(counts):
        return 0, 0.0, 0.0
    with np.errstate(all="ignore"):
        gaps = means - means[0]  # Measured from one of its values, a constant column has exactly no spread.
        shift = (counts * gaps).sum() / counts.sum()
        between = (counts * (gaps - shift) ** 2).sum()
        return int(counts.sum()), float(means[0] + shift), float(squared_deviations + between)
