"""Tell from a delimited file's first records how it is written."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from gdspipe._errors import DataError
from gdspipe._model import Dialect, ReadOptions
from gdspipe._text.records import UNCLOSED, Grammar, Record, grammar
from gdspipe._text.values import MISSING

MAX_COLUMNS = 20_000
_SEPARATORS = ("\t", ",", ";", "|", "\x01")
_RECORDS = 40
_TITLE_ROWS = 20
_MISSING = {token.encode() for token in MISSING}
_NUMBER = rb"[+-]?(?:\d[\d.,]*|\.\d+)(?:[eE][+-]?\d+)?"
_TYPED = re.compile(_NUMBER + rb"|\d{1,4}[-/.:]\w+[-/.:]\d[\w :.+-]*|(?i:true|false|nan|-?inf)")
_YEAR = re.compile(rb"(?:19|20)\d\d(?:-\d\d(?:-\d\d)?)?")


@dataclass(frozen=True)
class Detected:
    dialect: Dialect | None  # None if there is no record
    start: int
    guesses: tuple[str, ...] = ()  # those that could matter
    multiline: bool = False


@dataclass
class _Reading:
    """The first records as one grammar sees them."""

    grammar: Grammar
    records: list[Record]

    def __post_init__(self) -> None:
        self.rows = [[self.grammar.unquoted(field).strip() for field in r.fields or ()] for r in self.records]
        self.title = 0

    @property
    def faults(self) -> int:
        return sum(record.fault is not None for record in self.records)

    def typed_columns(self, start: int) -> list[bool | None]:
        """For each column from row `start` on: whether it holds numbers or dates, or None if it holds nothing."""
        width = len(self.rows[start - 1])
        body = [row for row in self.rows[start : start + 12] if len(row) >= width]
        columns = [[row[place] for row in body if row[place] not in _MISSING] for place in range(width)]
        return [2 * sum(map(_is_typed, values)) > len(values) if values else None for values in columns]

    def names_typed_column(self, place: int) -> bool:
        """Whether this row has a word above a column of numbers or dates."""
        pairs = zip(self.rows[place], self.typed_columns(place + 1), strict=True)
        return any(typed and field not in _MISSING and not _is_typed(field) for field, typed in pairs)

    def find_title(self) -> None:
        """Titles and comments fill fewer cells than the table has columns, and stand above a full row."""
        if not self.rows:
            return
        width = Counter(map(len, self.rows[len(self.rows) // 2 :])).most_common(1)[0][0]
        comments = sum(1 for _ in itertools.takewhile(lambda row: row and row[0].startswith(b"#"), self.rows[:-1]))
        for place, row in enumerate(self.rows[: comments + _TITLE_ROWS]):
            full = len(row) >= max(2, width - 1) and (any(row[1:]) if width <= 3 else sum(map(bool, row)) > 2)
            if full and (place >= comments or (place == comments - 1 and len(row) == width)):
                break
        else:
            return
        if not place or len(row) != width:
            return
        above = self.rows[comments:place]
        words = place + 1 < len(self.rows) and all(row) and not any(map(_is_typed, row))
        lone = all(not any(title[1:]) and not _is_typed(b"".join(title)) for title in above)
        if not above or self.names_typed_column(place) or (words and lone and width > 2):
            self.title = place

    def score(self) -> tuple[float, float]:
        """The share of rows as wide as the first, then the share of fields that are numbers or dates."""
        rows = self.rows[self.title :]
        if not rows or len(rows[0]) < 2:
            return 0, 0
        even = sum(1 if len(row) == len(rows[0]) else 0.5 * (len(row) > 1) for row in rows)
        return even / (len(rows) + 0.1 * self.title), sum(map(_is_typed, rows[-1])) / max(1, len(rows[-1]))


def _is_typed(field: bytes) -> bool:
    return _TYPED.fullmatch(field) is not None


def detect(head: bytes, encoding: str, options: ReadOptions, *, whole: bool, tabbed: bool) -> Detected | None:
    """The dialect, or None if `head` is too short to tell. `tabbed` says that the file's name promises tabs."""
    skipped, delimiter = 0, options.delimiter
    if hint := re.match(rb'"?sep=([ -~\t])"?(?:\r\n?|\n)', head):  # Excel's
        skipped, delimiter = hint.end(), delimiter or hint[1].decode()
        head = head[skipped:]
    reading, guesses = _best_reading(head, delimiter, options, whole=whole, tabbed=tabbed)
    if len(reading.records) < (1 if whole else 3):
        return Detected(None, 0) if whole else None
    first = reading.records[reading.title]
    if first.fault and options.header is not False and not options.names:
        raise DataError(f"in its first row {first.fault}; --quoting or --delimiter may settle it")
    if reading.title:
        title = head[: first.start].decode(encoding, "replace").strip()
        guesses.append(f"the text above the table is not data: {title[:60]!r} (--header takes the first row)")

    given = [name.decode(encoding, "replace") for name in reading.rows[reading.title]]
    header = options.header
    if header is None:
        header, sure = (True, True) if tuple(given) == options.names else _has_header(reading, options)
        if not sure:
            taken = "a header (--no-header makes it data)" if header else "data (--header makes it the names)"
            guesses.append(f"the first row is taken as {taken}")
    body = reading.rows[reading.title + 1 :]
    if header and body and all(len(row) == len(given) + 1 and not row[-1] for row in body):
        given.append("")  # each row but the header ends in a separator
    names, spare = _names(given, body, options, header=header)
    if header and not options.names and list(names[: len(names) - spare]) != given[: len(names) - spare]:
        renamed = [name for name, old in zip(names[: len(names) - spare], given, strict=False) if name != old]
        guesses.append(f"empty or repeated column names became {', '.join(renamed[:5])} (--names gives others)")

    used = reading.grammar
    line = head[first.start : first.stop] if header else None
    dialect = Dialect(used.delimiter.decode(), names, line, used.quoting, used.skip_spaces, spare)
    multiline = any(re.search(rb"[\r\n]", head[record.start : record.stop]) for record in reading.records)
    return Detected(dialect, skipped + (first.stop if header else first.start), tuple(guesses), multiline)


def _best_reading(
    head: bytes, delimiter: str | None, options: ReadOptions, *, whole: bool, tabbed: bool
) -> tuple[_Reading, list[str]]:
    early = head[:16384]
    marks = [delimiter] if delimiter else [mark for mark in _SEPARATORS if mark.encode() in head]
    readings = [_read(head, mark, options, whole=whole) for mark in marks]
    scores = [reading.score() for reading in readings]
    guesses = []
    if readings and (delimiter or max(scores)[0]):
        best = 0 if tabbed and marks[0] == "\t" and scores[0][0] else scores.index(max(scores))
        if rivals := [marks[n] for n, score in enumerate(scores) if n != best and score[0] == scores[best][0]]:
            guesses.append(f"the separator is taken to be {marks[best]!r}, not {rivals[0]!r} (--delimiter says which)")
        reading = readings[best]
    else:
        reading = _read(head, " ", options, whole=whole)
        numbers = all(re.fullmatch(_NUMBER, field) for row in reading.rows[1:] for field in row)
        if len(reading.rows) > 1 and reading.score()[0] == 1 and numbers:
            guesses.append("the separator is taken to be a space (--delimiter says otherwise)")
        else:
            reading = _read(head, "\t" if tabbed else ",", options, whole=whole)
            if re.search(rb"[^\w\s.-]", early.lstrip().partition(b"\n")[0].replace(b'"', b"")):
                guesses.append("no separator was found, so there is one column (--delimiter names one)")
    if reading.grammar.quoting != "double" and not options.quoting:
        meaning = "are plain text" if reading.grammar.quoting == "none" else "are escaped with a backslash"
        guesses.append(f"quotes {meaning} (--quoting says otherwise)")
    return reading, guesses


def _read(head: bytes, delimiter: str, options: ReadOptions, *, whole: bool) -> _Reading:
    def attempt(quoting: str, skip_spaces: bool) -> _Reading:
        used = grammar(delimiter, quoting, skip_spaces)
        records = list(itertools.islice(used.records(head, last=whole), _RECORDS))
        return _Reading(used, records[:-1] if records and records[-1].start == records[-1].stop else records)

    quoting, mark = options.quoting or "double", delimiter.encode()
    reading = attempt(quoting, False)
    if delimiter != " " and mark + b" " in head:
        spaced = attempt(quoting, True)
        bare = [re.sub(rb'"[^"]*"', b"q", head[record.start : record.stop]) for record in spaced.records]
        tight = re.compile(re.escape(mark) + rb"[^ " + re.escape(mark) + b"]")
        if any(mark + b" " in line for line in bare) and not any(map(tight.search, bare[1:] or bare)):
            reading = spaced
    if reading.faults and not options.quoting:
        skip_spaces, literal = reading.grammar.skip_spaces, attempt("none", reading.grammar.skip_spaces)
        escaped = attempt("backslash", skip_spaces)
        enclosed = any(len(f) > 1 and f[0] == f[-1] == ord('"') for r in literal.records for f in r.fields or ())
        cut_short = delimiter != "\t" and any(record.fault == UNCLOSED for record in reading.records)
        if not escaped.faults:
            reading = escaped
        elif not enclosed and not cut_short and len(set(map(len, literal.rows))) == 1:
            reading = literal
    if options.header is not False:
        reading.find_title()
    if options.header and reading.title and len(reading.rows[0]) == len(reading.rows[reading.title]):
        reading.title = 0
    return reading


def _has_header(reading: _Reading, options: ReadOptions) -> tuple[bool, bool]:
    """Whether the first row names the columns, and whether that is beyond doubt."""
    row, body = reading.rows[reading.title], reading.rows[reading.title + 1 :]
    nulls = {token.encode() for token in options.null}
    typed = [field for field in row if _is_typed(field)]
    words = [field for field in row if field not in _MISSING and field not in nulls and not _is_typed(field)]
    if typed:
        years = all(map(_YEAR.fullmatch, typed)) and len(typed) > 1 and typed == sorted(set(typed))
        years = years and bool(body) and not any(map(_YEAR.fullmatch, body[0]))
        pairs = list(zip(row, reading.typed_columns(reading.title + 1), strict=True))
        named = sum(bool(below) and field in words for field, below in pairs)
        if years or named >= len(typed) or (named and len(typed) <= 3 and len(words) > len(typed)):
            return True, False
        return False, not named and bool(body) and row[:2] != [b"0", b"1"]
    if words and reading.names_typed_column(reading.title):
        return True, True
    if not words or options.names:
        return False, False
    recurs = any(field and field == other for line in body for field, other in zip(row, line, strict=False))
    return not (recurs and row not in body and len(row) > 1), not body


def _names(
    given: list[str], body: list[list[bytes]], options: ReadOptions, *, header: bool
) -> tuple[tuple[str, ...], int]:
    """Unique names, and how many of the last were never given."""
    if len(given) > MAX_COLUMNS:
        raise DataError(f"it has {len(given):,} columns, and the limit is {MAX_COLUMNS:,}; is --delimiter right?")
    if options.names:
        return options.names, 0
    if not header:
        width = Counter([len(given), *map(len, body)])
        count = max(width) if options.short_rows else width.most_common(1)[0][0]
        return tuple(f"column_{place}" for place in range(max(count, 1))), 0
    names: dict[str, None] = {}
    reserved = set(given)
    for place, name in enumerate(given):
        stem = name or f"column_{place}"
        choices = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
        names[next(c for c in choices if c not in names and (c == name or c not in reserved))] = None
    return tuple(names), sum(1 for _ in itertools.takewhile(lambda name: not name, reversed(given[1:])))
