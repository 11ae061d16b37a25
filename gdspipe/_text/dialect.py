"""Tell from a delimited file's first records how it is written."""

import itertools
import re
from dataclasses import dataclass, replace

from gdspipe._errors import DataError
from gdspipe._model import Dialect, ReadOptions
from gdspipe._text import header as headers
from gdspipe._text.records import ROW_COUNT, UNCLOSED, Grammar, Record, grammar
from gdspipe._text.stream import STAND_IN, with_stand_in

GUESSED_HEADER = "the first row is taken as a header (--no-header makes it data)"
_SEPARATORS = ("\t", ",", ";", "|", "\x01")
_ALWAYS_QUOTED = (",", ";")  # text is full of these, so no writer joins fields with them and never quotes
_LONG_SEPARATOR = re.compile(rb"[:|~^;#@$*%!]{2,3}")
_RECORDS = 40
_WRITTEN_NULLS = ("\\N", "NA", "NULL")


@dataclass(frozen=True)
class Detected:
    dialect: Dialect | None  # None if there is no record
    start: int
    guesses: tuple[str, ...] = ()  # those that could matter
    multiline: bool = False
    separator: str | None = None  # if it has several characters; `start` then counts one byte for each


class _Reading:
    """The first records as one grammar sees them."""

    def __init__(self, used: Grammar, head: bytes, options: ReadOptions, *, whole: bool) -> None:
        records = _records(used, head, _RECORDS, whole=whole)
        self.grammar = used
        self.records = [record for record in records if not ROW_COUNT.fullmatch(head, record.start, record.stop)]
        self.rows = [
            list(map(bytes.strip, map(used.unquoted, fields) if b'"' in head[start:stop] else fields)) if fields else []
            for start, stop, fields, _ in self.records
        ]
        self.title = 0 if options.header is False else headers.title_rows(self.rows)
        if options.header and self.title and len(self.rows[0]) == len(self.rows[self.title]):
            self.title = 0

    @property
    def has_row_names(self) -> bool:
        """R's `write.table` starts each row with its name, and has nothing for that in the header.

        Without quotes, rows with a field too many may as well have a comma in a value, or a column with no name.
        """
        names, *body = [record.fields or [b""] for record in self.records[self.title :]]
        if not len({fields[0] for fields in body if len(fields) == len(names) + 1}) == len(body) > 0:
            return False
        if all(field.startswith(b'"') for field in [*names, *(fields[0] for fields in body)]):
            return True
        firsts = [fields[0] for fields in body]
        counted = firsts == [b"%d" % n for n in range(1, len(body) + 1)] and not re.search(rb"(?i)id$", names[0])
        named = len(body) > 1 and all(map(headers.is_word, names)) and any(fields[-1] for fields in body)
        return self.grammar.delimiter == b"\t" and named and (counted or all(map(headers.is_word, firsts)))

    @property
    def quotes_all_text(self) -> bool:
        """Whether every word is quoted, even one that has no need of it. A bare NA is then not a word."""
        fields = [field for record in self.records[self.title :] for field in record.fields or ()]
        needless = any(re.fullmatch(rb'"[\w .-]+"', field) for field in fields) and self.grammar.quoting != "none"
        return needless and not any(headers.is_word(field) for field in fields if not field.startswith(b'"'))

    def score(self) -> tuple[float, float]:
        """The share of rows as wide as the first, then the share of fields that are numbers or dates."""
        rows = self.rows[self.title :]
        if not rows or len(rows[0]) < 2:
            return 0, 0
        even = sum(1 if len(row) == len(rows[0]) else 0.5 * (len(row) > 1) for row in rows)
        even = len(rows) if self.has_row_names else even
        return even / (len(rows) + 0.1 * self.title), sum(map(headers.is_typed, rows[-1])) / max(1, len(rows[-1]))


def _records(used: Grammar, head: bytes, most: int | None, *, whole: bool) -> list[Record]:
    return [record for record in itertools.islice(used.records(head, last=whole), most) if record.start < record.stop]


class Detector:
    """The files of a dataset are mostly alike, and checking that is far quicker than detecting afresh."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._last: tuple[bytes, str, Detected] | None = None  # with its file's first bytes and encoding

    def detect(self, head: bytes, encoding: str, quoting: str | None, *, whole: bool, tabbed: bool) -> Detected | None:
        """The dialect, or None if `head` is too short to tell. `tabbed` says that the file's name promises tabs.

        `quoting` is what reading the file has shown.
        """
        options = replace(self._options, quoting=quoting) if quoting else self._options
        if separator := _long_separator(head, options.delimiter):
            options = replace(options, delimiter=STAND_IN)
            found = _detect(with_stand_in(head, separator), encoding, options, whole=whole, tabbed=False)
            return found and replace(found, separator=separator)
        if self._last and not quoting and self._last[1] == encoding and _is_alike(head, self._last[0], self._last[2]):
            return self._last[2]
        found = _detect(head, encoding, options, whole=whole, tabbed=tabbed)
        if found and found.dialect and not found.multiline and head[found.start :].strip():
            self._last = head, encoding, found
        return found


def _long_separator(head: bytes, given: str | None) -> str | None:
    """A separator such as `::`: every line has it equally often, and no usual one could be meant instead."""
    if given:
        return given if len(given) > 1 else None
    first = re.match(rb"[^\r\n]*", head)
    if not (first and (found := _LONG_SEPARATOR.search(first[0]))):
        return None
    lines = [line for line in head[: 64 << 10].splitlines()[:_RECORDS] if line]
    if len(lines) < 2 or len({line.count(found[0]) for line in lines}) > 1 or found[0][:1] * 2 in (b";;", b"##"):
        return None
    rest = [line.replace(found[0], b"") for line in lines]
    rivals = ({line.count(mark.encode()) for line in rest} for mark in _SEPARATORS)
    return None if any(len(counts) == 1 and counts != {0} for counts in rivals) else found[0].decode()


def _is_alike(head: bytes, known: bytes, found: Detected) -> bool:
    dialect = found.dialect
    assert dialect
    used = grammar(dialect.delimiter, dialect.quoting, dialect.skip_spaces)
    if dialect.quoting != "double" or dialect.line_end or not used.plain_length(head):
        return False
    if dialect.header is not None:
        return head.startswith(known[: found.start + 1])
    if found.start or found.guesses or head.startswith(b"#"):
        return False
    rows = [next((record.fields or [] for record in used.records(data, last=True)), []) for data in (head, known)]
    if not len(rows[0]) == len(rows[1]) == len(dialect.names) > 1:
        return False
    values = [new for new, old in zip(*rows, strict=True) if headers.is_typed(old)]
    return sum(map(headers.is_typed, values)) > 4 * sum(map(headers.is_word, values))


def _detect(head: bytes, encoding: str, options: ReadOptions, *, whole: bool, tabbed: bool) -> Detected | None:
    skipped, delimiter, comments = 0, options.delimiter, 0
    if hint := re.match(rb'"?sep=([ !#-~\t])"?(?:\r\n?|\n)', head):  # Excel's
        skipped, delimiter = hint.end(), delimiter or hint[1].decode()
        head = head[skipped:]
    marks = [delimiter] if delimiter else [mark for mark in _SEPARATORS if mark.encode() in head]
    if options.header is not False:
        comments = headers.comment_length(head, [mark.encode() for mark in marks])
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

    used, given = reading.grammar, [name.decode(encoding, "replace") for name in row]
    second = reading.records[reading.title + 1] if body else first
    has_dashes = bool(body) and headers.is_underline(head[second.start : second.stop], row)
    underlined = has_dashes and options.header is not False
    header, body = underlined or options.header, body[underlined:]
    if header is None:
        named = tuple(given) == options.names or reading.has_row_names
        header, sure = (True, True) if named else headers.has_header(row, body, options)
        if not sure:
            guesses.append(GUESSED_HEADER if header else "the first row is taken as data (--header makes it the names)")
    if header and body and all(len(line) == len(given) + 1 and not line[-1] for line in body):
        given.append("")  # each row but the header ends in a separator
    elif header and reading.has_row_names:
        given.insert(0, "")
        guesses.append("the header is one name short, so each row is taken to start with its own name, as R writes it")
    names, spare = headers.column_names(given, body, used.delimiter.decode(), options, header=header)
    renamed = [name for name, old in zip(names[: len(names) - spare], given, strict=False) if name != old]
    if header and renamed and not options.names:
        guesses.append(f"empty or repeated column names became {', '.join(renamed[:5])} (--names gives others)")

    start = second.stop if underlined else first.stop if header else first.start
    line_end = None
    if len(names) == 1 and not underlined:
        line_end = b"\n" if b"\n" in head or b"\r" not in head else b"\r"
        start = (head.find(line_end, start) + 1 or len(head)) if header else 0 if not reading.title else start
        if re.search(rb"(?:\A|%b)[ \t\r]*%b" % (line_end, line_end), head[start:]):
            guesses.append("it has one column, so each empty line is a null (--filter 'NAME IS NOT NULL' drops them)")
    dialect = Dialect(
        used.delimiter.decode(),
        tuple(names),
        head[first.start : first.stop] if header else None,
        used.quoting,
        used.skip_spaces,
        spare,
        bare_nulls=_WRITTEN_NULLS if reading.quotes_all_text else ("\\N", "NULL") if underlined else ("\\N",),
        escapes=options.quoting == "escaped",
        stray_quotes=not options.quoting and used.quoting == "double" and used.delimiter.decode() not in _ALWAYS_QUOTED,
        underlined=underlined,
        line_end=line_end,
    )
    if not options.quoting and used.delimiter == b"\t" and b"\\" in head and re.search(rb"\\[tnr\\]", head):
        guesses.append("its backslashes stay as typed (--quoting escaped reads \\t, \\n and \\\\ as PostgreSQL does)")
    texts = (head[record.start : record.stop] for record in reading.records)
    multiline = any(b"\n" in text or b"\r" in text for text in texts)
    return Detected(dialect, skipped + comments + start, tuple(guesses), multiline)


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
        if b'"' in head and (reading.grammar.plain_length(head) is None or reading.grammar.delimiter == b"\t"):
            reading = read(reading.grammar.delimiter.decode(), None)
        if reading.grammar.quoting != "double":
            meaning = "are plain text" if reading.grammar.quoting == "none" else "are escaped with a backslash"
            guesses.append(f"quotes {meaning} (--quoting says otherwise)")
    return reading, guesses


def _is_spaced_table(reading: _Reading) -> bool:
    """Sentences have spaces too, so only numbers and quoted text count."""
    fields = (field for record in reading.records[1:] for field in record.fields or ())
    plain = all(headers.NUMBER.fullmatch(field) or field.startswith(b'"') or field == b"NA" for field in fields)
    return plain and len(reading.rows) > 1 and reading.score()[0] == 1


def _grammar(head: bytes, delimiter: str, options: ReadOptions, most: int | None, *, whole: bool) -> Grammar:
    """How the first `most` records treat spaces and quotes."""
    quoting = "none" if options.quoting == "escaped" else options.quoting or "double"
    usual = grammar(delimiter, quoting, _has_spaces(head, delimiter, whole=whole))
    if options.quoting or b'"' not in head:
        return usual
    if delimiter not in _ALWAYS_QUOTED and b'\\"' not in head and not usual.enclosed_and_stray(head)[1]:
        return usual
    records = _records(usual, head, most, whole=whole)
    faults = [record.fault for record in records if record.fault]
    if not faults and delimiter in _ALWAYS_QUOTED:
        return usual
    escaped, literal = (grammar(delimiter, quoting, usual.skip_spaces) for quoting in ("backslash", "none"))
    if faults and b'\\"' in head and not any(record.fault for record in _records(escaped, head, most, whole=whole)):
        return escaped
    lines = _records(literal, head, most, whole=whole)
    if len({len(line.fields or ()) for line in lines}) != 1:
        return usual
    seen = head[: lines[-1].stop]
    enclosed, stray = usual.enclosed_and_stray(seen)
    # Tab-separated files often have no quoting at all. With commas, a quote with no partner is more likely damage.
    if delimiter in _ALWAYS_QUOTED:
        return literal if not enclosed and UNCLOSED not in faults else usual
    return literal if stray >= max(1, enclosed) and (faults or len(lines[0].fields or ()) > 1) else usual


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
