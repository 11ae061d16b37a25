"""Find the files that SOURCE arguments name, as one host sees them."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from gdspipe._errors import GdspipeError

_MARKER = re.compile(
    r"(?i:.*\.(?:crc|md5|sha\d*|sha\d+sum|done|success|manifest)|(?:md5|sha\d*)sums?(?:\.txt)?|checksums?(?:\.txt)?"
    r"|success|manifest|.*_\$folder\$|thumbs\.db|desktop\.ini)"
)
_DOCUMENT = re.compile(r"(?i:(?:readme|licen[cs]e|copying|notice)(?:\.(?:txt|md|rst|html))?|.*\.md)")
_LEFTOVER = re.compile(r"(?i:~\$.*|.*(?:~|\.bak|\.crdownload|\._COPYING_))")  # of editors and unfinished copies
_NOT_DATA = re.compile("|".join(kind.pattern for kind in (_MARKER, _DOCUMENT, _LEFTOVER)))
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Entry(NamedTuple):
    source: int
    path: str
    real: str  # with links resolved
    size: int
    mtime_ns: int


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)  # skipped
    found: set[int] = field(default_factory=set)  # the sources that exist here, if only as an empty folder


def root_of(source: str) -> str:
    """The part of a source before its first wildcard."""
    while glob.has_magic(source) and not os.path.lexists(source):
        source = os.path.dirname(source)
    return source


def list_sources(sources: dict[int, str], out: str | None) -> Listing:
    listing = Listing()
    avoid = os.path.realpath(out) if out else None
    try:
        for index, source in sources.items():
            root = root_of(source)
            named = [source] if root == source and os.path.lexists(source) else _matches(source, root)
            for path in named:
                listing.found.add(index)
                for entry in _walk(index, path, os.path.realpath(path), avoid, ()):
                    name = entry.path.rpartition(os.sep)[2]
                    if entry.path == source or not _NOT_DATA.fullmatch(name):
                        listing.entries.append(entry)
                    elif not _MARKER.fullmatch(name):
                        listing.documents.append(entry.path)
    except OSError as error:
        raise GdspipeError(
            f"{error.filename}: cannot be listed: {error.strerror}.\nMend it, or leave it out of SOURCE with a glob."
        ) from None
    return listing


def _matches(pattern: str, root: str) -> list[str]:
    if root == pattern:
        return []
    below = os.path.relpath(pattern, root)
    literal = set(below.split(os.sep))
    found = (match.rstrip(os.sep).split(os.sep) for match in glob.iglob(below, root_dir=root, recursive=True))
    visible = (parts for parts in found if not any(_hidden(part) and part not in literal for part in parts))
    return [os.path.join(root, *parts) for parts in sorted(visible)]


def _hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _walk(source: int, path: str, real: str, avoid: str | None, above: tuple[str, ...]) -> Iterator[Entry]:
    if real in above or (avoid and (real + os.sep).startswith(avoid + os.sep)):
        return
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        yield Entry(source, path, path if real == path else real, status.st_size, status.st_mtime_ns)
    elif stat.S_ISDIR(status.st_mode):
        with os.scandir(path) as scan:
            children = sorted((child.name, child.is_symlink()) for child in scan)
        inside, really_inside, above = os.path.join(path, ""), os.path.join(real, ""), (*above, real)
        for name, linked in children:
            if name in ("_delta_log", ".hoodie") and _keeps_old_rows(inside + name):
                raise GdspipeError(
                    f"{path}: a Delta Lake or Hudi table, whose files may hold rows that were deleted or replaced.\n"
                    "Export it as plain Parquet, or name its files with a glob to read them all regardless."
                )
            if not _hidden(name) and name != "lost+found":
                target = os.path.realpath(really_inside + name) if linked else really_inside + name
                yield from _walk(source, inside + name, target, avoid, above)
    elif not above:
        raise GdspipeError(f"{path}: not a file or a folder.\nA pipe cannot be read in parts; save it to a file first.")


def _keeps_old_rows(log: str) -> bool:
    """Only a whole Delta log that never removed a file proves that the folder and the table are the same."""
    commits = sorted(glob.glob("*.json", root_dir=log))
    if not commits or commits[0] != f"{0:020}.json":
        return True
    return any(re.search(rb'"remove"\s*:|columnMapping', Path(log, name).read_bytes()) for name in commits)


def partition_of(path: str, name: str) -> tuple[tuple[str, str | None], ...]:
    """The `key=value` folders below a file's SOURCE, and those that lead straight up from it."""
    if "=" not in path:
        return ()
    folders, below = path.split(os.sep)[:-1], name.count(os.sep)
    pairs: dict[str, str | None] = {}
    for height, folder in enumerate(reversed(folders)):
        key, equals, value = folder.partition("=")
        if key and equals:
            pairs.setdefault(unquote(key), None if value in (_HIVE_NULL, "") else unquote(value))
        elif height >= below:
            break
    return tuple(reversed(pairs.items()))
