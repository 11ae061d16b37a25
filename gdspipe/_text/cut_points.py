"""Find where a record starts in the middle of delimited text whose quoted values hold line ends.

A quote that touches a separator on one side and text on the other shows whether it opens or closes a value, and from
there the quotes can be followed to the end of the record. Odd text can mislead this. That is safe, since reading proves
each cut: the shard before it must end outside quotes.
"""

import functools
import re
from collections.abc import Callable

from gdspipe._model import Dialect

_LEAST_SPACING, _MOST_SPACING = 2 << 20, 256 << 20
_MOST_POINTS = 4096
_WINDOWS = (4 << 10, 64 << 10, 1 << 20)
_LINE_END = rb"(?:\r\n|\n|\r(?=[^\n]))"


def record_starts(
    read_at: Callable[[int, int], bytes], first: int, size: int, dialect: Dialect, shard_size: int | None
) -> tuple[int, ...]:
    """Evenly spread starts of records, after the `first` one. `read_at` takes an offset and a length."""
    spacing = min(max(size // 256, _LEAST_SPACING), _MOST_SPACING)
    if shard_size and shard_size < 2 * spacing:
        spacing = max(shard_size // 2, size // _MOST_POINTS, 1)
    starts = [first]
    for offset in range(first + spacing, size, spacing):
        if offset >= starts[-1] and (start := _start_after(read_at, offset, dialect)) and start < size:
            starts.append(start)
    return tuple(starts[1:])


def _start_after(read_at: Callable[[int, int], bytes], offset: int, dialect: Dialect) -> int | None:
    outside_quotes, rest_of_record, bare_rows = _patterns(dialect.delimiter, dialect.quoting, len(dialect.names))
    for length in _WINDOWS:
        data = read_at(offset, length)
        if outside := outside_quotes.search(data):
            end = rest_of_record.match(data, outside.end())
        else:  # With no quote in sight, whole rows show that this is not the inside of one long value.
            end = None if b'"' in data else bare_rows.match(data)
        if end:
            return offset + end.end()
        if len(data) < length:
            break
    return None


@functools.cache
def _patterns(delimiter: str, quoting: str, width: int) -> tuple[re.Pattern[bytes], ...]:
    mark, escape = re.escape(delimiter.encode()), rb"\\" if quoting == "backslash" else b""
    border = mark + rb"\r\n"
    after_closing = rb'(?<=[^%b "%b])"(?:"")*+(?=[%b])' % (border, escape, border)
    before_opening = rb'(?<=[%b])(?="(?:"")*+[^%b "])' % (border, border)
    quoted = rb'"(?:[^"\\]++|\\(?s:.))*+"' if escape else rb'"[^"]*+"'
    row = rb"(?:[^%b]*+%b){%d}[^%b]*+%b" % (border, mark, width - 1, border, _LINE_END)
    return (
        re.compile(after_closing + b"|" + before_opening),
        re.compile(rb'(?:[^"\r\n]++|%b)*+%b' % (quoted, _LINE_END)),
        re.compile(rb"[^\r\n]*+%b(?=(?:%b){8})" % (_LINE_END, row)),
    )
