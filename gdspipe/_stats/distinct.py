"""Estimate how many distinct values there are, with HyperLogLog. The standard error is 0.4%."""

import math

import numpy as np

from gdspipe._compute import Array, Compute

_INDEX_BITS = 16
_REST_BITS = 64 - _INDEX_BITS


def registers_of(compute: Compute, hashes: Array) -> np.ndarray:
    """A hash's first bits choose a register, which keeps the most zeros that led the other bits, plus one.

    Those of a union are the greater of each pair.
    """
    xp, registers = compute.xp, compute.xp.zeros(1 << _INDEX_BITS, np.int32)
    _, length = xp.frexp((hashes & np.uint64((1 << _REST_BITS) - 1)).astype(np.float64))
    places = (hashes >> np.uint64(_REST_BITS)).astype(np.int32)
    xp.maximum.at(registers, places, (_REST_BITS + 1 - length).astype(np.int32))
    return compute.numbers_to_host(registers.astype(np.uint8))


def estimate(registers: np.ndarray) -> int:
    """By Otmar Ertl's estimator (2017), which needs no table of corrections for small counts."""
    counts, size = np.bincount(registers).tolist(), len(registers)
    if (empty := counts[0] / size) == 1:
        return 0
    total = size * (empty + sum(empty**2.0**k * 2.0 ** (k - 1) for k in range(1, 30)))
    total += sum(count * 2.0**-rank for rank, count in enumerate(counts) if rank)
    return round(size * size / (2 * math.log(2) * total))
