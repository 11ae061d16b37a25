"""Give the listed files their fingerprints, and leave out compressed copies of others."""

import itertools
import os
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from gdspipe._errors import GdspipeError
from gdspipe._formats.fingerprints import END_BYTES, take_fingerprints
from gdspipe._formats.hive import partition_of
from gdspipe._job.inspection import on_each
from gdspipe._journal import Journal
from gdspipe._model import Piece, SourceFile
from gdspipe._plan.matching import Snapshot, untouched
from gdspipe._runtime.workers import Workers
from gdspipe._store import store
from gdspipe._text.packing import unpacked_name

# A run's new files share this many bytes of hashing. More would read through the host what the GPU reads directly.
_WHOLE_BYTES = 64 << 20
_ALL = 1 << 62


def identify(workers: Workers, snapshot: Snapshot, journal: Journal | None) -> Snapshot:
    """A file that is untouched since the journal saw it is not opened. With no journal, only likely copies are."""
    files, starts_by_path = list(snapshot.files), defaultdict[str, frozenset[str]](frozenset)
    known = list(journal.files.values()) if journal else []
    recorded = defaultdict(list)
    for file in known:
        if file.fingerprint:
            recorded[file.path].append(file)
    for place, file in enumerate(files if recorded else ()):
        if not file.in_table and (
            same := next((old for old in recorded.get(file.path, ()) if untouched(old, file)), None)
        ):
            files[place] = file._replace(fingerprint=same.fingerprint)

    def take(limits: dict[int, int], lengths: frozenset[int] = frozenset()) -> None:
        routes = {n: snapshot.holders.routes(snapshot.routes[n], files[n].path, Piece(n)) for n in limits}
        wanted = {n: ((files[n].path, most), files[n].path, routes[n]) for n, most in limits.items()}
        for places, taken in on_each(workers, "gdspipe-identify", wanted, take_fingerprints, lengths):
            for place, (fingerprint, starts) in zip(places, taken, strict=True):
                files[place] = files[place]._replace(fingerprint=fingerprint)
                starts_by_path[files[place].path] |= starts

    similar = _similar_names(files)
    candidates = range(len(files)) if journal else itertools.chain(*similar)
    unknown = [place for place in candidates if not files[place].fingerprint]
    paths = {file.path for file in files} if known else set()
    prints = [(file, file.fingerprint) for file in known if file.fingerprint]
    comparable = {file.size for file, found in prints if found.whole}
    missing = [found for file, found in prints if file.path not in paths]
    share = max(2 * END_BYTES, _WHOLE_BYTES // max(1, len(unknown)))
    short = frozenset(found.length for found in missing if found.length and found.length < END_BYTES)
    shares = {place: END_BYTES if store.is_url(files[place].path) else share for place in unknown}  # An ETag is proof.
    take({place: _ALL if files[place].size in comparable else shares[place] for place in unknown}, short)

    packings = defaultdict(set)
    for other in filter(None, [*(files[place].fingerprint for group in similar for place in group), *missing]):
        packings[other.head].add(other.packing)
    doubtful = {*unknown, *(place for group in similar for place in group)}
    partial = {place: found for place in sorted(doubtful) if (found := files[place].fingerprint) and not found.whole}
    take({place: _ALL for place, found in partial.items() if packings.get(found.head, set()) - {found.packing}})

    copies = {place for group in similar for place in _copies(group, files)}
    kept = [place for place in range(len(files)) if place not in copies]
    routes, left_out = [snapshot.routes[place] for place in kept], [files[place] for place in sorted(copies)]
    files = [files[place] for place in kept]
    return replace(snapshot, files=files, routes=routes, copies=left_out, starts=dict(starts_by_path))


def _similar_names(files: list[SourceFile]) -> list[list[int]]:
    """Groups such as `a.csv`, `a.csv.gz` and `old/a.zip`, whose names differ in how they are packed."""
    suffixes = [file.path[len(unpacked_name(file.path)) :] for file in files]
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for place, file in enumerate(files if len(set(suffixes)) > 1 else ()):
        stem = os.path.basename(file.path).partition(".")[0]
        groups[stem, partition_of(file.path, file.name), file.copies[0].host].append(place)
    return [group for group in groups.values() if len({suffixes[place] for place in group}) > 1]


def _copies(group: list[int], files: list[SourceFile]) -> list[int]:
    """The files that hold the same bytes as another, compressed in another way. A plain file is the one to keep."""
    prints = {place: found for place in group if (found := files[place].fingerprint)}
    originals: dict[str, str | None] = {}
    by_name: dict[str, int] = {}
    copies = []
    for place, found in sorted(prints.items(), key=lambda pair: pair[1].packing or ""):
        first = by_name.setdefault(unpacked_name(files[place].path), place)
        if found.whole and originals.setdefault(found.whole, found.packing) != found.packing:
            copies.append(place)
        elif first != place and (not found.whole or found.whole != prints[first].whole):
            raise GdspipeError(
                f"{files[first].path} and {files[place].path} are named as one file and its compressed copy, but "
                "differ, so one may be unfinished or out of date.\nRemove one, or rename one if both are data."
            )
    return copies
