"""The one rule set that turns text into typed values. The GPU kernels accept a subset of it, and ask here for the rest.

A *spelling* is a way to write a column, such as `int64` or `d/m/y`. A column's *evidence* is the set of spellings that
no value has ruled out. Evidence merges by intersection, and the column takes the first spelling that is left, so the
result is the same in whatever order the values are seen. Journals store these names.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._model import ReadOptions
from gdspipe._text import dates
from gdspipe._text.floats import SAFE_DIGITS, rounded_rows

MISSING = ("", "NA", "N/A", "NULL", "null", "\\N")
"""Null in any column but a text one."""

_STRING, _NAIVE, _UTC = pa.string(), pa.timestamp("us"), pa.timestamp("us", "UTC")
_NO_TEXT = pa.scalar(None, _STRING)
_WHOLE = r"(?:-?(?:0|[1-9]\d*)|\+(?:0|[1-9]\d{0,5}))"  # a longer number after a plus is a telephone number
_ODD_FLOAT = r"[+-]?(?:nan|NaN|NAN|inf|Inf|INF|infinity|Infinity)"
_EXPONENT = r"(?:[eE][+-]?\d+)"
_SPACERS = " '\u00a0\u202f"  # between thousands
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+"
_DIGITS = r"\d(?:[\d,.' ]*\d)?"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr)"
_UNIT = r"(?:%|°[CF]?|[kmµ]?[gmsWL]|[kMGT]i?B|[ck]m|m[l²³]|lbs?|oz|mi|ft|min|h|mph|km/h|kWh)"
_AMOUNT = rf"\(?-?(?:{_CURRENCY} ?-?{_DIGITS}|{_DIGITS}[{_SPACERS}]?(?:{_CURRENCY}|{_UNIT}))\)?"


def _float_pattern(mark: str, whole: str = r"(?:0|[1-9]\d*)") -> str:
    fraction = rf"(?:{whole}[{mark}]\d*|[{mark}]\d+){_EXPONENT}?"
    return rf"(?:{_WHOLE}|[+-]?(?:{fraction}|{whole}{_EXPONENT})|{_ODD_FLOAT})"


@dataclass(frozen=True)
class Spelling:
    dtype: pa.DataType
    pattern: str
    parse: Callable[[pa.Array, pa.DataType], pa.Array] | None = None  # of matching values; null for those it refuses


@dataclass(frozen=True)
class Rule:
    """How to read one column. A value that breaks a fixed rule is a bad row; any other rule gives way."""

    spelling: str
    dtype: pa.DataType
    fixed: bool = False
    children: "tuple[tuple[str, Rule], ...]" = ()  # of the spellings "list" and "struct"


def _matching(values: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(values, f"^(?:{pattern})$"), values, _NO_TEXT)


def _integers(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    digits = pc.replace_substring_regex(values, r"^(?:\+|(-))?0*(\d+)(?:\.0*)?$", r"\1\2")
    exact = _matching(digits, r"-?\d{1,20}").cast(pa.decimal128(21, 0))
    limits = np.iinfo(dtype.to_pandas_dtype())
    low, high = (pa.scalar(int(limit), exact.type) for limit in (limits.min, limits.max))
    return pc.if_else(pc.and_(pc.greater_equal(exact, low), pc.less_equal(exact, high)), exact, None).cast(dtype)


def _floats(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    numbers = pc.replace_substring(values, ",", ".").cast(pa.float64()).cast(dtype, safe=False)
    overflowed = pc.and_not(pc.is_inf(numbers), pc.match_substring(values, "inf", ignore_case=True))
    return pc.if_else(overflowed, None, numbers)


def _exact_floats(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    numbers = _floats(values, dtype)
    if dtype == pa.float64() and len(rounded := rounded_rows(pc.replace_substring(values, ",", "."), numbers)):
        return pc.if_else(np.isin(np.arange(len(values)), rounded), None, numbers)
    return numbers


def _decimals(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    pattern = rf"[+-]?0*\d{{0,{dtype.precision - dtype.scale}}}(?:\.\d{{0,{dtype.scale}}})?"
    fitting = _matching(plain := pc.replace_substring(values, ",", "."), pattern)
    if fitting.null_count > values.null_count:  # Dropping zeros at the end is slow, and seldom needed.
        fitting = _matching(pc.replace_substring_regex(plain, r"(\.\d*?)0*$", r"\1"), pattern)
    return fitting.cast(dtype)


def _booleans(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    return pc.match_substring_regex(values, "^[tTyY1]")


def _instants(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    if pa.types.is_date(dtype):
        return values.cast(dtype)
    if dtype.tz:
        values = pc.replace_substring_regex(pc.replace_substring_regex(values, "UTC|GMT", "Z"), " ([Z+-])", r"\1")
    if dtype.unit == "ns":
        values = pc.if_else(pc.and_(pc.greater(values, "1678"), pc.less(values, "2262")), values, _NO_TEXT)
    elif dtype.unit == "ms":
        short = pc.replace_substring_regex(values, r"(\.\d{3})0+", r"\1")
        values = pc.if_else(pc.match_substring_regex(short, r"\.\d{4}"), _NO_TEXT, short)
    return values.cast(dtype)


def _spelled(pattern: str, dtype: pa.DataType) -> Spelling:
    iso = dates.ISO_DATE + f"(?:{dates.iso_time(6)}{dates.ISO_OFFSET}?)?"
    return Spelling(dtype, pattern, lambda values, to: _instants(_matching(dates.to_iso(values, pattern), iso), to))


def _either_order(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    day_first, month_first = (_TABLE[f"{order} time"] for order in ("d/m/y", "m/d/y"))
    assert day_first.parse and month_first.parse
    both = pc.and_(day_first.parse(values, _NAIVE).is_valid(), month_first.parse(values, _NAIVE).is_valid())
    return pc.if_else(both, values, _NO_TEXT)


_TABLE = {  # in order of preference
    "empty": Spelling(_STRING, ""),
    "missing": Spelling(_STRING, ""),
    "bool": Spelling(pa.bool_(), "true|True|TRUE|false|False|FALSE", _booleans),
    "int64": Spelling(pa.int64(), _WHOLE, _integers),
    "uint64": Spelling(pa.uint64(), _WHOLE, _integers),
    "digits": Spelling(_STRING, _WHOLE),  # too large for either, and never passed through a float
    "1.234": Spelling(_STRING, f"{_WHOLE}|{_GROUPED.format('.')}"),  # beside decimal commas, may be thousands
    "float": Spelling(pa.float64(), _float_pattern("."), _exact_floats),
    "long decimal": Spelling(pa.decimal128(38, 18), rf"{_WHOLE}|[+-]?(?:0|[1-9]\d*)\.\d*", _decimals),
    "1,234": Spelling(_STRING, f"{_WHOLE}|{_GROUPED.format(',')}"),
    "float,": Spelling(pa.float64(), _float_pattern(","), _exact_floats),
    "long number": Spelling(_STRING, _float_pattern(".")),
    "1,234.5": Spelling(_STRING, rf"{_WHOLE}|(?:{_WHOLE}|{_GROUPED.format(',.' + _SPACERS)})(?:[.,]\d+)?"),
    "date": Spelling(pa.date32(), dates.ISO_DATE, _instants),
    "time": Spelling(_NAIVE, f"{dates.ISO_DATE}(?:{dates.iso_time(6)})?", _instants),
    "time ns": Spelling(pa.timestamp("ns"), f"{dates.ISO_DATE}(?:{dates.iso_time(9)})?", _instants),
    "utc": Spelling(_UTC, dates.ISO_DATE + dates.iso_time(6) + dates.ISO_OFFSET, _instants),
    "utc ns": Spelling(pa.timestamp("ns", "UTC"), dates.ISO_DATE + dates.iso_time(9) + dates.ISO_OFFSET, _instants),
    "either order": Spelling(_STRING, dates.SPELLINGS["d/m/y"] + dates.CLOCK, _either_order),
    **{name: _spelled(pattern, pa.date32()) for name, pattern in dates.SPELLINGS.items()},
    **{f"{name} time": _spelled(pattern + dates.CLOCK, _NAIVE) for name, pattern in dates.SPELLINGS.items()},
    "like a date": Spelling(_STRING, r"\d{1,4}[/.-](?:\d\d?|[A-Za-z]{3})[/.-]\d{2,4}(?:[ T].*)?"),
    "amount": Spelling(_STRING, _AMOUNT),
    "text": Spelling(_STRING, "(?s:.*)"),
}
_DECLARED = {  # never inferred
    "declared bool": Spelling(pa.bool_(), "(?i:true|false|t|f|yes|no|y|n|1|0)", _booleans),
    "declared int": Spelling(pa.int64(), r"[+-]?\d+(?:\.0*)?", _integers),
    "frozen int": Spelling(pa.int64(), _WHOLE + r"(?:\.0*)?", _integers),
    "declared float": Spelling(pa.float64(), r"[+-]?\d+|" + _float_pattern(".", r"\d+"), _floats),
    "declared float,": Spelling(pa.float64(), r"[+-]?\d+|" + _float_pattern(",", r"\d+"), _floats),
    "decimal": Spelling(_STRING, r"[+-]?\d+(?:\.\d*)?", _decimals),
    "decimal,": Spelling(_STRING, r"[+-]?\d+(?:,\d*)?", _decimals),
}
ORDER = ("empty", "missing", "--date-format", *list(_TABLE)[2:])
_RIVALS = ("--date-format", "either order", "d/m/y", "m/d/y", "1.234", "1,234", "float")
_NUMBERS = ("int64", "uint64", "digits", "1.234", "float")
ONLY_TEXT = frozenset({"long number", "1,234.5", "like a date", "amount"})
"""Spellings that only explain why a column is text. Nothing but text comes after them, so reading need not check."""
UNDECIDED = frozenset({"empty", "missing"})
Evidence = frozenset[str]
ANYTHING = frozenset(ORDER)


@functools.cache
def spelling(name: str, date_format: str | None = None) -> Spelling:
    if name == "--date-format":
        assert date_format
        return _spelled(dates.format_pattern(date_format), dates.format_type(date_format))
    return _TABLE.get(name) or _DECLARED[name]


def allowed(options: ReadOptions) -> Evidence:
    """The spellings that the options leave open."""
    closed = {".": {"float,"}, ",": {"float", "long decimal", "long number"}}.get(options.decimal or "", set())
    if options.decimal:
        closed |= {"1.234", "1,234", "1,234.5"}
    return ANYTHING - closed - (set() if options.date_format else {"--date-format"})


def first(evidence: Evidence) -> str:
    return next(name for name in ORDER if name in evidence)


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (_STRING, pa.binary())


def convert(values: pa.Array, rule: Rule, options: ReadOptions) -> tuple[pa.Array, pa.Array | None]:
    """The typed column, and a mask of the values that break the rule if there are any."""
    if options.null:
        values = _nulled(values, options.null)
    if rule.spelling == "text":
        return values.cast(rule.dtype), None
    if not options.decimal and (quick := _plain_numbers(values, rule)) is not None:
        return quick, None
    present = _present(values, options, tokens=rule.spelling != "empty")
    if not options.decimal and (quick := _plain_numbers(present, rule)) is not None:
        return quick, None
    how = spelling(rule.spelling, options.date_format)
    parsed = _matching(present, how.pattern)
    if how.parse:
        parsed = how.parse(parsed, rule.dtype)
    broken = pc.and_(present.is_valid(), parsed.is_null()) if parsed.null_count > present.null_count else None
    if is_text(rule.dtype):
        return values.cast(rule.dtype), broken
    return parsed if how.parse else pa.nulls(len(values), rule.dtype), broken


def narrow(evidence: Evidence, values: pa.Array, options: ReadOptions) -> Evidence:
    """Rule out spellings until the first that is left fits every value.

    Most later ones face only a few values: to choose one changes the type, and then every value is read again. Those
    that give one type in two ways, such as day first and month first, face them all.
    """
    present = _present(values[:64], options).drop_null()
    present = present if len(present) else _present(values, options).drop_null()
    if not len(present):
        return evidence if _fits(values, "empty", options) else evidence - {"empty"}
    few = set(present[:6].to_pylist() + present[-2:].to_pylist())
    left = [name for name in ORDER if name in evidence and all(map(_matcher(name, options.date_format), few))]
    while not _fits(values, left[0], options):
        del left[0]
    rivals = [name for name in left[1:] if name.startswith(_RIVALS)] if left[0].startswith(_RIVALS) else []
    if left[0] in _NUMBERS and (pc.max(pc.binary_length(values)).as_py() > SAFE_DIGITS or left[0] == "float"):
        rivals += [name for name in ("float", "long decimal") if name in left[1:]]  # neither holds all of the other's
    return frozenset(left) - {name for name in rivals if not _fits(values, name, options)}


def stray_word(values: pa.Array, options: ReadOptions) -> str | None:
    """A value such as `n/a` or `Total`, if a few of them are all that keeps a column from being numbers."""
    number = _matcher("float", None)
    early = [text for text in values[:20].to_pylist() if text and text not in MISSING]
    if 2 * sum(1 for text in early if number(text)) <= len(early):
        return None
    present = _present(values, options).drop_null()
    others = present.filter(_matching(present, _TABLE["float"].pattern).is_null())
    words = others.unique()[:4].to_pylist()
    few = 0 < len(words) <= 3 and 2 * len(others) < len(present)
    return words[0] if few and not any(word.isdigit() for word in words) else None


@functools.cache
def _matcher(name: str, date_format: str | None) -> Callable[[str], object]:
    return re.compile(spelling(name, date_format).pattern, re.ASCII).fullmatch


def _fits(values: pa.Array, name: str, options: ReadOptions) -> bool:
    return convert(values, Rule(name, spelling(name, options.date_format).dtype), options)[1] is None


def _nulled(values: pa.Array, tokens: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(values, _token_array(tokens)), _NO_TEXT, values) if tokens else values


@functools.cache
def _token_array(tokens: tuple[str, ...]) -> pa.Array:
    return pa.array(tokens, _STRING)


def _present(values: pa.Array, options: ReadOptions, *, tokens: bool = True) -> pa.Array:
    """Values as the spellings see them: trimmed, null if missing, and without the thousands marks of `--decimal`."""
    values = _nulled(pc.ascii_trim(values, " "), MISSING + options.null if tokens else ("",))
    if options.decimal:
        marks = ("," if options.decimal == "." else ".") + _SPACERS
        grouped = pc.match_substring_regex(values, rf"^{_GROUPED.format(marks)}(?:[{options.decimal}]\d+)?$")
        values = pc.if_else(grouped, pc.replace_substring_regex(values, f"[{marks}]", ""), values)
    return values


def _plain_numbers(values: pa.Array, rule: Rule) -> pa.Array | None:
    """Most columns need no pattern: Arrow's parser, and a look at first bytes for what else it would let through."""
    whole = rule.spelling in ("int64", "declared int", "frozen int") and pa.types.is_integer(rule.dtype)
    if not (whole or (rule.spelling in ("float", "declared float") and rule.dtype == pa.float64())):
        return None
    _, offset_buffer, data_buffer = values.buffers()
    if not len(values) or not data_buffer:
        return None
    offsets = np.frombuffer(offset_buffer, np.int32, len(values) + 1, 4 * values.offset)
    data, starts, stops = np.frombuffer(data_buffer, np.uint8), offsets[:-1], offsets[1:]
    lead = data.take(starts, mode="clip")
    if (((lead > ord("9")) | (lead < ord("-"))) & (stops > starts)).any():
        return None
    digit = starts + (lead == ord("-"))
    zeros = digit[(data.take(digit, mode="clip") == ord("0")) & (stops > digit + 1)]
    if (data[zeros + 1] != ord(".")).any():
        return None
    try:
        numbers = values.cast(rule.dtype)
    except pa.ArrowInvalid:
        return None
    if not (whole or pc.all(pc.is_finite(numbers), min_count=0).as_py()):
        return None
    return None if rule.spelling == "float" and len(rounded_rows(values, numbers)) else numbers
