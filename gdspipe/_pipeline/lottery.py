"""Random choices that depend only on a row's key, or on its place in its file: never on shards or other files."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Array, Column, Compute, on_host
from gdspipe._compute.hashing import GOLDEN, mix
from gdspipe._compute.keys import as_keys, check_key
from gdspipe._compute.types import is_float
from gdspipe._errors import UsageError
from gdspipe._expr import Bound, binding
from gdspipe._frame import ROW_KEY, Frame
from gdspipe._messages import expand


def bind_keys(patterns: Sequence[str], schema: pa.Schema) -> tuple[Bound, ...]:
    keys = tuple(Bound(name, binding.column(schema.field(name))) for name in expand(patterns, schema.names))
    for key in keys:
        if pa.types.is_null(key.dtype):
            raise UsageError(f"{key.text!r} holds only nulls, so it cannot split the rows.")
        if not pa.types.is_decimal128(key.dtype):
            check_key(key.text, key.dtype)
    return keys


@dataclass(frozen=True)
class Lottery:
    keys: tuple[Bound, ...]  # With none, it goes by `ROW_KEY`, which the reader supplies.
    fractions: tuple[float, ...]
    seed: int
    salt: int = 0  # Lotteries with different salts are independent, even with one seed.

    def draw(self, compute: Compute, frame: Frame) -> Array:
        """For each row, the int32 number of the fraction that it falls in."""
        limits = [min(int(share * 2**64), 2**64 - 1) for share in accumulate(self.fractions[:-1])]
        # The seed makes the result independent of the buckets of the same key.
        hashes = mix((np.array([self.seed], np.uint64) + GOLDEN) ^ mix(np.array([self.salt], np.uint64)))[0]
        if not self.keys:
            return compute.draw(frame.column(ROW_KEY), int(hashes), limits)
        for key in self.keys:
            hashes = mix(
                compute.hash(_by_value(compute, key.evaluate(compute, frame), key.dtype, frame.num_rows)) ^ hashes
            )
        numbers = compute.xp.zeros(frame.num_rows, np.int32)
        for limit in limits:
            numbers += (hashes >= np.uint64(limit)).astype(np.int32)
        return numbers


def _by_value(compute: Compute, column: Column, dtype: pa.DataType, rows: int) -> Column:
    """A key that is the same for 5, 5.0 and 5.00: the bits of a whole number's integer, and of any other's double."""
    if pa.types.is_decimal128(dtype):
        return on_host(compute, _decimal_bits, (column, dtype), rows=rows)
    column = as_keys(compute, column, dtype)
    if not is_float(dtype):
        return column
    xp, values = compute.xp, compute.values(column, pa.float64())
    with np.errstate(invalid="ignore"):
        whole = (values == xp.floor(values)) & (values >= -(2.0**63)) & (values < 2.0**64)
        signed = xp.where(whole, xp.where(values < 2.0**63, values, values - 2.0**64), 0).astype(np.int64)
    return compute.column(xp.where(whole, signed, values.view(np.int64)), compute.valid(column), pa.int64())


def _decimal_bits(column: pa.ChunkedArray) -> pa.Array:
    exact = column.cast(pa.decimal256(76, column.type.scale)).combine_chunks()
    doubles, floors = exact.cast(pa.string()).cast(pa.float64()), pc.floor(exact)
    fits = pc.and_(pc.greater_equal(doubles, -(2.0**63)), pc.less_equal(doubles, 2.0**64))
    whole = pc.and_(pc.equal(floors, exact), fits)
    return pc.if_else(whole, floors.cast(pa.int64(), safe=False), doubles.view(pa.int64()))
