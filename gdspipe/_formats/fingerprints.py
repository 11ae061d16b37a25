"""Know a file by what it holds, at a cost that does not grow with a large file. Runs on workers."""

import hashlib
import os
from collections.abc import Collection, Sequence

from gdspipe._errors import DataError, unreadable
from gdspipe._formats import COLUMNAR
from gdspipe._formats.inspection import prefetch_ends
from gdspipe._formats.text import open_inflated
from gdspipe._model import Fingerprint, SourceFile, TableFile
from gdspipe._store import store
from gdspipe._text import packing

END_BYTES = 64 << 10
_FOOTER_BYTES = 4096
_BLOCK_BYTES = 4 << 20
Taken = tuple[Fingerprint, frozenset[str]]
"""A fingerprint, and the `head` of every shorter file that this one starts as."""


def take_fingerprints(files: Sequence[tuple[str, int]], lengths: Collection[int]) -> list[Taken]:
    """Each path comes with the most bytes to digest whole. `lengths` are those of the shorter files to look for."""
    taken = []
    prefetch_ends([path for path, _ in files])
    for path, most in files:
        try:
            compression = packing.detect_compression(store.read_ranges(path, (0, 16))[0], path)
            try:
                taken.append(_take(path, compression, most, lengths))
            except DataError:  # Reading it will say what is wrong with it.
                taken.append(_take(path, None, most, lengths))
        except OSError as error:
            raise unreadable(path, error) from None
    return taken


def _take(path: str, compression: str | None, most: int, lengths: Collection[int]) -> Taken:
    size = store.status(path).st_size
    if store.is_pinned(path) and _is_columnar(store.read_ranges(path, (0, 16))[0]):  # A job may need few of its bytes.
        footer = _digest(store.read_ranges(path, (max(0, size - _FOOTER_BYTES), _FOOTER_BYTES))[0])
        return Fingerprint(footer, size, footer, None, None, False), frozenset({footer})
    with open_inflated(path, compression) as read:
        head = tail = block = read(END_BYTES)
        digest, length = hashlib.sha256(head), len(head)
        while block and max(length, size) <= most:
            digest.update(block := read(_BLOCK_BYTES))
            tail, length = (tail + block[-END_BYTES:])[-END_BYTES:], length + len(block)
    if block:  # The file goes on.
        with open_inflated(path, None, max(0, size - END_BYTES)) as read:
            tail = read(END_BYTES)
    known = None if block and compression else size if block else length
    # Two columnar files may well start alike, and nobody appends to one, so its end counts as a part of its head.
    columnar = _is_columnar(head)
    first = _digest(head + tail if columnar else head)
    starts = {_digest(head[:n]) for n in lengths if n < len(head) and (head[n - 1] in b"\r\n" or head[n] in b"\r\n")}
    closed = known is not None and not columnar and tail.endswith((b"\n", b"\r"))
    whole = None if block else digest.hexdigest()[:32]
    return Fingerprint(first, known, _digest(tail), whole, compression, closed), frozenset({first, *starts})


def of_table_file(file: SourceFile, about: TableFile) -> SourceFile:
    """A table never changes a data file, so its name stands for its bytes. Its `tail` stands for which rows count."""
    name = _digest(repr((about.table.id, file.name, file.size)).encode())
    deletions = [each._replace(path=os.path.basename(each.path)) for each in about.deletions]
    rows = _digest(repr((deletions, sorted(map(str, about.constants.values())))).encode())
    fingerprint = Fingerprint(name, file.size, rows, _digest(f"{name}{rows}".encode()), None, False)
    return file._replace(fingerprint=fingerprint, table_id=about.table.id, in_table=about)


def _is_columnar(head: bytes) -> bool:
    return any(head.startswith(each.magic) for each in COLUMNAR.values())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
