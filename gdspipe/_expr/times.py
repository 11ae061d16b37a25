"""Dates, timestamps and intervals. A zoned timestamp is taken in UTC, so no result depends on the machine."""

import re

import numpy as np
import pyarrow as pa

from gdspipe._compute import Array
from gdspipe._compute.conversions import advice_on_value
from gdspipe._compute.types import is_instant, types
from gdspipe._expr import arithmetic
from gdspipe._expr.casts import cast, is_nanoseconds, per_day
from gdspipe._expr.nodes import Node, Numbers, Refusal, Scope, both, constant, fixed, make
from gdspipe._messages import suggestion

INTERVAL, TIMESTAMP, BIGINT = pa.duration("us"), pa.timestamp("us"), pa.int64()
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_MOST_YEARS = 5_800_000  # of a date32
_CLOCK = ("hour", "minute", "second")
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MICROSECONDS = {"microsecond": 1, "millisecond": 1000} | {unit: size * 10**6 for unit, size in _SECONDS.items()}
PARTS = ("year", "quarter", "month", "week", "day", "dayofweek", "isodow", "dayofyear", "hour", "minute", "second")
SYNONYMS = {"dayofmonth": "day", "weekday": "dayofweek", "weekofyear": "week"}


def is_time(dtype: pa.DataType) -> bool:
    return is_instant(dtype) or types.is_duration(dtype)


def interval(text: str) -> Node:
    term = rf"\s*(-?\d{{1,9}})\s*({'|'.join(_MICROSECONDS)})s?\s*"
    if not re.fullmatch(f"(?:{term})+", text.lower()):
        raise Refusal(f"INTERVAL {text.strip()} is not supported: give whole weeks, days, hours, minutes or seconds.")
    total = sum(int(count) * _MICROSECONDS[unit] for count, unit in re.findall(term, text.lower()))
    if abs(total) >= 2**63:
        raise Refusal(f"INTERVAL {text.strip()} is too long.")
    return constant(total, INTERVAL)


def binary(symbol: str, left: Node, right: Node) -> Node:
    """Addition and subtraction where a side is a time."""
    if symbol == "+" and is_instant(right.dtype) and not is_instant(left.dtype):
        left, right = right, left
    a, b = left.dtype, right.dtype

    def combine(dtype: pa.DataType, *args: Node) -> Node:
        return make(arithmetic.run_integers, dtype, *args, data=symbol)

    if symbol in ("+", "-"):
        if types.is_date32(a) and types.is_integer(b):
            return combine(a, left, cast(right, pa.int32()))
        if symbol == "-" and types.is_date32(a) and types.is_date32(b):
            return cast(combine(pa.int32(), left, right), BIGINT)
        if symbol == "-" and is_instant(a) and is_instant(b):
            return combine(INTERVAL, _microseconds(left), _microseconds(right))
        if is_nanoseconds(a) and types.is_duration(b):
            return combine(a, left, cast(right, pa.duration("ns")))
        if is_time(a) and types.is_duration(b):
            left = _microseconds(left)
            return combine(left.dtype, left, _microseconds(right))
    raise Refusal(f"{a} {symbol} {b} is not supported. Add an INTERVAL, or get seconds with epoch().")


def _microseconds(node: Node) -> Node:
    if not is_time(node.dtype):
        advice = advice_on_value("time", node.dtype)
        raise Refusal(f"It needs a date or a timestamp where it has {node.dtype}. {advice}")
    if types.is_duration(node.dtype):
        return cast(node, INTERVAL)
    return cast(node, pa.timestamp("us", "UTC" if types.is_timestamp(node.dtype) and node.dtype.tz else None))


def _instant(node: Node) -> Node:
    if types.is_duration(node.dtype):
        raise Refusal("An interval has no calendar parts. Get its seconds with epoch().")
    return node if is_instant(node.dtype) else _microseconds(node)


def as_timestamp(node: Node) -> Node:
    """A date or a timestamp, in whole microseconds. Finer digits are cut off."""
    if is_nanoseconds(node.dtype):
        return make(_run_floor_divide, TIMESTAMP, node, data=1000)
    return _microseconds(_instant(node))


def _run_floor_divide(scope: Scope, node: Node) -> Numbers:
    values, valid = scope.numbers(node.args[0])
    return Numbers(values // node.data, valid)


def epoch(node: Node) -> Node:
    if is_nanoseconds(node.dtype):
        node = as_timestamp(node)
    return make(_run_epoch, pa.float64(), _microseconds(node))


def _run_epoch(scope: Scope, node: Node) -> Numbers:
    values, valid = scope.numbers(node.args[0])
    return Numbers(values.astype(np.float64) / 1e6, valid)


def to_timestamp(node: Node) -> Node:
    """Seconds since 1970 to a UTC timestamp."""
    microseconds = arithmetic.binary("*", cast(arithmetic.numeric(node), pa.float64()), constant(1e6, pa.float64()))
    return make(_run_floor_divide, pa.timestamp("us", "UTC"), cast(microseconds, BIGINT), data=1)


def _unit(node: Node, known: list[str]) -> str:
    name = fixed(node, str, "The part of a date").lower()
    name = (SYNONYMS | {"dow": "dayofweek", "doy": "dayofyear"}).get(name, name).removesuffix("s")
    if name not in known:
        raise Refusal(f"There is no date part {name!r} here. {suggestion(name, known)}")
    return name


def date_part(unit: Node, node: Node) -> Node:
    name = _unit(unit, [*PARTS, "epoch"])
    return epoch(node) if name == "epoch" else part(name, node)


def part(name: str, node: Node) -> Node:
    if is_nanoseconds(node.dtype) and name not in _CLOCK:
        node = _microseconds(node)
    return make(_run_part, BIGINT, _instant(node), data=name)


def _run_part(scope: Scope, node: Node) -> Numbers:
    ticks, valid = scope.numbers(node.args[0])
    name, day = node.data, per_day(node.args[0].dtype)
    ticks = ticks.astype(np.int64)
    days = ticks // day
    if name in _CLOCK:
        return Numbers((ticks - days * day) // max(day // 86400, 1) // _SECONDS[name] % 60, valid)
    if name in ("dayofweek", "isodow"):
        return Numbers((days + 4) % 7 if name == "dayofweek" else (days + 3) % 7 + 1, valid)
    if name == "week":  # An ISO week belongs to the year of its Thursday.
        days = days - (days + 3) % 7 + 3
    months = _months(days)
    if name in ("dayofyear", "week"):
        elapsed = days - _first_day(months // 12 * 12)
        return Numbers((elapsed // 7 if name == "week" else elapsed) + 1, valid)
    if name == "day":
        return Numbers(days - _first_day(months) + 1, valid)
    return Numbers(months // 12 if name == "year" else months % 12 // _MONTHS[name] + 1, valid)


def _months(days: Array) -> Array:
    """Whole months from January of year 0. Counting years from March puts the leap day last."""
    quarter_days = 4 * (days + 719468) + 3
    centuries = quarter_days // 146097
    in_century = (quarter_days - centuries * 146097) // 4 * 4 + 3
    years = in_century // 1461
    day_of_year = (in_century - years * 1461) // 4
    return (centuries * 100 + years) * 12 + (5 * day_of_year + 2) // 153 + 2


def _first_day(months: Array) -> Array:
    """The day since 1970 on which a month of `_months` starts."""
    years, month = (months - 2) // 12, (months - 2) % 12
    return years * 365 + years // 4 - years // 100 + years // 400 + (153 * month + 2) // 5 - 719468


def make_date(year: Node, month: Node, day: Node) -> Node:
    if odd := next((n for n in (year, month, day) if not (types.is_integer(n.dtype) or types.is_null(n.dtype))), None):
        raise Refusal(f"It needs a whole number where it has {odd.dtype}.")
    return make(_run_make_date, pa.date32(), *(cast(node, BIGINT) for node in (year, month, day)))


def _run_make_date(scope: Scope, node: Node) -> Numbers:
    (year, month, day), masks = zip(*map(scope.numbers, node.args), strict=True)
    first, valid = _first_day(12 * year + month - 1), both(*masks)
    bad = (month < 1) | (month > 12) | (day < 1) | (day > _first_day(12 * year + month) - first)
    scope.check(bad | (year > _MOST_YEARS) | (year < -_MOST_YEARS), valid, "{}-{}-{} is not a date.", year, month, day)
    return Numbers((first + day - 1).astype(np.int32), valid)


def date_trunc(unit: Node, node: Node) -> Node:
    node = _microseconds(_instant(node))
    return make(_run_trunc, node.dtype, node, data=_unit(unit, [*_SECONDS, *_MONTHS]))


def _run_trunc(scope: Scope, node: Node) -> Numbers:
    (ticks, valid), day = scope.numbers(node.args[0]), _MICROSECONDS["day"]
    if size := _MONTHS.get(node.data):
        return Numbers(_first_day(_months(ticks // day) // size * size) * day, valid)
    to_monday = 3 * day if node.data == "week" else 0
    return Numbers(ticks - (ticks + to_monday) % _MICROSECONDS[node.data], valid)


def date_diff(unit: Node, start: Node, stop: Node) -> Node:
    """How many boundaries of the unit lie between two times."""
    name = _unit(unit, ["second", "minute", "hour", "day", *_MONTHS])
    first, last = (make(_run_count, BIGINT, _microseconds(_instant(node)), data=name) for node in (start, stop))
    return arithmetic.binary("-", last, first)


def _run_count(scope: Scope, node: Node) -> Numbers:
    ticks, valid = scope.numbers(node.args[0])
    if node.data in _MONTHS:
        return Numbers(_months(ticks // _MICROSECONDS["day"]) // _MONTHS[node.data], valid)
    return Numbers(ticks // _MICROSECONDS[node.data], valid)
