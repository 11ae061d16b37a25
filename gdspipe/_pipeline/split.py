"""Which subset each row belongs to. It depends on the row alone, never on the engine, the worker or the batch."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.hashing import GOLDEN, mix
from gdspipe._errors import UsageError
from gdspipe._expr import Bound, binding, parse
from gdspipe._expr.nodes import both
from gdspipe._frame import Frame
from gdspipe._pipeline import checks, keys
from gdspipe._pipeline.runner import Position
from gdspipe._words import expand, listed


def checked_split(split: Any) -> dict[str, Any] | None:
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


def _subsets(value: Any, option: str, example: str) -> dict[str, Any]:
    subsets = checks.mapping(value, option, example)
    for name in subsets:
        if not re.fullmatch(r"[^\W_][\w-]*", name):
            problem = f"The subset {name!r} names a folder: use letters, digits, - and _, and start with no sign."
            raise checks.WrongOption(problem, name)
    return subsets


@dataclass(frozen=True)
class Split:
    subsets: tuple[str, ...]
    expressions: tuple[Bound, ...]
    """A condition for each subset or, with `fractions`, the columns to hash."""
    fractions: tuple[float, ...] = ()
    seed: int = 0

    @classmethod
    def bind(cls, split: Mapping[str, Any], schema: pa.Schema) -> Split:
        if "where" in split:
            conditions = split["where"]
            return cls(tuple(conditions), tuple(parse(text).bind_condition(schema) for text in conditions.values()))
        by = [Bound(name, binding.column(schema.field(name))) for name in expand(split["by"], schema.names)]
        for column in by:
            if pa.types.is_null(column.dtype):
                raise UsageError(f"{column.text!r} holds only nulls, so it cannot split the rows.")
            keys.check_key(column.text, column.dtype)
        return cls(tuple(split["fractions"]), tuple(by), tuple(split["fractions"].values()), split["seed"])

    @property
    def reads(self) -> set[str]:
        return {name for expression in self.expressions for name in expression.columns}

    def assign(self, compute: Compute, frame: Frame, position: Position) -> Array:
        """The int32 number of each row's subset, or -1 for a row that meets no condition."""
        xp = compute.xp
        numbers = xp.full(frame.num_rows, 0 if self.fractions else -1, np.int32)
        if self.fractions:
            hashes = self._hashes(compute, frame, position)
            for share in accumulate(self.fractions[:-1]):
                numbers += (hashes >= np.uint64(min(int(share * 2**64), 2**64 - 1))).astype(np.int32)
            return numbers
        for number, condition in reversed(list(enumerate(self.expressions))):
            met = condition.evaluate(compute, frame)
            numbers = xp.where(both(compute.values(met, pa.bool_()), compute.valid(met)), np.int32(number), numbers)
        return numbers

    def _hashes(self, compute: Compute, frame: Frame, position: Position) -> Array:
        """Seeded, so that subsets are independent of the buckets of the same key."""
        state = mix(np.array([self.seed], np.uint64) + GOLDEN)
        if not self.expressions:
            rows = compute.xp.arange(position.row, position.row + frame.num_rows).astype(np.uint64)
            return mix(rows * GOLDEN + mix(state ^ np.uint64(position.shard))[0])
        hashes = state[0]
        for key in self.expressions:
            hashes = mix(compute.hash(keys.as_keys(compute, key.evaluate(compute, frame), key.dtype)) ^ hashes)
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
