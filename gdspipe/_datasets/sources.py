"""List each SOURCE as what it is: a table, a file on the web, or files on a drive or in a bucket."""

import os
from typing import NamedTuple

from gdspipe._datasets import delta, iceberg
from gdspipe._datasets.files import Entry, Listing, Walk, root_of
from gdspipe._datasets.guard import FolderGuard
from gdspipe._datasets.tables import Listed, matching
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Expression
from gdspipe._model import Cache, Deletion, TableFile
from gdspipe._store import store
from gdspipe._store.urls import is_web


class Request(NamedTuple):
    out: str | None = None
    cache: Cache = Cache("")
    snapshot: int | None = None
    filter: Expression | None = None  # A table's statistics may rule files out for it.


def list_sources(sources: dict[int, str], request: Request) -> Listing:
    listing, guard, out = Listing(), FolderGuard(), store.resolve(request.out) if request.out else None
    try:
        with store.remembering():
            for index, source in sources.items():
                if is_web(source):
                    listing.entries.append(Entry.of(index, source, source, store.status(source), request.cache))
                    listing.found.add(index)
                elif table := _read_table(source, request.snapshot):
                    _add_table(listing, index, table, request)
                else:
                    Walk(index, source, out, request.cache, listing, guard).run()
            plain = (entry for entry in listing.entries if not (entry.in_table or is_web(entry.path)))
            paths = {path for entry in plain for path in (entry.path, entry.real)}
            listing.subsets = guard.check(paths | {entry.real for entry in listing.hosted})
        listing.folder_types = guard.folder_types
    except OSError as error:
        raise GdspipeError(
            f"{error.filename}: cannot be listed: {error.strerror}.\nMend it, or leave it out of SOURCE."
        ) from None
    return listing


def _read_table(source: str, snapshot: int | None) -> Listed | None:
    if root_of(source) != source:
        return None
    is_possible = bool(iceberg.METADATA_FILE.search(source))
    if store.is_folder(source):
        store.preload(source)
        if store.is_folder(os.path.join(source, delta.LOG)):
            return delta.read_snapshot(source, snapshot)
        is_possible |= store.is_folder(os.path.join(source, "metadata"))
    return iceberg.read_snapshot(source, snapshot) if is_possible and iceberg.is_table(source) else None


def _add_table(listing: Listing, index: int, listed: Listed, request: Request) -> None:
    table, real_root = listed.table, store.resolve(listed.table.root)
    if request.out and f"{real_root}/".startswith(f"{store.resolve(request.out)}/"):
        raise UsageError(f"{table.root} is read by this run, and lies in its output folder.\nChoose another --out.")
    store.preload(table.root)
    known: dict[str, Entry] = {}

    def entry(path: str) -> Entry:
        try:
            real = real_root + path[len(table.root) :] if path.startswith(table.root) else path
            return known.get(path) or known.setdefault(
                path, Entry.of(index, path, real, store.status(path), request.cache)
            )
        except FileNotFoundError:
            raise GdspipeError(
                f"{path} is a file of snapshot {table.snapshot} of its table, and is gone.\n"
                "It may have been vacuumed, or the table copied in part. Restore it, or read another --snapshot."
            ) from None

    def located(deletion: Deletion) -> Deletion:
        return deletion._replace(path=entry(deletion.path).path) if deletion.path else deletion

    for file in matching(listed, request.filter):
        about = TableFile(table, file.constants, tuple(map(located, file.deletions)))
        listing.entries.append(entry(file.path)._replace(in_table=about, device=None))
    listing.found.add(index)
    listing.tables[index] = table
    listing.notices += listed.notices
