"""Where delimited records and their fields begin and end.

A record ends at CR, LF or CRLF outside quotes. A quote opens a value only at the start of a field, and is text
anywhere else in an unquoted one.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MAX_COLUMNS = 20_000
_QUOTED = {
    "double": rb'"(?>[^"]*+(?:""[^"]*+)*)"',
    "backslash": rb'"(?>[^"\\]*+(?:(?:\\(?s:.)|"")[^"\\]*+)*)"',
    "none": rb"(?!)",
}
LINE_END = re.compile(rb"[\r\n]")
UNCLOSED = "a quote is never closed"
JOINED_ROWS = "quotes join lines that are each a whole row"
ROW_COUNT = re.compile(rb"\(\d+ rows?(?: affected)?\)\s*")
"""What a database's shell prints below a table."""


class Record(NamedTuple):
    start: int
    stop: int  # before its line end
    fields: list[bytes] | None  # as written, quotes and all; None if plain or faulty
    fault: str | None = None


class Grammar:
    def __init__(self, delimiter: str, quoting: str, *, skip_spaces: bool) -> None:
        self.delimiter, self.quoting, self.skip_spaces = delimiter.encode(), quoting, skip_spaces
        mark, quoted = re.escape(self.delimiter), _QUOTED[quoting]
        lead, trail = (b" *+" if skip_spaces else b""), (b"" if delimiter == " " else b" *+")
        unquoted = (b"" if quoting == "none" else b'(?!")') + rb"[^%b\r\n]*+" % mark
        self._field = re.compile(rb"%b(?:(%b)%b|(%b))" % (lead, quoted, trail, unquoted))
        self._plain_field = rb"(?:%b|%b)" % (quoted, unquoted)
        self._borders = np.isin(np.arange(256), list(self.delimiter + b"\r\n"))
        self._filler = re.compile(rb"[%b \t\r\n]*" % mark)

    @functools.cache  # noqa: B019 (grammars are cached too)
    def _plain_record(self, width: int) -> re.Pattern[bytes]:
        field = self._plain_field
        return re.compile(rb"%b(?:%b%b){%d}(?![^\r\n])" % (field, re.escape(self.delimiter), field, width - 1))

    def records(self, data: bytes, *, last: bool, width: int = 0, can_read_more: bool = True) -> Iterator[Record]:
        """Each record that is not blank. Unless the file ends here (`last`), stop at one that may go on.

        A record of `width` fields that any parser would read alike comes without its fields, which is quicker. A quote
        that is not closed or is followed by text spoils only its first line, so one slip costs one row; with
        `can_read_more`, a quote that more data might close ends the records with an empty `UNCLOSED` one.
        """
        plain = self._plain_record(width) if width and not self.skip_spaces and self.quoting != "backslash" else None
        start, failed = 0, dict[int, str]()
        while True:
            filler = self._filler.match(data, start)
            assert filler
            if filler.end() == len(data):
                return
            start = max(start, data.rfind(b"\n", start, filler.end()) + 1, data.rfind(b"\r", start, filler.end()) + 1)
            match = plain and plain.match(data, start)
            record = Record(start, match.end(), None) if match else self._record(data, start, failed)
            if not last and (record.stop == len(data) or (record.fault == UNCLOSED and can_read_more)):
                yield Record(start, start, None, UNCLOSED)
                return
            yield record
            start, can_read_more = record.stop, True

    def _record(self, data: bytes, start: int, failed: dict[int, str]) -> Record:
        """`failed` has the fields from which a record ended in a fault, so that no later one walks them again."""
        line_end = LINE_END.search(data, start)
        line_stop = line_end.start() if line_end else len(data)
        if self.quoting == "none" or data.find(b'"', start, line_stop) < 0:
            fields = data[start:line_stop].split(self.delimiter, MAX_COLUMNS)
            return Record(start, line_stop, [field.lstrip(b" ") for field in fields] if self.skip_spaces else fields)
        fields, starts, fault = [], [start], UNCLOSED
        while starts[-1] not in failed and (match := self._field.match(data, starts[-1])):
            fields.append(match[1] or match[2])
            following = data[match.end() : match.end() + 1]
            if following in (b"", b"\r", b"\n"):
                return Record(start, match.end(), fields)
            if following != self.delimiter or len(fields) > MAX_COLUMNS:
                endless = following == self.delimiter
                fault = "its quotes never end the row" if endless else "text follows a closing quote"
                break
            starts.append(match.end() + 1)
        fault = failed.get(starts[-1], fault)
        if starts[-1] > line_stop:
            if starts[-1] not in failed:
                failed.clear()
            failed.update(dict.fromkeys(starts, fault))
        return Record(start, line_stop, None, fault)

    def joins_rows(self, record: bytes, width: int) -> bool:
        """Whether a record is several lines, each of which has all its fields if quotes are taken as text."""
        lines = [line for line in record.splitlines() if line]
        return len(lines) > 1 and width > 1 and all(line.count(self.delimiter) == width - 1 for line in lines)

    def enclosed_and_stray(self, data: bytes) -> tuple[int, int]:
        """With every separator taken as one: how many fields are properly quoted, and how many only start so."""
        border = re.escape(self.delimiter) + rb"\r\n"
        opened = re.findall(rb'"(?<![^%b]")[^%b]*' % (border, border), data) if b'"' in data else []
        enclosed = sum(re.fullmatch(rb'"(?:[^"]|"")*+"', field) is not None for field in opened)
        return enclosed, len(opened) - enclosed

    def unquoted(self, field: bytes) -> bytes:
        if self.quoting == "none" or not field.startswith(b'"'):
            return field
        if self.quoting == "double":
            return field[1:-1].replace(b'""', b'"')
        return re.sub(rb'\\(["\\])|"(")', rb"\1\2", field[1:-1])

    def standard(self, fields: list[bytes]) -> bytes:
        """The record as RFC 4180 would have it."""
        if self.quoting == "backslash":
            fields = [b'"%b"' % self.unquoted(f).replace(b'"', b'""') if f.startswith(b'"') else f for f in fields]
        return self.delimiter.join(fields)

    def doubled(self, data: bytes) -> bytes:
        """With escaped quotes doubled instead, if that is all that sets the data apart from RFC 4180. No byte moves."""
        first = data.find(b'"')
        opens = data[first - 1 : first] in (b"", self.delimiter, b"\r", b"\n")
        if self.quoting != "backslash" or not opens or b"\\\\" in data or b'\\"' not in data:
            return data
        padded = np.frombuffer(b"\n" + data, np.uint8)
        escaped = padded[np.flatnonzero(padded[1:] == ord('"'))] == ord("\\")
        inside = np.cumsum(~escaped)[escaped] % 2  # outside quotes, a backslash is text
        return data.replace(b'\\"', b'""') if inside.all() else data

    def plain_length(self, data: bytes) -> int | None:
        """Bytes up to the last line end outside quotes, or None if the quotes need reading one by one."""
        if self.quoting == "none" or b'"' not in data:
            return after_last_line_end(data, len(data))
        if self.skip_spaces or (self.quoting == "backslash" and (b'\\"' in data or b"\\\\" in data)):
            return None
        padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(padded[1:] == ord('"'))
        if not self._borders[padded[quotes]].any():
            return after_last_line_end(data, len(data))
        neighbours = np.concatenate([padded[quotes[::2]], padded[quotes[1::2] + 2]])
        if not (self._borders[neighbours] | (neighbours == ord('"'))).all():
            return None
        stop = after_last_line_end(data, len(data))
        while (before := int(np.searchsorted(quotes, stop))) % 2:
            stop = after_last_line_end(data, int(quotes[before - 1]))
        return stop


@functools.cache
def grammar(delimiter: str, quoting: str, skip_spaces: bool) -> Grammar:
    return Grammar(delimiter, quoting, skip_spaces=skip_spaces)


def after_last_line_end(data: bytes, stop: int) -> int:
    feed = data.rfind(b"\n", 0, stop)
    return max(feed, data.rfind(b"\r", feed + 1, stop)) + 1
