"""Text to values, in the spellings that DuckDB's casts accept."""

import datetime
import decimal
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute.types import is_float, is_instant, storage
from gdspipe._expr.nodes import Fault

EXACT = decimal.Context(prec=100, rounding=decimal.ROUND_HALF_UP)
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(rf"[+-]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][+-]?[0-9]+)?")
_RADIX = re.compile(r"0[xX][0-9a-fA-F]+(?:_[0-9a-fA-F]+)*|0[bB][01]+(?:_[01]+)*")
_SPECIAL = re.compile(r"[+-]?(?:inf|infinity|nan)", re.IGNORECASE)
_INSTANT = re.compile(
    r"(\d{2,4})([-/\\ ])(\d\d?)\2(\d\d?)"
    r"(?:(?:T|\s+)(\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?(?:Z| UTC|([+-])(\d\d)(?::?(\d\d))?)?)?",
    re.ASCII,
)
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


def parse_column(column: pa.ChunkedArray, dtype: pa.DataType, lenient: bool) -> pa.ChunkedArray:
    """Arrow parses the usual spellings. If there is any other, Python parses each distinct value."""
    if (usual := _usual(dtype)) and pc.all(pc.match_substring_regex(column, f"^{usual}$"), min_count=0).as_py():
        try:
            return column.cast(dtype)
        except pa.ArrowInvalid:
            pass
    texts = pc.unique(column).drop_null()
    values = [_parse(text, dtype) for text in texts.to_pylist()]
    if not lenient and None in values:
        raise Fault(f"{texts[values.index(None)].as_py()[:80]!r} is not a valid {dtype}. TRY_CAST makes it null.")
    return pa.chunked_array([pa.array(values, dtype)]).take(pc.index_in(column, value_set=texts))


def _usual(dtype: pa.DataType) -> str | None:
    if pa.types.is_integer(dtype):
        return r"-?\d+"
    if is_float(dtype):
        return r"-?\d{1,30}(\.\d+)?"
    if pa.types.is_date32(dtype):
        return r"\d{4}-\d\d-\d\d"
    return r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?" if pa.types.is_timestamp(dtype) else None


def _parse(text: str, dtype: pa.DataType) -> Any:
    if pa.types.is_boolean(dtype):
        return _BOOLEANS.get(text.lower())
    text = text.strip(" \t\n\r\v\f")
    if is_instant(dtype):
        return _instant(text, dtype)
    if is_float(dtype):
        known = _NUMBER.fullmatch(text) or _SPECIAL.fullmatch(text)
        return pa.scalar(text.replace("_", "").removeprefix("+")).cast(dtype).as_py() if known else None
    if pa.types.is_integer(dtype) and _RADIX.fullmatch(text):
        return exactly(decimal.Decimal(int(text, 0)), dtype)
    try:
        return exactly(decimal.Decimal(text), dtype) if _NUMBER.fullmatch(text) else None
    except decimal.InvalidOperation:
        return None


def exactly(number: decimal.Decimal, dtype: pa.DataType) -> Any:
    """Round half away from zero to an integer or decimal type, or give None if it does not fit."""
    if not number.is_finite() or (number and number.adjusted() > 38):
        return None
    if pa.types.is_integer(dtype):
        whole, limits = int(number.quantize(1, context=EXACT)), np.iinfo(storage(dtype))
        return whole if limits.min <= whole <= limits.max else None
    rounded = number.quantize(decimal.Decimal(1).scaleb(-dtype.scale), context=EXACT)
    return rounded if rounded.copy_abs() < 10 ** (dtype.precision - dtype.scale) else None


def _instant(text: str, dtype: pa.DataType) -> int | None:
    if not (match := _INSTANT.fullmatch(text)):
        return None
    year, _, month, day, hour, minute, second, fraction, sign, zone_hours, zone_minutes = match.groups("0")
    try:
        days = (datetime.date(int(year), int(month), int(day)) - datetime.date(1970, 1, 1)).days
    except ValueError:
        return None
    seconds = int(hour) * 3600 + int(minute) * 60 + int(second)
    if int(minute) > 59 or int(second) > 59 or seconds > 86400:
        return None
    if pa.types.is_date32(dtype):
        return days
    if dtype.tz:
        seconds -= (int(zone_hours) * 3600 + int(zone_minutes) * 60) * (-1 if sign == "-" else 1)
    per_second = PER_SECOND[dtype.unit]
    ticks = (days * 86400 + seconds) * per_second + int(fraction[:9].ljust(9, "0")) * per_second // 10**9
    return ticks if abs(ticks) < 2**63 else None
