"""Know a Parquet file by its likeness to the one before, which is over ten times quicker than parsing its footer.

A footer is a Thrift struct: the schema, the row count, the row groups, and then the writer's name and metadata. Two
files that agree byte for byte before the row count and after the row groups have the same columns and types.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

Sizes = list[tuple[int, int]]
"""The rows and uncompressed bytes of each row group."""

_NUMBER = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_GROUPS_START = re.compile(rb"\x16(%b)\x19(?:\xfc(%b)|([\x1c-\xec]))" % (_NUMBER, _NUMBER))  # rows, and a list's length
# After a group's last column: its uncompressed size, its rows, and perhaps an offset, a size and an ordinal.
_GROUP_END = re.compile(rb"\x00\x16(%b)\x16(%b)(?:[\x14\x16\x24\x26\x34\x36\x44]%b)*\x00" % ((_NUMBER,) * 3))
_END_BYTES = 56
_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1, "GZIP": 2, "ZSTD": 6, "LZ4": 7, "LZ4_RAW": 7}


@dataclass(frozen=True)
class Likeness:
    """What the footers of files with the same schema, writer and codec have in common."""

    length: int  # bytes at a file's end that will hold such a footer
    head: bytes
    tail: bytes
    codec: bytes  # as it stands in each column, before the count of values
    leaves: int

    @classmethod
    def of(cls, footer: bytes, sizes: Sizes, codec: str, leaves: int) -> Likeness | None:
        """From a footer and what Arrow found in it. None unless its parts can be found beyond doubt."""
        rows = sum(rows for rows, _ in sizes)
        starts = [found.start() for found in _GROUPS_START.finditer(footer) if _opening(found) == (rows, len(sizes))]
        ends = [found.end() for found in _GROUP_END.finditer(footer)]
        if codec not in _CODECS or len(starts) != 1 or not ends:
            return None
        mark = bytes([0x15, 2 * _CODECS[codec], 0x16])
        likeness = cls(2 * len(footer) + 8, footer[: starts[0]], footer[ends[-1] :], mark, leaves)
        return likeness if likeness._between(footer, 0, len(footer)) == sizes else None

    def measure(self, end: bytes) -> Sizes | None:
        """Of a file that ends in these bytes, if it is alike."""
        start = len(end) - 8 - int.from_bytes(end[-8:-4], "little")
        return self._between(end, start, len(end) - 8) if start >= 0 and end.endswith(b"PAR1") else None

    def _between(self, data: bytes, start: int, stop: int) -> Sizes | None:
        """Statistics may hold bytes that look like a group's end, but then the groups and rows do not add up."""
        if not (data.startswith(self.head, start) and data.endswith(self.tail, start, stop)):
            return None
        start, stop = start + len(self.head), stop - len(self.tail)
        if not (opening := _GROUPS_START.match(data, start, stop)):
            return None
        total, groups = _opening(opening)
        ends = list(_GROUP_END.finditer(data, max(start, stop - _END_BYTES) if groups == 1 else start, stop))
        sizes = [(_unsigned(end[2]) >> 1, _unsigned(end[1]) >> 1) for end in ends]
        whole = len(ends) == groups and ends and ends[-1].end() == stop and sum([rows for rows, _ in sizes]) == total
        return sizes if whole and data.count(self.codec, start, stop) >= self.leaves * len(sizes) else None


def _opening(found: re.Match[bytes]) -> tuple[int, int | None]:
    """A file's rows and row groups. A short list has its length in the byte that says it is of structs."""
    rows, long, short = found.groups()
    return _unsigned(rows) >> 1, _unsigned(long) if long else short[0] >> 4 if short[0] & 15 == 12 else None


def _unsigned(varint: bytes) -> int:
    """Thrift stores a signed number doubled, with its sign in the last bit."""
    number = 0
    for byte in varint[::-1]:
        number = number << 7 | byte & 127
    return number
