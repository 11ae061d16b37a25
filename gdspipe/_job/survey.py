"""List the sources on the hosts that can see them, and inspect the files there."""

from __future__ import annotations

import functools
import glob
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job.options import Options
from gdspipe._model import ReadOptions, SourceFile
from gdspipe._placement import Route
from gdspipe._runtime.dispatch import Call, Item, call_all
from gdspipe._runtime.session import Session
from gdspipe._sources.inspect import Inspection, inspect_files
from gdspipe._sources.listing import Entry, Listing, list_sources, root_of
from gdspipe._topology import Host, Storage, read_host
from gdspipe._words import counted, listed

_FILES_A_TASK = 2000
Routes = tuple[Route, ...]


@dataclass
class Survey:
    files: list[SourceFile] = field(default_factory=list)  # in source order
    routes: list[Routes] = field(default_factory=list)
    hosts: dict[str, Host] = field(default_factory=dict)
    storages: dict[Route, Storage] = field(default_factory=dict)


@dataclass(frozen=True)
class _View:
    """One host's answer."""

    host: Host
    roots: list[str]
    shared: list[str | None]  # for each source, the filesystem that holds all of it, if other hosts may mount that
    listing: Listing
    points: list[str]  # the mount point of each entry


def _look(sources: Sequence[str], out: str | None, assigned: set[int]) -> _View:
    """List the sources that are this host's own, and the shared ones assigned to it."""
    roots = [root_of(source) for source in sources]
    reals = [os.path.realpath(root) if os.path.exists(root) else None for root in roots]
    host = read_host()
    whole = [real and not any(point.startswith(real.rstrip("/") + "/") for point in host.mounts) for real in reals]
    shared = [host.locate(real).shared_id if real and one else None for real, one in zip(reals, whole, strict=True)]
    mine = {index: source for index, source in enumerate(sources) if index in assigned or not shared[index]}
    listing = list_sources(mine, out)
    point_of = functools.cache(lambda folder: host.locate(folder).mount.point)
    points = [e.real if e.real in host.mounts else point_of(e.real.rpartition(os.sep)[0]) for e in listing.entries]
    return _View(host, roots, shared, listing, points)


def list_files(session: Session, options: Options, notice: Callable[[str], None]) -> Survey:
    views = _views(session, options)
    survey = Survey(hosts={name: view.host for name, view in views})
    sharers: dict[tuple[int, str], set[str]] = defaultdict(set)
    known: dict[Routes, Routes] = {}
    for name, view in views:
        for index, shared in enumerate(view.shared):
            if shared:
                sharers[index, shared].add(name)

    @functools.cache
    def route(name: str, point: str) -> Route:
        storage = survey.hosts[name].locate(point)
        found = Route(name, storage.drive, tuple(sorted(storage.distances.items())))
        survey.storages[found] = storage
        return found

    @functools.cache
    def reached(name: str, source: int, point: str) -> tuple[str | None, Routes]:
        """One tuple for all the files of a mount, whatever SOURCE names them. A shared one has a route a host."""
        shared = survey.hosts[name].locate(point).shared_id
        found = tuple(route(host, point) for host in sorted(sharers.get((source, shared or ""), {name})))
        return shared, known.setdefault(found, found)

    copies: dict[str, dict[str, _Copy]] = defaultdict(dict)  # by path, then by host or shared filesystem
    for name, view in views:
        for entry, point in _once_each(view):
            shared, reach = reached(name, entry.source, point)
            copy = copies[entry.path].setdefault(shared or name, _Copy(entry, view, "" if shared else name, reach))
            if copy.routes is not reach:
                copy.routes = tuple(dict.fromkeys(copy.routes + reach))
    _require_files(options.sources, views, copies)

    joined: dict[tuple[int, ...], Routes] = {}  # by identity, since hashing routes for every file is slow
    order = sorted(copies, key=lambda path: (min(c.entry.source for c in copies[path].values()), path.split(os.sep)))
    for path in order:
        for group in _as_files(path, list(copies[path].values()), options.same_path):
            entry, root = group[0].entry, group[0].view.roots[group[0].entry.source]
            name = path[len(root) :].lstrip(os.sep) or os.path.basename(path)
            stamps = tuple(sorted((copy.host, copy.entry.mtime_ns) for copy in group))
            if (key := tuple(id(copy.routes) for copy in group)) not in joined:
                joined[key] = tuple(route for copy in group for route in copy.routes)
            survey.files.append(SourceFile(path, name, entry.size, stamps))
            survey.routes.append(joined[key])
    if documents := sorted({path for _, view in views for path in view.listing.documents}):
        notice(f"Not read as data: {listed(documents, 3)}.")
    return survey


@dataclass(slots=True)
class _Copy:
    entry: Entry
    view: _View
    host: str
    routes: Routes


def _once_each(view: _View) -> Iterable[tuple[Entry, str]]:
    """A file's own name beats a link to it, or a link made between two runs would pass for a new file."""

    def likeness(entry: Entry) -> int:
        return len(os.path.commonpath([entry.path[::-1], entry.real[::-1]]))  # the names that they end in

    chosen: dict[str, tuple[Entry, str]] = {}
    for entry, point in zip(view.listing.entries, view.points, strict=True):
        if entry.real not in chosen or likeness(entry) > likeness(chosen[entry.real][0]):
            chosen[entry.real] = entry, point
    return chosen.values()


def _views(session: Session, options: Options) -> list[tuple[str, _View]]:
    """A shared filesystem is listed by one host for all, unless links lead out of it."""
    hosts = session.hosts
    out = str(options.out) if options.out else None

    def ask(assigned: Mapping[str, set[int]]) -> dict[str, _View]:
        item = {host: Item(1, (Route(host, "", ()),), lambda: list(options.sources)) for host in assigned}
        work: list[tuple[Item, Call]] = [
            (item[h], (_look, (options.sources, out, mine))) for h, mine in assigned.items()
        ]
        return dict(zip(assigned, call_all(session, "gdspipe-list", work), strict=True))

    every = set(range(len(options.sources)))
    views = ask({host: every if host == hosts[0] else set() for host in hosts})
    lead = views[hosts[0]]
    leaking = {
        entry.source
        for entry, point in zip(lead.listing.entries, lead.points, strict=True)
        if lead.shared[entry.source] and lead.host.locate(point).shared_id != lead.shared[entry.source]
    }
    again = {
        host: {i for i in every if views[host].shared[i] and (i in leaking or views[host].shared[i] != lead.shared[i])}
        for host in hosts[1:]
    }
    return list((views | ask({host: mine for host, mine in again.items() if mine})).items())


def _require_files(sources: Sequence[str], views: list[tuple[str, _View]], copies: Mapping[str, object]) -> None:
    where = f" on {listed(name for name, _ in views)}" if len(views) > 1 else f" on {views[0][0]}"
    filled = {entry.source for _, view in views for entry in view.listing.entries}
    for index, source in enumerate(sources):
        if index in filled:
            continue
        if not any(index in view.listing.found for _, view in views):
            cause = "no file matches" if glob.has_magic(source) else "no such file or folder"
            raise GdspipeError(f"{source}: {cause}{where}.\nSOURCE is resolved on the workers: check the path there.")
        if not copies:
            raise GdspipeError(
                f"{source}: no data files{where}.\nNames that start with _ or ., and the output folder, are skipped."
            )


def _as_files(path: str, copies: list[_Copy], same_path: str | None) -> list[list[_Copy]]:
    if len(copies) == 1 or same_path == "distinct":
        return [[copy] for copy in copies]
    hosts = listed(route.host for copy in copies for route in copy.routes)
    if same_path is None:
        raise UsageError(
            f"{path} exists on {counted(len(copies), 'host')} ({hosts}), and not on a filesystem that they share.\n"
            "Say --same-path replicas to read it once, or --same-path distinct to read it once a host."
        )
    if len({copy.entry.size for copy in copies}) > 1:
        raise GdspipeError(
            f"{path} has different sizes on {hosts}, so these are not replicas.\n"
            "Finish copying it, or say --same-path distinct."
        )
    return [copies]


def inspect(
    session: Session, files: Mapping[int, tuple[SourceFile, Routes]], options: ReadOptions
) -> list[tuple[list[int], Inspection]]:
    """In tasks of neighbouring files: few enough to be quick, and enough to use every worker."""
    places: dict[int, tuple[Routes, list[int]]] = {}
    for file, (_, routes) in files.items():
        places.setdefault(id(routes), (routes, []))[1].append(file)
    size = max(64, min(_FILES_A_TASK, -(-len(files) // max(1, len(session.members)))))
    chunks = [(routes, ids[at : at + size]) for routes, ids in places.values() for at in range(0, len(ids), size)]
    chunks.sort(key=lambda chunk: chunk[1][0])
    work: list[tuple[Item, Call]] = []
    for routes, ids in chunks:
        chunk = [files[file][0] for file in ids]
        work.append((Item(len(ids), routes, functools.partial(_paths, chunk)), (inspect_files, (chunk, options))))
    return list(zip((ids for _, ids in chunks), call_all(session, "gdspipe-inspect", work), strict=True))


def _paths(files: list[SourceFile]) -> list[str]:
    return [file.path for file in files]
