"""Find the files that SOURCE arguments name, as one host sees them."""

import fnmatch
import os
import re
import stat
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gdspipe._datasets import hosted
from gdspipe._datasets.findings import refuse_damaged
from gdspipe._datasets.guard import FolderGuard, unfinished
from gdspipe._datasets.hosted import HostedPart
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._model import METADATA_DIR, Cache, Table, TableFile
from gdspipe._store import store

_DATA = re.compile(
    r"(?i)\.(?:[cpt]sv|tab|tbl|dat|jsonl?|ndjson|parquet|parq|pq|orc|arrow|feather|gz|zst|bz2|xz|zip)(?:\.|$)"
)
_CHECKSUM = r".*\.(?:crc|md5|sha\d*|sha\d+sum|sig|asc)|(?:md5|sha\d*)sums?(?:\.txt)?|checksums?(?:\.txt)?"
_MARKER = re.compile(rf"(?i){_CHECKSUM}|success|manifest|.*_\$folder\$|thumbs\.db|desktop\.ini")
_FLAG = r".*\.(?:done|success|manifest|ok|ready|complete)"  # an empty file beside the data, or a name for whole data
_DOCUMENT = (
    r"(?:readme|licen[cs]e|copying|notice|citation|changelog|authors|makefile|dockerfile)(?:\.txt)?"
    r"|(?-i:(?:README|LICEN[CS]E|COPYING|NOTICE)[-_.][\w.-]*)"
    r"|.*\.(?:md|rst|html?|pdf|cff|bib|png|jpe?g|gif|svg|webp|py|ipynb|sh|sql|ya?ml|toml|dvc)"
)
_DESCRIPTION = r"(?:dataset_infos?|dataset_dict|dataset-metadata|datapackage|croissant)\.json"
_LEFTOVER = (  # of editors and unfinished copies
    r"~\$.*|.*~|.*\.(?:bak|swp|part|partial|filepart|te?mp|(?:cr)?download|incomplete|inprogress|aria2|_COPYING_|_?\.?gstmp)"
)
_NOT_ROWS = f"{_MARKER.pattern[4:]}|(?P<flag>{_FLAG})|{_LEFTOVER}|{_DESCRIPTION}"
_NOT_DATA = re.compile(f"(?i){_NOT_ROWS}|(?P<document>{_DOCUMENT})")
_MOST_FLAG_BYTES = 1024
_HUGGING_FACE = "state.json"  # `save_to_disk` writes this.


class Entry(NamedTuple):
    source: int
    path: str
    real: str  # with links resolved
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    device: int | None  # set only if the file has several hard links
    in_table: TableFile | None = None

    @classmethod
    def of(cls, source: int, path: str, real: str, status: Any, cache: Cache) -> "Entry":
        times, device = (status.st_mtime_ns, status.st_ctime_ns), status.st_dev if status.st_nlink > 1 else None
        name = store.pinned(path, status, cache)
        return cls(source, name, name if real == path else real, status.st_size, *times, status.st_ino, device)


class HostedEntry(NamedTuple):
    """A part that an output's manifest lists. Only its host can say whether it is there."""

    source: int
    path: str  # that it would have in a plain output
    real: str
    part: HostedPart


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    hosted: list[HostedEntry] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # files that someone might take for data
    empty: list[str] = field(default_factory=list)  # folders with nothing at all in them, as unmounted drives are
    found: set[int] = field(default_factory=set)  # the sources that exist here, if only as an empty folder
    subsets: dict[str, set[str]] = field(default_factory=dict)  # those that are read, of each output with a split
    folder_types: dict[str, str] = field(default_factory=dict)  # of the columns that outputs are partitioned by
    tables: dict[int, Table] = field(default_factory=dict)  # the sources that are tables
    notices: list[str] = field(default_factory=list)


def root_of(source: str) -> str:
    """The part of a source before its first wildcard."""
    while store.has_wildcards(source) and not store.is_visible(source):
        source = os.path.dirname(source)
    return source


def name_below(root: str, path: str) -> str:
    return path[len(root) :].lstrip(os.sep) or os.path.basename(path)


class Walk:
    """One source. Python's glob would pass over a closed folder in silence, and follow a loop of links for ever."""

    def __init__(
        self, index: int, source: str, out: str | None, cache: Cache, listing: Listing, guard: FolderGuard
    ) -> None:
        self._cache = cache
        self._index, self._source, self._out, self._listing, self._guard = index, source, out, listing, guard
        self._root = root_of(source)
        self._real_root = store.resolve(self._root)
        self._seen: set[tuple[str, int]] = set()
        self._linked: deque[tuple[str, str, list[str]]] = deque()  # These go last, so that real names win.

    def run(self) -> None:
        pattern = [] if self._root == self._source else os.path.relpath(self._source, self._root).split(os.sep)
        if self._out and self._is_output(self._root, self._real_root):
            return
        if not self._add_hosted(self._root, self._real_root, pattern) and store.exists(self._root):
            self._visit(self._root, self._real_root, pattern, ())
        while self._linked:
            self._visit(*self._linked.popleft(), ())

    def _visit(self, path: str, real: str, pattern: list[str], siblings: Collection[str]) -> None:
        """`pattern` is what is left of the glob below this path."""
        if (self._out and self._is_output(path, real)) or (pattern and not store.exists(os.path.join(path, ""))):
            return
        if pattern == ["**"]:
            pattern = []
        status = store.status(path)
        if not pattern:
            self._listing.found.add(self._index)
        if stat.S_ISREG(status.st_mode):
            self._add(path, real, status, siblings)
        elif stat.S_ISDIR(status.st_mode):
            self._enter(path, real, pattern)
        elif path == self._source:
            raise GdspipeError(f"{path}: not a file or a folder.\nA pipe cannot be read in parts, so save it first.")

    def _is_output(self, path: str, real: str) -> bool:
        """The output may lie inside a source. Any other way into it would have the run delete what it reads."""
        if not f"{real}{os.sep}".startswith(f"{self._out}{os.sep}"):
            return False
        if real == self._out != self._real_root and real.startswith(os.path.join(self._real_root, "")):
            return True
        raise UsageError(
            f"{path} is read by this run, and {'is' if real == self._out else 'lies in'} its output folder, whose "
            "files the run may replace.\nChoose another --out."
        )

    def _enter(self, path: str, real: str, pattern: list[str]) -> None:
        if (real, len(pattern)) in self._seen:
            return
        self._seen.add((real, len(pattern)))
        inside, really_inside = os.path.join(path, ""), os.path.join(real, "")
        wanted, rest = (pattern[0], pattern[1:]) if pattern else ("*", pattern)
        if not pattern or wanted == "**":
            store.preload(path)
        if not store.has_wildcards(wanted):  # A folder may allow access by name, but no listing.
            children = {wanted: store.is_link(inside + wanted)} if store.exists(inside + wanted) else {}
        else:
            children = store.children(path)
            self._guard.note(real, children)
            if children.keys() <= {"lost+found"}:
                self._listing.empty.append(path)
            if hosted.OWNER in children and real != self._real_root:
                self._listing.skipped.append(path)
                return
        if (METADATA_DIR in children or not store.has_wildcards(wanted)) and self._add_hosted(path, real, pattern):
            return
        if wanted == "**":
            self._enter(path, real, rest)
            wanted, rest = "*", pattern
        for name in sorted(children):
            if wanted not in ("*", name) and not fnmatch.fnmatchcase(name, wanted):
                continue
            if name[0] != wanted[0] and _is_hidden(name, inside):
                if not rest and name[0] == "_" and _DATA.search(name):
                    self._listing.skipped.append(inside + name)
                continue
            linked = children[name]
            target = store.resolve(really_inside + name) if linked else really_inside + name
            if linked and store.is_folder(target):
                self._linked.append((inside + name, target, rest))
            else:
                self._visit(inside + name, target, rest, children)

    def _add_hosted(self, path: str, real: str, pattern: Sequence[str]) -> bool:
        """If a manifest has parts below this path, list them in place of its files, and return True."""
        if not (out := self._guard.hosted_output_around(os.path.dirname(real) if store.is_file(real) else real)):
            return False
        if not store.exists(os.path.join(out, "_SUCCESS")):
            raise unfinished(out, ours=True)
        refuse_damaged(out)
        for names, part in (below := hosted.parts_below(out, real)):
            if _leads_to(pattern, names):
                self._listing.found.add(self._index)
                entry = HostedEntry(self._index, os.path.join(path, *names), os.path.join(real, *names), part)
                self._listing.hosted.append(entry)
        return bool(below)

    def _add(self, path: str, real: str, status: os.stat_result, siblings: Collection[str]) -> None:
        name = path.rpartition(os.sep)[2]
        if path != self._source and not _is_data(name, status.st_size, siblings):
            if status.st_size and not _MARKER.fullmatch(name):
                self._listing.skipped.append(path)
            return
        self._listing.entries.append(Entry.of(self._index, path, real, status, self._cache))


def _leads_to(pattern: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a glob matches this path, or a folder above it. Both are split at their separators."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_leads_to(pattern[1:], names[skipped:]) for skipped in range(len(names)))
    matches = bool(names) and (names[0] == pattern[0] or fnmatch.fnmatchcase(names[0], pattern[0]))
    return matches and _leads_to(pattern[1:], names[1:])


def _is_hidden(name: str, folder: str) -> bool:
    """A Hive folder is data even if its column starts with an underscore."""
    if name[0] == "_":
        return not ("=" in name and store.is_folder(folder + name))
    return name[0] == "." or name == "lost+found"


def _is_data(name: str, size: int, siblings: Collection[str]) -> bool:
    if (
        _HUGGING_FACE in siblings
        and (name == _HUGGING_FACE or name.startswith("cache-"))
        and "dataset_info.json" in siblings
    ):
        return False  # Its `map` and `filter` leave other versions of the rows beside the data.
    usual = name.endswith((".parquet", ".csv", ".jsonl", ".gz")) and name[0] != "~"  # The pattern is slow.
    if usual or not (found := _NOT_DATA.fullmatch(name)):
        return f"{name}.aria2" not in siblings  # aria2 keeps that file beside a download until it is whole.
    if found["flag"]:
        flagged = name.rpartition(".")[0]
        named_as_data = size and _DATA.search(flagged) and not name.lower().endswith(".manifest")
        return flagged not in siblings and bool(named_as_data or (size > _MOST_FLAG_BYTES and name.endswith(".done")))
    return bool(found["document"] and _DATA.search(name[name.rfind(".") :]))  # such as LICENSE_PLATES.csv
