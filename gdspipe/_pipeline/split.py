"""Which subset each row belongs to. That depends on the row and its file, never on shards or other files."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._compute.types import is_float
from gdspipe._expr import Bound, parse
from gdspipe._frame import Frame
from gdspipe._messages import listed
from gdspipe._model import JsonObject
from gdspipe._pipeline import checks
from gdspipe._pipeline.lottery import Lottery, bind_keys
from gdspipe._pipeline.steps import is_true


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
        by = bind_keys(split["by"], schema)
        return cls(tuple(split["fractions"]), by, tuple(split["fractions"].values()), split["seed"])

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
            return Lottery(self.expressions, self.fractions, self.seed).draw(compute, frame)
        numbers = xp.full(frame.num_rows, -1, np.int32)
        for number, condition in reversed(list(enumerate(self.expressions))):
            numbers = xp.where(is_true(compute, condition.evaluate(compute, frame)), np.int32(number), numbers)
        return numbers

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
