"""List the sources on the hosts that can see them."""

import functools
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gdspipe._datasets.files import Entry, Listing, name_below, root_of
from gdspipe._datasets.sources import Request, list_sources
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._formats.fingerprints import of_table_file
from gdspipe._formats.parquet import Parquet
from gdspipe._job.downloads import find_holders
from gdspipe._job.hosted.sources import HostedFile, hosted_files
from gdspipe._messages import counted, listed
from gdspipe._model import Copy, SourceFile, Table
from gdspipe._placement import Route, Routes
from gdspipe._plan.matching import Snapshot
from gdspipe._plan.options import Options
from gdspipe._runtime.workers import Call, Item, Workers, call_all, on_host
from gdspipe._store import cache, store
from gdspipe._topology import Host, Storage, read_host

_REMOTE = "url"  # It stands for the mount point, and the filesystem, of whatever is downloaded.


@dataclass(frozen=True)
class Survey:
    snapshot: Snapshot
    hosts: dict[str, Host]
    storages: dict[Route, Storage]
    split_outputs: list[str]  # gdspipe outputs of which several subsets are read
    notices: list[str]
    folder_types: dict[str, str]  # of the columns that gdspipe outputs are partitioned by


@dataclass(frozen=True)
class _View:
    """One host's answer."""

    host: Host
    roots: list[str]
    shared: list[str | None]  # for each source, the filesystem that holds all of it, if other hosts may mount that
    listing: Listing
    points: list[str]  # the mount point of each entry
    cache_folder: str  # Its drive is the one that remote files are read from.

    def shared_id(self, point: str) -> str | None:
        return _REMOTE if point == _REMOTE else self.host.locate(point).shared_id


def _look(sources: Sequence[str], request: Request, assigned: set[int]) -> _View:
    """List the sources that are this host's own, and the shared ones assigned to it."""
    roots = [_REMOTE if store.is_url(source) else root_of(source) for source in sources]
    reals = [
        store.resolve(root) if root != _REMOTE and (store.is_file(root) or store.is_folder(root)) else None
        for root in roots
    ]
    host = read_host()
    whole = [real and not any(point.startswith(real.rstrip("/") + "/") for point in host.mounts) for real in reals]
    shared = [host.locate(real).shared_id if real and one else None for real, one in zip(reals, whole, strict=True)]
    shared = [_REMOTE if root == _REMOTE else id for root, id in zip(roots, shared, strict=True)]
    mine = {index: source for index, source in enumerate(sources) if index in assigned or not shared[index]}
    listing = list_sources(mine, request)
    for index in (index for index in mine if index in listing.tables or roots[index] == _REMOTE):
        roots[index] = listing.tables[index].root if index in listing.tables else root_of(sources[index])
    point_of = functools.cache(lambda folder: _REMOTE if store.is_url(folder) else host.locate(folder).mount.point)
    points = [e.real if e.real in host.mounts else point_of(e.real.rpartition(os.sep)[0]) for e in listing.entries]
    return _View(host, roots, shared, listing, points, store.resolve(cache.folder_of(request.cache)))


def list_files(workers: Workers, options: Options) -> Survey:
    views = _views(workers, options)
    hosted, tables = _add_hosted(workers, by_name := dict(views)), _tables(options, views)
    hosts, storages, files, routes = {name: view.host for name, view in views}, {}, [], []
    sharers: dict[tuple[int, str], set[str]] = defaultdict(set)
    known: dict[Routes, Routes] = {}
    for name, view in views:
        for index, shared in enumerate(view.shared):
            if shared:
                sharers[index, shared].add(name)

    @functools.cache
    def route(name: str, point: str) -> Route:
        storage = hosts[name].locate(by_name[name].cache_folder if point == _REMOTE else point)
        found = Route(name, storage.drive, tuple(sorted(storage.distances.items())))
        storages[found] = storage
        return found

    @functools.cache
    def reached(name: str, source: int, point: str) -> tuple[str | None, Routes]:
        """One tuple for all the files of a mount, whatever SOURCE names them. A shared one has a route a host."""
        shared = by_name[name].shared_id(point)
        found = tuple(route(host, point) for host in sorted(sharers.get((source, shared or ""), {name})))
        return shared, known.setdefault(found, found)

    copies: dict[str, dict[str, _Copy]] = defaultdict(dict)  # by path, then by host or shared filesystem
    first_source: dict[str, int] = {}
    for name, view in views:
        for entry, point in _once_each(view):
            shared, reach = reached(name, entry.source, point)
            stamp = Copy("" if shared else name, entry.mtime_ns, entry.ctime_ns, entry.inode)
            copy = copies[entry.path].setdefault(shared or name, _Copy(entry, view, (stamp,), reach))
            if copy.routes is not reach:
                both = tuple(dict.fromkeys(copy.routes + reach))
                copy.routes = known.setdefault(both, both)
            if first_source.setdefault(entry.path, entry.source) > entry.source:
                first_source[entry.path] = entry.source
    notices = list(_require_files(options, views, copies))

    joined: dict[tuple[int, ...], Routes] = {}  # by identity, since hashing routes for every file is slow

    def source_order(path: str) -> tuple[int, str]:
        return first_source[path], (hosted[path].listed_path if path in hosted else path).replace(os.sep, "\0")

    # The pieces of a cut part have one listed path, and keep the order of their manifest.
    for path in sorted({**hosted, **copies}, key=source_order):
        for first, *others in _as_files(path, list(copies[path].values()), options.same_path):
            entry, stamps, reach = first.entry, first.stamps, first.routes
            if others:
                stamps = tuple(sorted(stamp for copy in (first, *others) for stamp in copy.stamps))
                if (key := tuple(id(copy.routes) for copy in (first, *others))) not in joined:
                    joined[key] = tuple(route for copy in (first, *others) for route in copy.routes)
                reach = joined[key]
            name = hosted[path].name if path in hosted else name_below(first.view.roots[entry.source], path)
            file = SourceFile(entry.path, name, entry.size, stamps)
            files.append(of_table_file(file, entry.in_table) if entry.in_table else file)
            routes.append(reach)
    if skipped := sorted({path for _, view in views for path in view.listing.skipped}):
        notices.append(f"Not read as data: {listed(skipped, 10)}.")
    if empty := sorted({path for _, view in views for path in view.listing.empty} - {*options.sources}):
        notices.append(f"These folders are empty, as they would be if a drive were not mounted: {listed(empty, 10)}.")
    split_outputs = sorted({output for _, view in views for output in view.listing.subsets})
    members = workers.members.values()
    lanes, gpus = sum(member.lanes for member in members), sum(bool(member.reader.gpu) for member in members)
    notices += [notice for _, view in views for notice in view.listing.notices]
    holders = find_holders(workers, options.cache, files)
    snapshot = Snapshot(files, routes, list(hosts), max(1, lanes), gpus, tables=tables, holders=holders)
    folder_types = {name: dtype for _, view in views for name, dtype in view.listing.folder_types.items()}
    return Survey(snapshot, hosts, storages, split_outputs, notices, folder_types)


def _tables(options: Options, views: list[tuple[str, _View]]) -> list[Table]:
    """Each host that has a copy of a table must have the same snapshot."""
    tables: dict[str, Table] = {}
    for name, view in views:
        for table in view.listing.tables.values():
            if tables.setdefault(table.root, table).record != table.record:
                raise GdspipeError(
                    f"{table.root} is at snapshot {table.snapshot} on {name}, and is another table or snapshot "
                    "elsewhere.\nFinish copying it, or name one that all have with --snapshot."
                )
    if options.snapshot is not None and not tables:
        raise UsageError(f"--snapshot is for a table, and {options.sources[0]} is not the root of one.")
    if tables and (options.read.names or options.read.format not in (None, Parquet.name)):
        raise UsageError(
            f"{min(tables)} is a table, which has its own names and format.\nLeave out --names and --format."
        )
    return list(tables.values())


def _add_hosted(workers: Workers, views: Mapping[str, _View]) -> dict[str, HostedFile]:
    """Add each part that a manifest lists to the view of the host that has it. Returns them by path."""
    entries = ((entry, view.roots[entry.source]) for view in views.values() for entry in view.listing.hosted)
    files = {file.entry.path: file for file in hosted_files(workers, entries)}
    for file in files.values():
        view = views[file.host]
        view.listing.entries.append(file.entry)
        view.points.append(view.host.locate(file.entry.real).mount.point)
    return files


@dataclass(slots=True)
class _Copy:
    entry: Entry
    view: _View
    stamps: tuple[Copy, ...]
    routes: Routes


def _once_each(view: _View) -> Iterable[tuple[Entry, str]]:
    """A file with several names, by symbolic or hard links, is read once. Its own name beats a symbolic link to it."""

    def shared_ending(entry: Entry) -> int:
        return len(os.path.commonpath([entry.path[::-1], entry.real[::-1]]))  # Reversed, their endings come first.

    chosen: dict[Hashable, tuple[Entry, str]] = {}
    for entry, point in zip(view.listing.entries, view.points, strict=True):
        key = entry.real if entry.device is None else (entry.device, entry.inode, entry.size, entry.mtime_ns)
        other = chosen[key][0] if key in chosen else None
        if not other or (entry.real == other.real and shared_ending(entry) > shared_ending(other)):
            chosen[key] = entry, point
    return chosen.values()


def _views(workers: Workers, options: Options) -> list[tuple[str, _View]]:
    """A shared filesystem is listed by one host for all, unless links lead out of it."""
    hosts = workers.hosts
    every = set(range(len(options.sources)))
    views = _ask(workers, options, {host: every if host == hosts[0] else set() for host in hosts})
    lead = views[hosts[0]]
    placed = ((entry.source, point) for entry, point in zip(lead.listing.entries, lead.points, strict=True))
    leaking = {n for n, point in placed if lead.shared[n] and lead.shared_id(point) != lead.shared[n]}
    again = {
        host: {i for i in every if views[host].shared[i] and (i in leaking or views[host].shared[i] != lead.shared[i])}
        for host in hosts[1:]
    }
    return list((views | _ask(workers, options, {host: mine for host, mine in again.items() if mine})).items())


def _ask(workers: Workers, options: Options, assigned: Mapping[str, set[int]]) -> dict[str, _View]:
    prunes = not (options.read.types or options.read.null)  # Either changes the values that the statistics describe.
    request = Request(
        str(options.out) if options.out else None, options.cache, options.snapshot, options.filter if prunes else None
    )
    item = {host: on_host(host, options.sources) for host in assigned}
    work: list[tuple[Item, Call]] = [
        (item[h], (_look, (options.sources, request, mine))) for h, mine in assigned.items()
    ]
    return dict(zip(assigned, call_all(workers, "gdspipe-list", work), strict=True))


def _require_files(options: Options, views: list[tuple[str, _View]], copies: Mapping[str, object]) -> Iterator[str]:
    """An empty SOURCE, or a host without one, looks like a drive that is not mounted. Yields notices."""
    where = f" on {listed(name for name, _ in views)}" if len(views) > 1 else f" on {views[0][0]}"
    filled = {name: {*(entry.source for entry in view.listing.entries), *view.listing.tables} for name, view in views}
    hosted = {entry.part.path for _, view in views for entry in view.listing.hosted}
    plain = {entry.source for _, view in views for entry in view.listing.entries if entry.path not in hosted}
    by_manifest = {entry.source for _, view in views for entry in view.listing.hosted} - plain
    for index, source in enumerate(options.sources):
        holders = [view for name, view in views if index in filled[name]]
        if not any(index in view.listing.found for _, view in views):
            cause = "no file matches" if store.has_wildcards(source) else "no such file or folder"
            raise GdspipeError(f"{source}: {cause}{where}.\nSOURCE is resolved on the workers: check the path there.")
        if not (copies or holders):
            raise GdspipeError(
                f"{source}: no data files{where}.\nNames that start with _ or ., and the output folder, are skipped."
            )
        if any(view.shared[index] for view in holders) or source in copies or index in by_manifest:
            continue  # All of it is known to be there.
        if not (bare := [(name, view) for name, view in views if index not in filled[name]]):
            continue
        fact = f"{source} has no data files on {listed(name for name, _ in bare)}"
        elsewhere = all(filled[name] and index not in view.listing.found for name, view in bare)
        other_drives = len(holders) == 1 and elsewhere
        if not (options.allow_empty or other_drives or (holders and options.same_path == "replicas")):
            raise GdspipeError(f"{fact}.\nMount its drive there or, if it is meant to be empty, say --allow-empty.")
        yield f"{fact}."


def require_no_late_files(workers: Workers, options: Options, snapshot: Snapshot) -> None:
    """A host that joined after the listing may hold files that no other has."""
    on_drives = {index for index, source in enumerate(options.sources) if not store.is_url(source)}
    late = dict.fromkeys(workers.late_hosts() if on_drives else (), on_drives)
    known = {file.path for file in [*snapshot.files, *snapshot.copies]} if late else set()
    for name, view in _ask(workers, options, late).items() if late else ():
        for entry, point in _once_each(view):
            copied = options.same_path == "replicas" or view.shared_id(point)
            if not (entry.path in known and copied):
                raise GdspipeError(
                    f"Host {name} joined after the sources were listed, and holds files that were not read, such as "
                    f"{entry.path}.\nRepeat the command to add them; --workers waits for every host."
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
