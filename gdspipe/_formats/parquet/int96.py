"""A footer in which INT96 timestamps pass for decimals of twelve bytes, so that cuDF hands over their stored bytes.

Left to itself, cuDF turns them into nanoseconds, and silently wraps any date outside the years 1678 to 2261. The two
types are encoded alike in every page, so only the schema has to change.
"""

import re

from gdspipe._store import store

_NUMBER = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# A SchemaElement in Thrift's compact form: the type INT96, any length, the repetition, and the length of the name.
_ELEMENT = re.compile(rb"\x15\x06(?:\x15%b\x15|\x25)([\x00\x02\x04])\x18([\x01-\x7f])" % _NUMBER)
_ENDING = re.compile(rb"(?:\x55%b)?\x00" % _NUMBER)  # any field id
_TWELVE_BYTES, _DECIMAL_28 = b"\x15\x0e\x15\x18", b"\x25\x0a\x15\x00\x15\x38\x00"


def disguised_footer(path: str, size: int, names: tuple[str, ...]) -> bytes | None:
    """`names` are those of the file's INT96 leaves, in order. None if they cannot be found beyond doubt."""
    length = int.from_bytes(store.read_ranges(path, (size - 8, 4))[0], "little")
    (footer,) = store.read_ranges(path, (size - 8 - length, length))
    found, parts, done = [], [], 0
    for element in _ELEMENT.finditer(footer):
        name = footer[element.end() : element.end() + element[2][0]]
        if name.decode(errors="replace") in names and (ending := _ENDING.match(footer, element.end() + len(name))):
            found.append(name.decode())
            parts += [footer[done : element.start()], _TWELVE_BYTES, b"\x15", element[1], b"\x18", element[2], name]
            parts, done = [*parts, _DECIMAL_28], ending.end()
    return b"".join([*parts, footer[done:]]) if tuple(found) == names else None
