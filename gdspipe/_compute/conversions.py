"""For error messages: an expression that takes a value of the wrong type a step towards the type that is needed."""

from typing import Literal

import pyarrow as pa

from gdspipe._compute.types import is_instant, is_number, simplest

Goal = Literal["number", "text", "time", "key"]


def quoted(name: str) -> str:
    """A column's name, as an expression spells it."""
    return '"{}"'.format(name.replace('"', '""'))


def conversion(goal: Goal, dtype: pa.DataType, value: str) -> str | None:
    types, dtype = pa.types, simplest(dtype)
    if types.is_list(dtype):
        return f"{value}[1]"
    if types.is_struct(dtype):
        return f"{value}.{quoted(dtype.field(0).name)}"
    if types.is_duration(dtype) or (is_instant(dtype) and goal == "number"):
        return f"epoch({value})"
    is_numeric = is_number(dtype) or types.is_decimal128(dtype)
    if goal == "time":
        return f"to_timestamp({value})" if is_numeric else f"{value}::TIMESTAMP" if types.is_string(dtype) else None
    if goal == "text" and types.is_timestamp(dtype):
        return f"strftime({value}, '%Y-%m-%d %H:%M:%S')"
    if goal == "text" and (types.is_integer(dtype) or dtype in (pa.bool_(), pa.date32())):
        return f"{value}::VARCHAR"
    if is_numeric and (goal == "text" or getattr(dtype, "scale", None) == 0):
        return f"{value}::BIGINT"
    return f"{value}::DOUBLE" if is_numeric or dtype in (pa.bool_(), pa.string()) else None


def advice_on_value(goal: Goal, dtype: pa.DataType) -> str:
    expression = conversion(goal, dtype, "x")
    return f"Convert it, as in `{expression}`." if expression else "No expression can convert that type."


def advice_on_column(goal: Goal, dtype: pa.DataType, name: str) -> str:
    if expression := conversion(goal, dtype, quoted(name)):
        return f"Leave it out, or first derive it from an expression such as `{expression}`."
    return "No step but an ops.Map can convert that type, so leave it out."
