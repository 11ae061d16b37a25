"""Know a small Parquet file by its likeness to the one before, which is over ten times quicker than parsing it.

A footer is a Thrift struct: the schema, the row count, the row groups, and then the writer's name and metadata. Two
files that agree byte for byte before the row count and after the row groups have the same columns and types.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

_NUMBER = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_ONE_GROUP = re.compile(rb"\x16(%b)\x19\x1c" % _NUMBER)  # the row count, and a list of one struct
# After a group's last column: its uncompressed size, its rows, and perhaps an offset, a size and an ordinal.
_GROUP_END = re.compile(rb"\x00\x16(%b)\x16(%b)(?:[\x14\x16\x24\x26\x34\x36\x44]%b)*\x00" % ((_NUMBER,) * 3))
_GROUP_END_BYTES = 56
_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1, "GZIP": 2, "ZSTD": 6, "LZ4": 7, "LZ4_RAW": 7}


@dataclass(frozen=True)
class Likeness:
    """What the footers of files with one row group and the same schema, writer and codec have in common."""

    length: int  # bytes at a file's end that will hold such a footer
    head: bytes
    tail: bytes
    codec: bytes  # as it stands in each column, before the count of values
    leaves: int

    @classmethod
    def of(cls, footer: bytes, rows: int, uncompressed: int, codec: str, leaves: int) -> Likeness | None:
        """From a footer that Arrow has parsed. None unless its parts can be found beyond doubt."""
        count = b"\x16" + _encoded(rows)
        start, end = count + b"\x19\x1c", b"\x00\x16" + _encoded(uncompressed) + count
        if codec not in _CODECS or footer.count(start) != 1 or footer.count(end) != 1:
            return None
        if not (ending := _GROUP_END.match(footer, footer.index(end))):
            return None
        mark = b"\x15" + _encoded(_CODECS[codec]) + b"\x16"
        return cls(2 * len(footer) + 8, footer[: footer.index(start)], footer[ending.end() :], mark, leaves)

    def measure(self, end: bytes) -> tuple[int, int] | None:
        """The rows and uncompressed bytes of a file that ends in these bytes, if it is alike."""
        start, stop = len(end) - 8 - int.from_bytes(end[-8:-4], "little"), len(end) - 8 - len(self.tail)
        if not (0 <= start < stop and end.startswith(self.head, start) and end.startswith(self.tail, stop)):
            return None
        opening = _ONE_GROUP.match(end, start + len(self.head))
        ending = _GROUP_END.search(end, stop - _GROUP_END_BYTES, stop)
        if not (opening and ending and ending.end() == stop and ending[2] == opening[1] and end.endswith(b"PAR1")):
            return None
        if end.count(self.codec, start, stop) < self.leaves:
            return None
        rows, uncompressed = _decoded(opening[1]), _decoded(ending[1])
        return (rows, uncompressed) if rows > 0 and uncompressed > 0 else None


def _encoded(number: int) -> bytes:
    """Thrift's zigzag varint, of a number that is not negative."""
    shifts = range(0, (2 * number).bit_length() or 1, 7)
    return bytes(2 * number >> shift & 127 | 128 * (shift != shifts[-1]) for shift in shifts)


def _decoded(data: bytes) -> int:
    number = 0
    for byte in reversed(data):
        number = number << 7 | byte & 127
    return number >> 1 ^ -(number & 1)
