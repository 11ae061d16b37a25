"""Know the row at the end of a report that adds up the others."""

import contextlib
import itertools
import math
import re
from dataclasses import replace

from gdspipe._errors import DataError
from gdspipe._model import Dialect, Layout
from gdspipe._text.encodings import decode_text
from gdspipe._text.header import is_typed
from gdspipe._text.records import grammar
from gdspipe._text.stream import block_encoding

TAIL_BYTES = 16 << 10
_LABEL = (
    r"(?:grand |sub-?|report )?totals?|total g\w+|totaa?le?|sum(?:m[ae])?|gesamt(?:summe|ergebnis)?|all"
    r"|итого|[合总][计計]"
)
_IS_LABEL = re.compile(rf"(?:{_LABEL})\W*", re.IGNORECASE).fullmatch
_MENTIONS_LABEL = re.compile(_LABEL, re.IGNORECASE).search
_LEAST_BARE_SUM = 50  # a smaller one, with no label, may be chance


def with_total(layout: Layout, head: bytes, tail: bytes, *, whole: bool) -> Layout:
    """Note the last line of `tail`, if it is a total. `head` has the file's first records or, if `whole`, all."""
    assert layout.dialect
    line = _total_line(head, tail, layout.dialect, block_encoding(layout), whole=whole)
    return replace(layout, dialect=replace(layout.dialect, total=line)) if line else layout


def _total_line(head: bytes, tail: bytes, dialect: Dialect, encoding: str, *, whole: bool) -> bytes | None:
    line = tail[-TAIL_BYTES:].rstrip(b"\r\n \t" + dialect.delimiter.encode())
    start = max(line.rfind(b"\n"), line.rfind(b"\r")) + 1
    line = b"".join(tail[-TAIL_BYTES:][start:].splitlines()[:1])
    bare = whole and line.startswith(dialect.delimiter.encode())
    if len(dialect.names) < 2 or not (bare or _MENTIONS_LABEL(decode_text(line, encoding))):
        return None
    used, width = grammar(dialect.delimiter, dialect.quoting, dialect.skip_spaces), len(dialect.names)

    def rows(data: bytes, *, last: bool) -> list[list[bytes]]:
        fields = (record.fields for record in used.records(data, last=last) if record.fields)
        return [[used.unquoted(field).strip() for field in row] for row in fields if len(row) == width]

    last = next(iter(rows(line, last=True)), [])
    labels = [place for place, field in enumerate(last) if _IS_LABEL(decode_text(field, encoding))]
    above = rows(head if whole else head[: 64 << 10], last=True)[:-1] if last and (labels or bare) else []
    if len(above) < 2:
        return None
    columns = list(zip(*above, strict=True))
    sums = [_adds_up(field, column, whole=whole, bare=not labels) for field, column in zip(last, columns, strict=True)]
    if not labels:
        return line if all(adds_up for adds_up, field in zip(sums, last, strict=True) if field) else None
    if any(sums) and (whole or not any(last[place] in columns[place] for place in labels)):
        return line
    if any(all(map(is_typed, columns[place])) and last[place].lower() != b"all" for place in labels):
        raise DataError(
            f"its last row, {decode_text(line, encoding)[:60]!r}, looks like a total, but does not add up the rows "
            "above it (remove that row, and any subtotals)"
        )
    return None


def _adds_up(total: bytes, column: tuple[bytes, ...], *, whole: bool, bare: bool) -> bool:
    """With only the first rows to go by, a total is larger than all of them together."""
    for thousands, mark in itertools.permutations((b",", b".")):
        with contextlib.suppress(ValueError):
            digits = (re.sub(rb"[^\d,.-]", b"", field).replace(thousands, b"") for field in (total, *column) if field)
            given, *parts = (float(text.replace(mark, b".")) for text in digits)
            if not total or sum(map(bool, parts)) < 2 + bare or (bare and abs(given) < _LEAST_BARE_SUM):
                return False
            if math.isclose(given, sum(parts), rel_tol=1e-4) if whole else abs(given) >= sum(map(abs, parts)):
                return True
    return False
