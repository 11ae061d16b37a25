"""Dates and times: the ISO patterns, and other spellings rewritten as ISO so that one parser checks them all.

Patterns are in the syntax that RE2 and Python share.
"""

import functools
import re

import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._errors import UsageError

_LEAP_YEAR = r"(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_MONTH_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
ISO_DATE = rf"(?:\d{{4}}-{_MONTH_DAY}|{_LEAP_YEAR}-02-29)"
ISO_OFFSET = r"(?: ?(?:Z|UTC|GMT)| ?[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)"


def iso_time(digits: int) -> str:
    return rf"[T ](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{{1,{digits}}})?)?"


_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = _MONTHS.split()
_MONTH = "(?P<b>(?i:" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTH_NAMES) + "))"
CLOCK = r"(?:,? (?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:\.(?P<f>\d{1,6}))?)?(?: ?(?P<p>[AaPp][Mm]))?)?"
SPELLINGS = {
    "d/m/y": r"(?P<d>\d\d?)[/.-](?P<m>\d\d?)[/.-](?P<Y>\d{4})",
    "m/d/y": r"(?P<m>\d\d?)[/.-](?P<d>\d\d?)[/.-](?P<Y>\d{4})",
    "y/m/d": r"(?P<Y>(?:19|20)\d\d)[/-](?P<m>\d\d?)[/-](?P<d>\d\d?)",
    "d mon y": rf"(?P<d>\d\d?)[ /-]{_MONTH}[ /-](?P<Y>\d{{4}})",
    "mon d y": rf"{_MONTH} (?P<d>\d\d?),? (?P<Y>\d{{4}})",
}
_DIRECTIVES = {
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "m": r"(?P<m>1[0-2]|0?[1-9])",
    "d": r"(?P<d>3[01]|[12]\d|0?[1-9])",
    "b": _MONTH,
    "B": _MONTH,
    "H": r"(?P<H>\d\d?)",
    "I": r"(?P<H>\d\d?)",
    "M": r"(?P<M>\d\d)",
    "S": r"(?P<S>\d\d)",
    "f": r"(?P<f>\d{1,6})",
    "p": r"(?P<p>[AaPp][Mm])",
    "z": r"(?P<z>Z|[+-]\d\d(?::?\d\d)?)",
    "a": r"[A-Za-z]{3}",
    "A": r"[A-Za-z]+",
    "%": "%",
}


def format_parts(date_format: str) -> list[str]:
    """Each directive, and each other character."""
    return re.findall(r"%.?|[^%]", date_format, re.DOTALL)


def has_adjacent_numbers(date_format: str) -> bool:
    """Each then needs all its digits, so that 202411 is not 1 January."""
    return bool(re.search("%[YymdHIMS]%[YymdHIMS]", date_format))


@functools.cache
def format_pattern(date_format: str) -> str:
    """The pattern of a `--date-format`. Arrow's own strptime turns 30 February into March, so it is not used."""
    parts, directives = format_parts(date_format), _DIRECTIVES
    if has_adjacent_numbers(date_format):
        directives = directives | {name: rf"(?P<{name.replace('I', 'H')}>\d\d)" for name in "mdHI"}
    try:
        pattern = "".join(directives[part[1:]] if part[0] == "%" else re.escape(part) for part in parts)
        groups = set(re.compile(pattern).groupindex)
    except (KeyError, re.error):
        groups = set()
    if not (groups & {"Y", "y"} and groups & {"m", "b"}):
        known = " ".join(f"%{letter}" for letter in _DIRECTIVES)
        raise UsageError(f"--date-format {date_format!r} needs one year and one month, and may use {known}.")
    return pattern.replace("\\ ", " ")


def format_type(date_format: str) -> pa.DataType:
    groups = re.compile(format_pattern(date_format)).groupindex
    return pa.timestamp("us", "UTC") if "z" in groups else pa.timestamp("us") if "H" in groups else pa.date32()


def to_iso(values: pa.Array, pattern: str) -> pa.Array:
    """Rewrite the values that match a pattern of named groups. The others become null."""
    matches = pc.extract_regex(values, f"^{pattern}$")
    groups = dict(zip((field.name for field in matches.type), matches.flatten(), strict=True))

    def two_digits(name: str, absent: str = "00") -> pa.Array | str:
        return pc.utf8_lpad(groups[name], 2, "0") if name in groups else absent

    if "y" in groups:  # as POSIX has it
        groups["Y"] = _joined(pc.if_else(pc.less(groups["y"], "69"), "20", "19"), groups["y"])
    if "b" in groups:
        short = pc.utf8_lower(pc.utf8_slice_codeunits(groups["b"], 0, 3))
        groups["m"] = pc.add(pc.index_in(short, pa.array(name[:3] for name in _MONTH_NAMES)), 1).cast(pa.string())
    date = _joined(groups["Y"], "-", two_digits("m"), "-", two_digits("d", "01"))
    if "H" not in groups and "z" not in groups:
        return date
    if "p" in groups and "H" in groups:
        groups["H"] = _full_day_hours(two_digits("H"), pc.utf8_lower(groups["p"]))
    fraction = pc.utf8_rpad(groups["f"], 6, "0") if "f" in groups else "0"
    clock = ("T", two_digits("H"), ":", two_digits("M"), ":", two_digits("S"), ".", fraction)
    return _joined(date, *clock, groups.get("z", ""))


def _full_day_hours(hours: pa.Array, half: pa.Array) -> pa.Array:
    number = hours.cast(pa.int32())
    shifted = pc.add(pc.if_else(pc.equal(number, 12), 0, number), pc.if_else(pc.equal(half, "pm"), 12, 0))
    checked = pc.if_else(pc.greater(number, 12), 99, shifted)
    return pc.if_else(pc.equal(half, ""), hours, checked.cast(pa.string()))


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
