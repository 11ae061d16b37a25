"""Match a Parquet footer against a template made from an earlier one, which is several times quicker than parsing it.

A footer is a struct in Thrift's compact form: the schema, the row count, the row groups, and then the writer's name and
metadata. Two files that agree byte for byte before the row count and after the row groups have the same columns and
types. Every byte of the row groups is still checked, since cuDF crashes on a malformed one. The pattern takes only what
the usual writers write, and Arrow judges all else.
"""

import functools
import re
from dataclasses import dataclass

Sizes = list[tuple[int, int]]
"""The rows and uncompressed bytes of each row group."""

_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1, "GZIP": 2, "ZSTD": 6, "LZ4": 7, "LZ4_RAW": 7}
_I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 4, 5, 6, 8, 9, 12
_NUMBER = rb"[\x80-\xff]{0,9}+[\x00-\x7f]"
_GROUPS_START = re.compile(rb"\x16(%b)\x19(?:\xfc(%b)|([\x1c-\xec]))" % (_NUMBER, _NUMBER))  # rows, and a list's length


@dataclass(frozen=True)
class FooterTemplate:
    """What the footers of files with the same schema, writer and codec have in common."""

    length: int  # bytes at a file's end that will hold such a footer
    head: bytes
    tail: bytes
    group: re.Pattern[bytes]
    leaves: int

    @classmethod
    def of(cls, footer: bytes, sizes: Sizes, codec: str, leaves: int) -> "FooterTemplate | None":
        """From a footer and what Arrow found in it. None unless its parts can be found beyond doubt."""
        counts = sum(rows for rows, _ in sizes), len(sizes)
        starts = [found.start() for found in _GROUPS_START.finditer(footer) if _opening(found) == counts]
        if codec not in _CODECS or len(starts) != 1:
            return None
        group = _group_pattern(_CODECS[codec], leaves)
        found, stop = _groups(group, footer, starts[0])
        return cls(2 * len(footer) + 8, footer[: starts[0]], footer[stop:], group, leaves) if found == sizes else None

    def measure(self, end: bytes) -> Sizes | None:
        """The row groups of a file that ends in these bytes, or None if its footer does not match."""
        start, stop = len(end) - 8 - int.from_bytes(end[-8:-4], "little"), len(end) - 8 - len(self.tail)
        if 0 <= start < stop and end.startswith(self.head, start) and end.startswith(self.tail, stop):
            sizes, reached = _groups(self.group, end, start + len(self.head))
            return sizes if reached == stop and end.endswith(b"PAR1") else None
        return None


def _groups(group: re.Pattern[bytes], data: bytes, start: int) -> tuple[Sizes | None, int]:
    """The groups that follow the row count at `start`, if they agree with it, and where they end."""
    if not (found := _GROUPS_START.match(data, start)):
        return None, start
    (rows, count), sizes = _opening(found), Sizes()
    while len(sizes) < count and (found := group.match(data, start := found.end())):
        sizes.append((_unsigned(found[2]) >> 1, _unsigned(found[1]) >> 1))
        rows -= sizes[-1][0]
    return (sizes, found.end()) if found and not rows else (None, start)


def _opening(found: re.Match[bytes]) -> tuple[int, int]:
    """A file's rows and row groups. A short list has its length in the byte that says it is of structs."""
    rows, long, short = found.groups()
    return _unsigned(rows) >> 1, _unsigned(long) if long else (short[0] >> 4) * (short[0] & 15 == _STRUCT)


def _unsigned(varint: bytes) -> int:
    """Thrift stores a signed number doubled, with its sign in the last bit."""
    number = 0
    for byte in varint[::-1]:
        number = number << 7 | byte & 127
    return number


@functools.lru_cache(64)
def _group_pattern(codec: int, leaves: int) -> re.Pattern[bytes]:
    """A RowGroup of parquet.thrift, with its uncompressed size and its rows captured."""
    text = _either(*(rb"\x%02x.{%d}+" % (size, size) for size in sorted(range(128), key=lambda size: size != 8)))
    number = _field(_I16, _I32, _I64) + _NUMBER
    statistics = _optional(_field(_BINARY) + text, number, _field(1, 2), _field(_LIST) + _list(_I64, _NUMBER))
    pages = _list(_STRUCT, rb"\x15[\x00-\x7f]\x15[\x00-\x7f]\x15%b\x00" % _NUMBER)
    metadata = (
        rb"\x15[\x00-\x7f]\x19%b\x19%b\x15\x%02x" % (_list(_I32, rb"[\x00-\x7f]"), _list(_BINARY, text, 3), 2 * codec)
        + rb"\x16%b\x16%b\x16%b\x26%b" % ((_NUMBER,) * 4)  # values, two sizes, and the first page's offset
        + _optional(number, _field(_STRUCT) + statistics, _field(_LIST) + pages)
    )
    column = rb"\x26%b\x1c%b%b" % (_NUMBER, metadata, _optional(number))
    length = [leaves << 4 | _STRUCT] if leaves < 15 else [0xFC, *_varint(leaves)]
    columns = rb"\x19%b(?:%b){%d}+" % (re.escape(bytes(length)), column, leaves)
    return re.compile(rb"%b\x16(%b)\x16(%b)%b" % (columns, _NUMBER, _NUMBER, _optional(number)), re.DOTALL)


def _varint(number: int) -> list[int]:
    return [number] if number < 128 else [number & 127 | 128, *_varint(number >> 7)]


def _either(*patterns: bytes) -> bytes:
    return b"(?:%b)" % b"|".join(patterns)


def _field(*kinds: int) -> bytes:
    """A field's first byte: the step from the number of the one before, and its kind."""
    return b"[%b]" % b"".join(rb"\x%x%x" % (step, kind) for step in range(1, 16) for kind in kinds)


def _optional(*fields: bytes) -> bytes:
    """The rest of a struct."""
    return _either(*fields) + rb"*+\x00"


def _list(kind: int, item: bytes, most: int = 6) -> bytes:
    return _either(*(rb"\x%x%x" % (count, kind) + item * count for count in range(most + 1)))
