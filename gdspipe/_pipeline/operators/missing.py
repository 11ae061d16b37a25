"""Fill missing values with a constant, or with one that is fitted."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gdspipe._compute.formula import Term
from gdspipe._compute.keys import check_key, key_type
from gdspipe._compute.types import is_float, is_number, is_plain, storage, types
from gdspipe._errors import UsageError
from gdspipe._expr import Bound, casts, logic
from gdspipe._expr.nodes import Fault, Node, Refusal, constant
from gdspipe._pipeline import checks
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns
from gdspipe._pipeline.operators.numeric import add_terms, add_with_constant, number_type
from gdspipe._pipeline.steps import Pending
from gdspipe._stats import Statistic
from gdspipe._stats.counts import Mode
from gdspipe._stats.moments import MeanAndStd
from gdspipe._stats.ranks import Median

Value = float | str | bool
_INFINITE = "Clip or filter its infinite values before you fill it."


def checked_value(value: Value, option: str) -> Value:
    return value if isinstance(value, str | bool) else checks.number(value, option)


def constant_of(value: Value, dtype: pa.DataType, name: str, way_out: str = "leave it out of `columns`") -> Node:
    """A value from an option, in the type of the column `name`."""
    if is_number(dtype):
        suits = not isinstance(value, str | bool) and (is_float(dtype) or value == math.floor(value))
    else:
        suits = isinstance(value, str) or dtype == pa.bool_() or types.is_decimal128(dtype)
    try:
        if not suits:
            raise Refusal
        return casts.cast(constant(str(value), pa.string(), literal=True), dtype)
    except (Refusal, Fault):
        advice = f"Give a value of that type (text goes in quotes), or {way_out}."
        raise UsageError(f"{name!r} is {dtype}, which cannot be filled with {value!r}. {advice}") from None


@dataclass(frozen=True)
class FillMissing(OnColumns):
    """Replace null and NaN with `value`, or by a fitted `strategy`: "median", "mean" or "mode"."""

    value: Value | None = None
    strategy: str | None = None
    _later = ("strategy",)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("fill_missing", value=self.value, strategy=self.strategy)
        if self.value is None:
            checks.choice(self.strategy, "strategy", ("median", "mean", "mode"))
        else:
            self._settle(value=checked_value(self.value, "value"))

    def _bind(self, builder: Builder) -> None:
        for place, name in enumerate(builder.by_item(self.columns)):
            if (value := self.value) is None:
                self._bind_fitted(builder, name, builder.key(place))
                continue
            dtype = builder.simple(name, pa.string() if isinstance(value, str) else pa.float64())
            if is_number(dtype) and not isinstance(value, str | bool):
                add_with_constant(builder, name, "fill", value)
            else:
                _fill(builder, name, constant_of(value, dtype, name))

    def _bind_fitted(self, builder: Builder, name: str, key: str) -> None:
        if self.strategy != "mode" or casts.is_numeric(builder.simple(name, pa.float64())):
            number_type(builder, name)
        dtype = builder.types[name]
        check_key(name, dtype)
        result = pa.float64() if self.strategy == "mean" and not is_float(dtype) else dtype
        if not (found := builder.statistics.get(key)):
            builder.add(Pending((name,), (pa.field(name, result),), key, self._statistic(name, dtype)))
            return
        value = found[str(self.strategy)]
        if is_number(dtype):
            add_terms(builder, name, Term("fill", storage(result), (value,)))
        elif is_plain(dtype):
            _fill(builder, name, constant(pa.array(np.array([value], storage(dtype))).view(dtype)[0], dtype))
        else:
            _fill(builder, name, constant(bytes.fromhex(value) if types.is_binary(dtype) else value, dtype))

    def _statistic(self, name: str, dtype: pa.DataType) -> Statistic:
        if self.strategy == "mode":
            return Mode(name, _INFINITE, key_type(dtype))
        return Median(name, _INFINITE) if self.strategy == "median" else MeanAndStd(name, _INFINITE)


def _fill(builder: Builder, name: str, filler: Node) -> None:
    builder.evaluate(name, Bound(f"fill_missing {name}", logic.coalesce(builder.node(name), filler)))
