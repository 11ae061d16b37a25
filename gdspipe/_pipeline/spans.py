"""A length of time, such as `3h` or `7d`, or a plain number for a column of numbers."""

import datetime
import math
import re
from fractions import Fraction
from typing import Any

import pyarrow as pa

from gdspipe._compute.types import is_float, is_instant
from gdspipe._errors import UsageError
from gdspipe._expr.casts import is_numeric, per_day
from gdspipe._pipeline import checks, lossless

Span = str | int | float
_DAYS = {"w": Fraction(7), "d": Fraction(1), "h": Fraction(1, 24), "m": Fraction(1, 1440), "s": Fraction(1, 86400)}
_DAYS |= {"ms": _DAYS["s"] / 1000, "min": _DAYS["m"], "week": _DAYS["w"], "day": _DAYS["d"], "hour": _DAYS["h"]}
_DAYS |= {"minute": _DAYS["m"], "second": _DAYS["s"]}
_TERM = rf"([0-9]+(?:\.[0-9]+)?) *({'|'.join(sorted(_DAYS, key=len, reverse=True))})(?:(?<=[a-z]{{3}})s)? *"


def checked_span(value: Any, option: str) -> Span:
    if isinstance(value, datetime.timedelta):
        value = f"{value.total_seconds():f}s"
    if not isinstance(value, str):
        span: Span = checks.number(value, option)
    elif re.fullmatch(f"(?:{_TERM})+", value):
        span = value
    else:
        raise checks.WrongOption(f"{option} takes a length of time such as 90s, 15m, 3h or 7d, not {value!r}.", option)
    if (_days(span) if isinstance(span, str) else span) <= 0:
        raise checks.WrongOption(f"{option} must be above zero.", option)
    return span


def _days(span: str) -> Fraction:
    return sum((Fraction(count) * _DAYS[unit] for count, unit in re.findall(_TERM, span)), Fraction())


def in_units(span: Span, option: str, column: pa.Field) -> int | float:
    """The span in the numbers that store the column. Whole numbers cannot differ by a fraction, so that is cut off."""
    if isinstance(span, str) != is_instant(column.type):
        wanted = "a length of time, such as 3h" if is_instant(column.type) else "a plain number, in its unit"
        raise UsageError(f"{column.name!r} is {column.type}, so {option} must be {wanted}.")
    if is_float(column.type):
        return float(span)
    if not (units := math.floor(_days(span) * per_day(column.type) if isinstance(span, str) else span)):
        raise UsageError(f"{option} is shorter than the least step of {column.name!r}, which is {column.type}.")
    return min(units, 2**63 - 1)


def common_time_type(first: pa.Field, second: pa.Field) -> pa.DataType:
    """The type in which two columns of times, or of numbers, compare exactly."""
    a, b = first.type, second.type
    found = f"{first.name!r} is {a}" + (f" and {second.name!r} is {b}" if first != second else "")
    if is_instant(a) and is_instant(b):
        if not lossless.possible(b, a):
            raise UsageError(
                f"{found}. Only one has a time zone, so it is not known which is earlier. "
                "Cast one to the other's type, if times without a zone are UTC."
            )
        return max(a, b, key=per_day)
    if is_numeric(a) and is_numeric(b):
        return pa.int64() if pa.types.is_integer(a) and pa.types.is_integer(b) else pa.float64()
    raise UsageError(f"This compares two times or two numbers, but {found}.")
