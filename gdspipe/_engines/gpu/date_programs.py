"""Spellings of dates as small programs, which `parse_spelled` of dates.cuh runs. It needs no GPU.

Most steps are the letters of `--date-format`. The others are:

| Step | Takes |
|---|---|
| `X` | A year from 1900 to 2099 |
| `2`, before `m`, `d` or `H` | Two digits, where one would otherwise do |
| `=c` | The byte c |
| `?c` | The byte c, if it is there |
| `/c` | A slash, a hyphen or the byte c |
| `(cn` | The byte c. If it is not there, the next n bytes of the program are skipped. |
| `$` | Nothing. The text may end here. |
"""

import re

from gdspipe._model import ReadOptions
from gdspipe._text import dates
from gdspipe._text.values import Rule, spelling

_DATES = {"d/m/y": "d/.m/.Y", "m/d/y": "m/.d/.Y", "y/m/d": "X//m//d", "d mon y": "d/ b/ Y", "mon d y": "b= d?,= Y"}
_PROGRAMS = _DATES | {f"{name} time": program + "$?,= H=:M(:5S(.1f$? p" for name, program in _DATES.items()}


def date_program(rule: Rule, options: ReadOptions) -> bytes | None:
    """None unless the rule is for dates that are not ISO, and keeps them in the type that they are spelled in."""
    is_declared = rule.spelling == "--date-format"
    if not (is_declared or rule.spelling in _PROGRAMS):
        return None
    if spelling(rule.spelling, options.date_format).dtype != rule.dtype:
        return None
    return _of_format(options.date_format or "") if is_declared else _PROGRAMS[rule.spelling].encode()


def _of_format(date_format: str) -> bytes | None:
    parts = [{"%I": "%H", "%B": "%b", "%%": "%"}.get(part, part) for part in dates.format_parts(date_format)]
    contradicts = {"%Y", "%y"} <= {*parts} or {"%m", "%b"} <= {*parts} or ("%p" in parts and "%H" not in parts)
    if contradicts or "\0" in parts:
        return None
    program = b""
    for part in parts:
        if len(part) == 2:
            program += b"2" * (part[1] in "mdH" and dates.has_adjacent_numbers(date_format)) + part[1].encode()
        else:
            program += re.sub(rb"(?s).", rb"=\g<0>", part.encode())
    return program
