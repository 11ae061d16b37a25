"""Tell from a delimited file's first records how it is written."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from gdspipe._errors import DataError
from gdspipe._model import Dialect, ReadOptions
from gdspipe._text.header import NUMBER, column_names, comment_length, has_header, is_typed, is_word, title_rows
from gdspipe._text.records import UNCLOSED, Grammar, Record, grammar

GUESSED_HEADER = "the first row is taken as a header (--no-header makes it data)"
_SEPARATORS = ("\t", ",", ";", "|", "\x01")
_RECORDS = 40


@dataclass(frozen=True)
class Detected:
    dialect: Dialect | None  # None if there is no record
    start: int
    guesses: tuple[str, ...] = ()  # those that could matter
    multiline: bool = False


class _Reading:
    """The first records as one grammar sees them."""

    def __init__(self, used: Grammar, head: bytes, options: ReadOptions, *, whole: bool) -> None:
        self.grammar, self.records = used, _records(used, head, _RECORDS, whole=whole)
        self.rows = [
            list(map(bytes.strip, map(used.unquoted, fields) if b'"' in head[start:stop] else fields)) if fields else []
            for start, stop, fields, _ in self.records
        ]
        self.title = 0 if options.header is False else title_rows(self.rows)
        if options.header and self.title and len(self.rows[0]) == len(self.rows[self.title]):
            self.title = 0

    @property
    def has_row_names(self) -> bool:
        """R's `write.table` starts each row with its quoted name, and has nothing for that in the header."""
        names, *body = [record.fields or [b""] for record in self.records[self.title :]]
        quoted = all(field.startswith(b'"') for field in [*names, *(fields[0] for fields in body)])
        return quoted and len({fields[0] for fields in body if len(fields) == len(names) + 1}) == len(body) > 0

    def score(self) -> tuple[float, float]:
        """The share of rows as wide as the first, then the share of fields that are numbers or dates."""
        rows = self.rows[self.title :]
        if not rows or len(rows[0]) < 2:
            return 0, 0
        even = sum(1 if len(row) == len(rows[0]) else 0.5 * (len(row) > 1) for row in rows)
        even = len(rows) if self.has_row_names else even
        return even / (len(rows) + 0.1 * self.title), sum(map(is_typed, rows[-1])) / max(1, len(rows[-1]))


def _records(used: Grammar, head: bytes, most: int | None, *, whole: bool) -> list[Record]:
    return [record for record in itertools.islice(used.records(head, last=whole), most) if record.start < record.stop]


class Detector:
    """The files of a dataset are mostly alike, and checking that is far quicker than detecting afresh."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._last: tuple[bytes, str, Detected] | None = None  # with its file's first bytes and encoding

    def detect(self, head: bytes, encoding: str, *, whole: bool, tabbed: bool) -> Detected | None:
        """The dialect, or None if `head` is too short to tell. `tabbed` says that the file's name promises tabs."""
        if self._last and self._last[1] == encoding and _is_alike(head, self._last[0], self._last[2]):
            return self._last[2]
        found = _detect(head, encoding, self._options, whole=whole, tabbed=tabbed)
        if found and found.dialect and not found.multiline and head[found.start :].strip():
            self._last = head, encoding, found
        return found


def _is_alike(head: bytes, known: bytes, found: Detected) -> bool:
    dialect = found.dialect
    assert dialect
    used = grammar(dialect.delimiter, dialect.quoting, dialect.skip_spaces)
    if dialect.quoting != "double" or not used.plain_length(head):
        return False
    if dialect.header is not None:
        return head.startswith(known[: found.start + 1])
    if found.start or found.guesses or head.startswith(b"#"):
        return False
    rows = [next((record.fields or [] for record in used.records(data, last=True)), []) for data in (head, known)]
    if not len(rows[0]) == len(rows[1]) == len(dialect.names) > 1:
        return False
    pairs = [(is_typed(new), is_word(new)) for new, old in zip(*rows, strict=True) if is_typed(old)]
    return sum(typed for typed, _ in pairs) > 4 * sum(word for _, word in pairs)


def _detect(head: bytes, encoding: str, options: ReadOptions, *, whole: bool, tabbed: bool) -> Detected | None:
    skipped, delimiter, comments = 0, options.delimiter, 0
    if hint := re.match(rb'"?sep=([ !#-~\t])"?(?:\r\n?|\n)', head):  # Excel's
        skipped, delimiter = hint.end(), delimiter or hint[1].decode()
        head = head[skipped:]
    marks = [delimiter] if delimiter else [mark for mark in _SEPARATORS if mark.encode() in head]
    if options.header is not False:
        comments = comment_length(head, [mark.encode() for mark in marks])
    above, head = head[:comments], head[comments:]
    reading, guesses = _best_reading(head, marks, options, whole=whole, tabbed=tabbed, given=bool(delimiter))
    if len(reading.records) < (1 if whole else 3):
        return Detected(None, 0) if whole else None
    first, (row, *body) = reading.records[reading.title], reading.rows[reading.title :]
    if first.fault and options.header is not False and not options.names:
        raise DataError(f"in its first row {first.fault}; --quoting or --delimiter may settle it")
    if above or reading.title:
        title = (above + head[: first.start]).decode(encoding, "replace").strip()
        guesses.append(f"the text above the table is not data: {title[:60]!r} (--no-header takes every row as data)")

    given = [name.decode(encoding, "replace") for name in row]
    header = options.header
    if header is None:
        named = tuple(given) == options.names or reading.has_row_names
        header, sure = (True, True) if named else has_header(row, body, options)
        if not sure:
            guesses.append(GUESSED_HEADER if header else "the first row is taken as data (--header makes it the names)")
    if header and body and all(len(line) == len(given) + 1 and not line[-1] for line in body):
        given.append("")  # each row but the header ends in a separator
    elif header and reading.has_row_names:
        given.insert(0, "")
    names, spare = column_names(given, body, options, header=header)
    renamed = [name for name, old in zip(names[: len(names) - spare], given, strict=False) if name != old]
    if header and renamed and not options.names:
        guesses.append(f"empty or repeated column names became {', '.join(renamed[:5])} (--names gives others)")

    used = reading.grammar
    line = head[first.start : first.stop] if header else None
    dialect = Dialect(used.delimiter.decode(), tuple(names), line, used.quoting, used.skip_spaces, spare)
    texts = (head[record.start : record.stop] for record in reading.records)
    multiline = any(b"\n" in text or b"\r" in text for text in texts)
    return Detected(dialect, skipped + comments + (first.stop if header else first.start), tuple(guesses), multiline)


def _best_reading(
    head: bytes, marks: list[str], options: ReadOptions, *, whole: bool, tabbed: bool, given: bool
) -> tuple[_Reading, list[str]]:
    def read(mark: str, most: int | None = _RECORDS) -> _Reading:
        return _Reading(_grammar(head, mark, options, most, whole=whole), head, options, whole=whole)

    readings = [read(mark) for mark in marks]
    scores = [reading.score() for reading in readings]
    guesses = []
    if readings and (given or max(scores)[0]):
        best = 0 if tabbed and marks[0] == "\t" and scores[0][0] else scores.index(max(scores))
        if rivals := [marks[n] for n, score in enumerate(scores) if n != best and score[0] == scores[best][0]]:
            guesses.append(f"the separator is taken to be {marks[best]!r}, not {rivals[0]!r} (--delimiter says which)")
        reading = readings[best]
    elif _is_spaced_table(reading := read(" ")):
        guesses.append("the separator is taken to be a space (--delimiter says otherwise)")
    else:
        reading = read("\t" if tabbed else ",")
        lines = [b"".join(row) for row in reading.rows]
        aligned = len(widths := {len(line.split()) for line in lines}) == 1 and widths != {1}
        if aligned or (lines and re.search(rb"[^\w\s.\x80-\xff-]", lines[0])):
            guesses.append("no separator was found, so there is one column (--delimiter names one)")
    if not options.quoting:
        if reading.grammar.plain_length(head) is None:
            reading = read(reading.grammar.delimiter.decode(), None)
        if reading.grammar.quoting != "double":
            meaning = "are plain text" if reading.grammar.quoting == "none" else "are escaped with a backslash"
            guesses.append(f"quotes {meaning} (--quoting says otherwise)")
    return reading, guesses


def _is_spaced_table(reading: _Reading) -> bool:
    """Sentences have spaces too, so only numbers and quoted text count."""
    fields = (field for record in reading.records[1:] for field in record.fields or ())
    plain = all(NUMBER.fullmatch(field) or field.startswith(b'"') or field == b"NA" for field in fields)
    return plain and len(reading.rows) > 1 and reading.score()[0] == 1


def _grammar(head: bytes, delimiter: str, options: ReadOptions, most: int | None, *, whole: bool) -> Grammar:
    """How the first `most` records treat spaces and quotes."""
    usual = grammar(delimiter, options.quoting or "double", _has_spaces(head, delimiter, whole=whole))
    if options.quoting or b'"' not in head:
        return usual
    faults = [record.fault for record in _records(usual, head, most, whole=whole) if record.fault]
    if not faults:
        return usual
    escaped, literal = (grammar(delimiter, quoting, usual.skip_spaces) for quoting in ("backslash", "none"))
    if b'\\"' in head and not any(record.fault for record in _records(escaped, head, most, whole=whole)):
        return escaped
    rows = [record.fields or [] for record in _records(literal, head, most, whole=whole)]
    enclosed = sum(re.fullmatch(rb'"(?:[^"]|"")*+"', field) is not None for row in rows for field in row)
    # Tab-separated files often have no quoting at all. In others, a quote with no partner is more likely damage.
    unquoted = enclosed <= len(faults) if delimiter == "\t" else not enclosed and UNCLOSED not in faults
    return literal if unquoted and len(set(map(len, rows))) == 1 else usual


def _has_spaces(head: bytes, delimiter: str, *, whole: bool) -> bool:
    """Whether a space follows each separator, on the first line too. Otherwise it is part of the value."""
    mark = delimiter.encode()
    if delimiter == " " or mark + b" " not in head:
        return False
    records = _records(grammar(delimiter, "double", True), head, _RECORDS, whole=whole)
    lines = (re.sub(rb'"[^"]*"', b'"', head[record.start : record.stop]) for record in records)
    lines_with_fields = [line for line in lines if mark in line.strip(mark)]
    tight = re.compile(re.escape(mark) + rb'[^ "' + re.escape(mark) + b"]")
    return any(mark + b" " in line for line in lines_with_fields[:2]) and not any(map(tight.search, lines_with_fields))
