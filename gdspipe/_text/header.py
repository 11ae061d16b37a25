"""Tell titles, the header and data apart in a delimited file's first rows."""

import itertools
import re
from collections import Counter

from gdspipe._errors import DataError
from gdspipe._model import ReadOptions
from gdspipe._text.records import MAX_COLUMNS
from gdspipe._text.values import MISSING

Row = list[bytes]
"""Fields without their quotes or outer spaces. A faulty record has none."""

NUMBER = re.compile(rb"[+-]?(?:\d[\d.,]*|\.\d+)(?:[eE][+-]?\d+)?")
_TYPED = re.compile(NUMBER.pattern + rb"|\d{1,4}[-/.:]\w+[-/.:]\d[\w :.+-]*|(?i:true|false|nan|-?inf)")
_ID = re.compile(rb"\{?(?:0x)?(?=.*\d)[\da-fA-F][\da-fA-F:-]{11,}\}?|\S+@\w\S*\.\w+|\w+://\S+")
_YEAR = re.compile(rb"(?:19|20)\d\d(?:-\d\d(?:-\d\d)?)?")
_NO_NAMES = {token.encode() for token in (*MISSING, "None", "n/a", "#N/A", "?", "-", ".")}
_TITLE_ROWS = 20


def is_typed(field: bytes) -> bool:
    """Whether it looks like a number, a date or a truth value."""
    return _TYPED.fullmatch(field) is not None


def is_word(field: bytes) -> bool:
    return field not in _NO_NAMES and not is_typed(field)


def _typed_columns(rows: list[Row], width: int) -> list[bool]:
    """Which columns hold mostly numbers or dates."""
    body = [row[:width] for row in rows[:12] if len(row) >= width]
    columns = ([field for field in column if field not in _NO_NAMES] for column in zip(*body, strict=True))
    return [2 * sum(map(is_typed, values)) > len(values) for values in columns] or [False] * width


def _labels(row: Row, below: list[Row]) -> list[bytes]:
    """The words of a row that stand above columns of numbers or dates."""
    pairs = zip(row, _typed_columns(below, len(row)), strict=True)
    return [field for field, typed in pairs if typed and is_word(field)]


def _is_like_the_rest(field: bytes, column: list[bytes]) -> bool:
    """Whether a word is a code of the same make as most below it: a UUID, a hash, an address, or `U1042`."""
    if _ID.fullmatch(field):
        return 2 * sum(1 for other in column if _ID.fullmatch(other)) >= len(column)
    make, *makes = (re.sub(rb"\d", b"0", word) for word in (field, *column))
    return b"00" in make and 2 * makes.count(make) > len(makes)


def is_underline(line: bytes, names: Row) -> bool:
    """Whether a line is the dashes that a database's shell prints below the header."""
    dashes = re.findall(rb"[-=]+", line)
    ruled = re.fullmatch(rb"[-=+|:;,\s]+", line) and len(dashes) == len(list(filter(None, names)))
    return bool(ruled) and (max(map(len, dashes), default=0) > 2 or list(map(len, dashes)) == list(map(len, names)))


def comment_length(head: bytes, separators: list[bytes]) -> int:
    """Bytes in the `#` lines at the top, but for the last, which may be the header. Rows may start with `#` too."""
    lines = list(itertools.takewhile(lambda line: line[0].startswith(b"#"), re.finditer(rb"[^\r\n]+", head)))
    following = re.compile(rb"[^\r\n]+").search(head, lines[-1].end()) if len(lines) > 1 else None
    if not following:
        return 0
    counts = {mark: following[0].count(mark) for mark in separators if mark in following[0]}
    tabular = any(all(line[0].count(mark) == count for line in lines) for mark, count in counts.items())
    return 0 if not counts or (tabular and not all(line[0].startswith(b"# ") for line in lines)) else lines[-1].start()


def title_rows(rows: list[Row]) -> int:
    """Titles and comments fill fewer cells than the table has columns, and stand above a full row."""
    if len(rows) < 2:
        return 0
    width = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    starts = [b"".join(row[:1]) for row in rows[:2]]
    comment = starts[0].startswith(b"#") and not starts[1].startswith(b"#")
    if comment and len(rows[0]) == width and not (starts[0].startswith(b"# ") and _labels(rows[1], rows[2:])):
        return 0
    for place, row in enumerate(rows[:_TITLE_ROWS]):
        full = len(row) >= max(2, width - 1) and (any(row[1:]) if width <= 3 else sum(map(bool, row)) > 2)
        if full and place >= comment:
            break
    else:
        return 0
    if not place or len(row) != width:
        return 0
    above = rows[comment:place]
    words = place + 1 < len(rows) and all(row) and not any(map(is_typed, row))
    lone = all(not any(title[1:]) and not is_typed(b"".join(title)) for title in above)
    return place if not above or _labels(row, rows[place + 1 :]) or (words and lone and width > 2) else 0


def has_header(row: Row, body: list[Row], options: ReadOptions) -> tuple[bool, bool]:
    """Whether the first row names the columns, and whether that is beyond doubt."""
    nulls = {token.encode() for token in options.null}
    row = [b"" if field in nulls else field for field in row]
    typed, words, labels = list(filter(is_typed, row)), list(filter(is_word, row)), _labels(row, body)
    below = [[line[place] for line in body[:12] if len(line) == len(row)] for place in range(len(row))]
    if not labels and any(map(_is_like_the_rest, row, below)):
        return False, bool(body)
    if typed:
        pairs = zip(row, below, strict=True)
        over_words = [field for field, column in pairs if len(column) > 1 and all(map(is_word, column))]
        if words and set(typed) <= set(over_words) and all(map(_YEAR.fullmatch, typed)):
            return True, False
        years = all(map(_YEAR.fullmatch, typed)) and typed == sorted(set(typed))
        if years and body and not any(map(_YEAR.fullmatch, body[0])):
            return len(typed) > 1 or bool(labels), False
        if not words and typed == [b"%d" % n for n in range(len(typed))] and len(row) > 1 and all(row[1:]):
            return _numbers_columns(row, body), False
        counts = len(typed) > 2 and typed in ([b"%d" % (first + n) for n in range(len(typed))] for first in (0, 1))
        if words and counts and body and (labels or b"." in b"".join(body[0])):
            return True, False
        if len(labels) >= len(typed) or (labels and len(typed) <= 3 and len(words) > len(typed)):
            return True, False
        return False, not labels and bool(body)
    if labels:
        return True, True
    columns = zip(row, _typed_columns(body, len(row)), strict=True)
    if not words or options.names or any(field and below for field, below in columns):  # such as NA above numbers
        return False, False
    recurs = any(field and field == other for line in body for field, other in zip(row, line, strict=False))
    return not (recurs and row not in body and len(row) > 1), False


def _numbers_columns(row: Row, body: list[Row]) -> bool:
    """Whether 0, 1, 2... are the names that pandas gives: above its row numbers, or above no whole number at all."""
    if not row[0]:
        return bool(body) and all(line[:1] == [b"%d" % n] for n, line in enumerate(body))
    return len(body) > 1 and not any(field.lstrip(b"-").isdigit() for line in body for field in line)


def column_names(
    given: list[str], body: list[Row], delimiter: str, options: ReadOptions, *, header: bool
) -> tuple[list[str], int]:
    """Unique names, and how many of the last stand only for a separator at the end of each line."""
    if len(given) > MAX_COLUMNS:
        raise DataError(f"it has more columns than the limit of {MAX_COLUMNS:,} (is --delimiter right?)")
    closed = bool(given) and not given[-1] and not any(line[-1] for line in body if line)
    if options.names:
        spare = int(closed and len(given) == len(options.names) + 1)
        return [*options.names, *[f"column_{len(options.names)}"] * spare], spare
    if not header:
        widths = Counter(width for width in (len(given), *map(len, body)) if 0 < width <= MAX_COLUMNS) or Counter([1])
        count = max(widths) if options.short_rows else widths.most_common(1)[0][0]
        return [f"column_{place}" for place in range(count)], int(closed and delimiter == "|" and count == len(given))
    names: dict[str, None] = {}
    reserved, copies = set(given), Counter[str]()
    for place, name in enumerate(given):
        choice = stem = name or f"column_{place}"
        while choice in names or (choice != name and choice in reserved):
            copies[stem] += 1
            choice = f"{stem}_{copies[stem]}"
        names[choice] = None
    return list(names), sum(1 for _ in itertools.takewhile(lambda name: not name, reversed(given[1:])))
