"""Which subset each row belongs to. That depends on the row and its file, never on shards or other files."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Array, Column, Compute, on_host
from gdspipe._compute.hashing import GOLDEN, mix
from gdspipe._compute.keys import as_keys, check_key
from gdspipe._compute.types import is_float
from gdspipe._errors import UsageError
from gdspipe._expr import Bound, binding, parse
from gdspipe._expr.nodes import both
from gdspipe._frame import ROW_KEY, Frame
from gdspipe._messages import expand, listed
from gdspipe._model import JsonObject
from gdspipe._pipeline import checks


def checked_split(split: Any) -> JsonObject | None:
    if split is None:
        return None
    options = checks.mapping(split, "split", "{fractions: {train: 0.9, valid: 0.1}}")
    checks.keys(options, ["fractions", "by", "seed", "where"], "split")
    if "where" in options:
        checks.keys(options, ["where"], "A split by `where`")
        conditions = _subsets(options["where"], "where", '{train: "day < \'2024-06-01\'", valid: "true"}')
        return {"where": {name: checks.expression(text, name) for name, text in conditions.items()}}
    given = _subsets(options.get("fractions"), "fractions", "{train: 0.9, valid: 0.1}")
    fractions = {name: float(checks.number(value, name)) for name, value in given.items()}
    if min(fractions.values()) <= 0 or abs(sum(fractions.values()) - 1) > 1e-6:
        problem = f"Fractions must be above 0 and add up to 1, but these add up to {sum(fractions.values()):g}."
        raise checks.WrongOption(problem, "fractions")
    by = list(checks.names(options["by"], "by")) if options.get("by") else []
    return {"fractions": fractions, "by": by, "seed": checks.whole(options.get("seed", 0), "seed", 0, 2**63 - 1)}


def _subsets(value: Any, option: str, example: str) -> JsonObject:
    subsets = checks.mapping(value, option, example)
    for name in subsets:
        if not re.fullmatch(r"[^\W_][\w-]*", name):
            problem = f"The subset {name!r} names a folder: use letters, digits, - and _, and start with no sign."
            raise checks.WrongOption(problem, name)
    return subsets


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


@dataclass(frozen=True)
class Split:
    subsets: tuple[str, ...]
    expressions: tuple[Bound, ...]  # a condition for each subset or, with `fractions`, the columns to hash
    fractions: tuple[float, ...] = ()
    seed: int = 0

    @classmethod
    def bind(cls, split: JsonObject, schema: pa.Schema) -> "Split":
        if "where" in split:
            conditions = split["where"]
            return cls(tuple(conditions), tuple(parse(text).bind_condition(schema) for text in conditions.values()))
        by = [Bound(name, binding.column(schema.field(name))) for name in expand(split["by"], schema.names)]
        for column in by:
            if pa.types.is_null(column.dtype):
                raise UsageError(f"{column.text!r} holds only nulls, so it cannot split the rows.")
            if not pa.types.is_decimal128(column.dtype):
                check_key(column.text, column.dtype)
        return cls(tuple(split["fractions"]), tuple(by), tuple(split["fractions"].values()), split["seed"])

    @property
    def reads(self) -> set[str]:
        return {name for expression in self.expressions for name in expression.columns}

    @property
    def by_row(self) -> bool:
        """Whether it goes by each row's place in its file, which the reader supplies as `ROW_KEY`."""
        return not self.expressions

    @property
    def float_keys(self) -> list[str]:
        return [key.text for key in self.expressions if is_float(key.dtype)]

    def assign(self, compute: Compute, frame: Frame) -> Array:
        """The int32 number of each row's subset, or -1 for a row that meets no condition."""
        xp = compute.xp
        if self.fractions:
            limits = [min(int(share * 2**64), 2**64 - 1) for share in accumulate(self.fractions[:-1])]
            # The seed makes subsets independent of the buckets of the same key.
            state = mix(np.array([self.seed], np.uint64) + GOLDEN)[0]
            if self.by_row:
                return compute.draw(frame.column(ROW_KEY), int(state), limits)
            hashes, numbers = self._hashes(compute, frame, state), xp.zeros(frame.num_rows, np.int32)
            for limit in limits:
                numbers += (hashes >= np.uint64(limit)).astype(np.int32)
            return numbers
        numbers = xp.full(frame.num_rows, -1, np.int32)
        for number, condition in reversed(list(enumerate(self.expressions))):
            met = condition.evaluate(compute, frame)
            numbers = xp.where(both(compute.values(met, pa.bool_()), compute.valid(met)), np.int32(number), numbers)
        return numbers

    def _hashes(self, compute: Compute, frame: Frame, hashes: Array) -> Array:
        for key in self.expressions:
            column = _by_value(compute, key.evaluate(compute, frame), key.dtype, frame.num_rows)
            hashes = mix(compute.hash(column) ^ hashes)
        return hashes

    def describe(self) -> str:
        if not self.fractions:
            pairs = zip(self.subsets, self.expressions, strict=True)
            return "split " + "; ".join(f"{name} where {condition.text}" for name, condition in pairs)
        shares = ", ".join(f"{name} {share:g}" for name, share in zip(self.subsets, self.fractions, strict=True))
        return f"split {shares} by {', '.join(key.text for key in self.expressions) or 'row'} (seed={self.seed})"

    def notices(self, rows: Mapping[str, int]) -> list[str]:
        total, bent = sum(rows.values()), []
        if total and self.expressions:
            for name, wanted in zip(self.subsets, self.fractions, strict=False):
                share, chance = rows.get(name, 0) / total, math.sqrt(wanted * abs(1 - wanted) / total)
                if abs(share - wanted) > max(4 * chance, 0.1 * min(wanted, 1 - wanted)):
                    bent.append(f"{name} has {share:.1%} of the rows rather than {wanted:.1%}")
        if bent:
            key = listed(key.text for key in self.expressions)
            advice = "Rows that share a key, or a null, stay together. Split by a key with more values, or by none."
            return [f"The split key {key} is skewed: {'; '.join(bent)}. {advice}"]
        return [f"The subset {name} has no rows." for name in self.subsets if total and not rows.get(name)]
