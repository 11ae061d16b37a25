"""Pair the files listed now with those in the journal, by their names and by what they hold."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gdspipe import _formats
from gdspipe._errors import UsageError
from gdspipe._formats.hive import partition_of
from gdspipe._journal import Journal
from gdspipe._model import PART_NAME, SourceFile, Table, is_hosted_part
from gdspipe._placement import Routes
from gdspipe._plan.holders import Holders
from gdspipe._plan.options import Options
from gdspipe._text.packing import unpacked_name

_DISTINCTIVE_BYTES = 1024  # A shorter file may start like another by chance, and reuse its inode too.
Key = Callable[[SourceFile], Hashable]


@dataclass(frozen=True)
class Snapshot:
    """The sources, as the hosts listed them."""

    files: Sequence[SourceFile]  # in source order
    routes: Sequence[Routes]  # for each file, the hosts and drives that it can be read from
    hosts: Collection[str]
    lanes: int  # how many shards the cluster reads at once
    gpus: int = 0  # how many of its workers read on a GPU
    copies: Sequence[SourceFile] = ()  # compressed copies of other files, which are not among `files`
    starts: Mapping[str, Collection[str]] = field(default_factory=dict)  # by path; see `fingerprints.Taken`
    tables: Sequence[Table] = ()
    holders: Holders = field(default_factory=Holders)


@dataclass
class Match:
    ids: list[int] = field(default_factory=list)  # of each listed file; a changed or new one has a fresh id
    files: dict[int, SourceFile] = field(default_factory=dict)  # with what earlier runs learnt of unchanged ones
    changed: dict[int, int] = field(default_factory=dict)  # old id to new
    unproved: set[int] = field(default_factory=set)  # old ids of changed files that may well be the same
    new: list[int] = field(default_factory=list)
    absent: set[int] = field(default_factory=set)
    away: set[int] = field(default_factory=set)  # absent files whose host is not in the cluster
    left: set[int] = field(default_factory=set)  # absent files that a listed table no longer has, whose rows go
    carried: dict[int, SourceFile] = field(default_factory=dict)  # deleted or outdated files, as they now stand


def match_files(journal: Journal, snapshot: Snapshot, options: Options) -> Match:
    """Raises if only the user can tell whether a file is more data, or the same again."""
    listed, hosts, new_source = snapshot.files, snapshot.hosts, options.new_source
    known = {piece.file: journal.files[piece.file] for shard in journal.live for piece in shard.pieces}
    away = {id for id, file in known.items() if any(copy.host and copy.host not in hosts for copy in file.copies)}
    of_tables, pairs = _pair_table_files(known, snapshot)
    if plain := {id: file for id, file in known.items() if id not in of_tables}:
        places = [place for place, file in enumerate(listed) if not file.table_id]
        pairing = _Pairing(journal, plain, away, replace(snapshot, files=[listed[n] for n in places]), new_source)
        pairs |= {places[place]: id for place, id in pairing.run(options.same_path).items()}
    cut = {piece.file for shard in journal.live for piece in shard.pieces if not piece.whole}

    match, fresh = Match(absent=known.keys() - set(pairs.values())), journal.next_file
    match.left = match.absent & of_tables
    match.away = (match.absent & away) - match.left
    for place, file in enumerate(listed):
        id = pairs.get(place)
        old = None if id is None else known[id]
        if old and id is not None and _has_same_rows(old, file, cut=id in cut):
            here = {copy.host for copy in file.copies}
            elsewhere = tuple(copy for copy in old.copies if copy.host not in here and old.path == file.path)
            file = file._replace(copies=tuple(sorted(file.copies + elsewhere)), first_name=old.first_name)
            file = file._replace(uncut=old.uncut, encoding=old.encoding, fault=old.fault, quoting=old.quoting)
        else:
            if old and id is not None:
                file = file._replace(first_name=old.first_name)
                match.changed[id] = fresh
                match.unproved |= {id} if _content(old) == _content(file) and not _differ(old, file) else set()
                match.carried[id] = _placed(old, file.path, file.name, file)  # An undo looks for it by this name.
            else:
                match.new.append(fresh)
            id, fresh = fresh, fresh + 1
        match.ids.append(id)
        match.files[id] = file

    moved = ((known[id], listed[place]) for place, id in pairs.items() if known[id].name == listed[place].name)
    moves = {_root(was): (was, now) for was, now in moved if new_source == "moved" and was.path != now.path}
    for id in match.absent:
        file = known[id]._replace(gone=id not in away)
        if _root(file) in moves:  # Update its path too. Otherwise a file that returns would be read twice.
            was, now = moves[_root(file)]
            file = _placed(file, _root(now) + file.name, file.name, now if _share_a_host(file, was) else file)
        match.carried[id] = file
    match.carried = {id: file for id, file in match.carried.items() if file != known[id]}
    return match


def _pair_table_files(known: Mapping[int, SourceFile], snapshot: Snapshot) -> tuple[set[int], dict[int, int]]:
    """The known files of the tables that are listed, and the pairs among them. A table never reuses a file's name.

    An earlier gdspipe read a Delta table that had only been appended to as plain files.
    """
    ids, waiting = {table.id for table in snapshot.tables}, defaultdict(list)
    for id, file in sorted(known.items(), reverse=True) if ids else ():
        if file.table_id in ids:
            waiting[file.table_id, file.name].append(id)
        elif table := next((each for each in snapshot.tables if file.path.startswith(f"{each.root}/")), None):
            waiting[table.id, file.path[len(table.root) + 1 :]].append(id)
    of_tables = {id for some in waiting.values() for id in some}
    files = enumerate(snapshot.files if waiting else ())
    return of_tables, {
        place: same.pop() for place, file in files if (same := waiting.get((file.table_id or "", file.name)))
    }


def untouched(before: SourceFile, now: SourceFile) -> bool:
    """Whether the filesystem vouches that nothing has written to the file. Format 1 recorded no change time."""
    known = {copy.host: copy for copy in before.copies}
    pairs = [(known[copy.host], copy) for copy in now.copies if copy.host in known]
    if not pairs:
        pairs = [(old, new) for old in before.copies for new in now.copies if old.mtime_ns == new.mtime_ns][:1]
    same = (old.mtime_ns == new.mtime_ns and old.ctime_ns in (0, new.ctime_ns) for old, new in pairs)
    return before.size == now.size and bool(pairs) and all(same)


def _has_same_rows(old: SourceFile, new: SourceFile, *, cut: bool) -> bool:
    """True only with proof. The shards of a `cut` file are ranges of its stored bytes, so those must not change."""
    if new.table_id:
        return old.fingerprint == new.fingerprint and (old.path != new.path or untouched(old, new))
    if old.path != new.path and partition_of(old.path, old.name) != partition_of(new.path, new.name):
        return False
    before, now = old.fingerprint, new.fingerprint
    if not (before and now):  # After a move, format 1 has only the size to compare.
        return untouched(old, new) or (old.size == new.size and old.path != new.path and old.name == new.name)
    if _differ(old, new) or (cut and before.packing != now.packing):
        return False
    return bool(before.whole and now.whole) or (untouched(old, new) and _content(old) == _content(new))


def _differ(old: SourceFile, new: SourceFile) -> bool:
    digests = [file.fingerprint and file.fingerprint.whole for file in (old, new)]
    return all(digests) and digests[0] != digests[1]


def _content(file: SourceFile) -> Hashable:
    """A key that is equal for files of the same length, start and end, however they are compressed."""
    found = file.fingerprint
    return (found.head, found.tail, found.length or file.size) if found else None


def _inode(file: SourceFile) -> Hashable:
    return file.copies[0].host, file.copies[0].inode


def _stem(file: SourceFile) -> Hashable:
    return _formats.stem(file.path)


class _Pairing:
    """Pairs each listed file, by its place, with the id of the file that it was. The surest evidence goes first."""

    def __init__(
        self, journal: Journal, known: dict[int, SourceFile], away: set[int], snapshot: Snapshot, new_source: str | None
    ) -> None:
        self._known, self._listed, self._starts, self._answer = known, snapshot.files, snapshot.starts, new_source
        self._sources, self._pairs = journal.sources, dict[int, int]()
        rows, unfinished = journal.good_rows(journal.live), journal.unfinished_files
        # Only a file that has given rows can give them twice.
        out_of_sight = set() if new_source == "moved" else away
        self._stored = {id for id in known if rows[id] and id not in unfinished} - out_of_sight

    def run(self, same_path: str | None) -> dict[int, int]:
        known, listed, answer = self._known, self._listed, self._answer
        same_name = _by_path(known, listed, same_path)
        for place, id in same_name.items():
            old, new = known[id], listed[place]
            if untouched(old, new) or (old.fingerprint and _content(old) == _content(new) and not _differ(old, new)):
                self._pairs[place] = id

        self._pair_content(lambda file: (_inode(file), file.copies[0].mtime_ns))  # This finds renames and links.
        self._pair_content(_stem)  # This finds files that were compressed or unpacked.
        if answer != "more":
            self._pair_content(lambda file: (file.name, file.copies[0].mtime_ns) if answer else file.copies[0].mtime_ns)
            without = [id for id in self._free(self._stored) if not known[id].fingerprint]
            self._pair(lambda file: (file.size, file.copies[0].mtime_ns), without)

        taken = set(self._pairs.values())
        reused = {place: id for place, id in same_name.items() if place not in self._pairs and id not in taken}
        self._pairs |= {place: id for place, id in reused.items() if not (known[id].gone and id in self._stored)}
        present = [id for id in self._free(known) if not known[id].gone]
        self._pair(lambda file: (unpacked_name(file.path), file.copies[0].host), present)
        grown = self._grown()
        for place, id in grown:
            same_file = reused.get(place) == id or _inode(known[id]) == _inode(listed[place])
            if answer == "moved" or (same_file and listed[place].size >= known[id].size >= _DISTINCTIVE_BYTES):
                self._pairs |= {} if place in self._pairs or id in self._pairs.values() else {place: id}

        if answer == "moved":
            self._pair_moved()
        elif not answer:
            self._ask_if_unsure(reused, grown)
        return self._pairs

    def _free(self, ids: Iterable[int]) -> list[int]:
        taken = set(self._pairs.values())
        return sorted(id for id in ids if id not in taken)

    def _unpaired(self) -> dict[int, SourceFile]:
        return {place: file for place, file in enumerate(self._listed) if place not in self._pairs}

    def _pair(self, key: Key, ids: Sequence[int]) -> None:
        """Pair known and listed files that have equal keys, in order."""
        taken, waiting = set(self._pairs.values()), defaultdict(list)
        for id in reversed([id for id in ids if id not in taken]):
            waiting[key(self._known[id])].append(id)
        for place, file in self._unpaired().items() if waiting else ():
            if same := waiting.get(key(file)):
                self._pairs[place] = same.pop()

    def _pair_content(self, key: Key) -> None:
        """Pair by the digest of the whole file. A file that was too large to digest is paired by its two ends."""
        ids = [id for id in self._free(self._stored) if self._known[id].fingerprint]
        digested = [id for id in ids if (found := self._known[id].fingerprint) and found.whole]
        self._pair(lambda file: (file.fingerprint and file.fingerprint.whole, key(file)), digested)
        self._pair(lambda file: (_content(file), key(file)), sorted({*ids} - {*digested}))

    def _grown(self) -> list[tuple[int, int]]:
        """Pair each missing file with the listed ones that start as it did, since they may be that file grown."""
        heads = defaultdict(list)
        for id in self._free(self._stored):
            if found := self._known[id].fingerprint:
                heads[found.head].append(id)
        files = self._unpaired().items() if heads else ()
        starts = ((place, head) for place, file in files for head in self._starts.get(file.path, ()))
        return [(place, id) for place, head in starts for id in heads.get(head, ())[:8]]

    def _pair_moved(self) -> None:
        """Pair by content, and then by the name below SOURCE. Files of the last SOURCE go first."""
        known = self._known
        self._pair_content(lambda file: file.name)
        self._pair_content(lambda file: None)
        # An equal name alone must not replace the rows of an older SOURCE.
        roots = {root for root in {*map(_root, known.values())} if any(f"{s}/".startswith(root) for s in self._sources)}
        roots |= {_root(known[id]) for id in self._pairs.values()}
        ids = sorted((id for id in known if _root(known[id]) in roots), key=lambda id: known[id].gone)
        self._pair(lambda file: (file.name, file.size), [id for id in ids if not known[id].fingerprint])
        self._pair(lambda file: file.name, ids)
        self._pair(lambda file: _formats.stem(file.name), ids)
        if len(self._listed) == len(known) == 1:
            self._pair(lambda file: file.size, list(known))
        if not self._pairs:
            raise UsageError(
                f"--new-source moved: no file here is named as one read before, like {known[min(known)].name}.\n"
                "Name the folder that holds the same files, or use --new-source more or --overwrite."
            )

    def _ask_if_unsure(self, reused: Mapping[int, int], grown: list[tuple[int, int]]) -> None:
        """New files beside missing ones may be more data, or the same data again."""
        known, new, missing = self._known, self._unpaired(), set(self._free(self._stored))
        lately = {id for id in missing if not known[id].gone}
        # A hosted output is listed whole, so a part that is out of sight with its host has been written again.
        hosted = (id for id in self._free(known) if is_hosted_part(known[id].path) and not known[id].gone)
        self._ask_if_rewritten(lately.union(hosted), [*new.values(), *map(self._listed.__getitem__, reused)])
        if not (new and missing):
            return
        stems = {_stem(known[id]): id for id in missing}
        pairs = [(place, id, "starts with the same rows as") for place, id in grown]
        pairs += [(place, id, "holds other rows than the deleted") for place, id in reused.items()]
        pairs += [(n, stems[_stem(file)], "may be another form of") for n, file in new.items() if _stem(file) in stems]
        for place, id, fact in pairs:
            if place in new and id in missing:
                raise UsageError(
                    f"{new[place].path} {fact} {known[id].path}, whose rows are in the output.\nSay --new-source moved "
                    "if it takes that file's place, or --new-source more if it is more data."
                )
        surviving = {folder for id in self._pairs.values() for folder in _folders(known[id])}
        emptied = {folder for id in lately for folder in _folders(known[id])} - surviving
        if replaced := sorted(emptied & {folder for file in new.values() for folder in _folders(file)}):
            raise UsageError(
                f"Every file that was read from {replaced[0]} is gone, and others are in their place, so these may be "
                "the same rows again.\nSay --overwrite to read only what is there now, or --new-source more to add it."
            )

    def _ask_if_rewritten(self, vanished: Iterable[int], fresh: Iterable[SourceFile]) -> None:
        """When gdspipe rewrites an output, the rows of the parts that it deletes go to new or changed ones."""
        if not (parts := [self._known[id] for id in sorted(vanished) if _is_our_part(self._known[id])]):
            return
        rewritten = {_output_of(file) for file in fresh if _is_our_part(file)}
        if part := next((part for part in parts if _output_of(part) in rewritten), None):
            raise UsageError(
                f"{part.path} is gone, and other parts of that output are new or changed, so they may hold its rows "
                "again.\nSay --overwrite to read only what is there now, or --new-source more to keep its rows too."
            )


def _is_our_part(file: SourceFile) -> bool:
    return bool(PART_NAME.fullmatch(os.path.basename(file.path)))


def _output_of(part: SourceFile) -> str:
    """Hosted parts move between drives and hosts, so their paths do not tell their outputs apart."""
    return "" if is_hosted_part(part.path) else _root(part)


def _folders(file: SourceFile) -> list[str]:
    """The folders from a file's SOURCE down to the file."""
    root, parts = _root(file), file.name.split(os.sep)[:-1]
    return [os.path.join(root, *parts[:depth]).rstrip(os.sep) for depth in range(len(parts) + 1)]


def _by_path(known: dict[int, SourceFile], listed: Sequence[SourceFile], same_path: str | None) -> dict[int, int]:
    """Where several files have had one path on one host, the latest counts."""
    oldest_first = sorted(known.items(), key=lambda pair: (not pair[1].gone, pair[0]))
    latest = {(file.path, file.copies[0].host): id for id, file in oldest_first}
    by_path = defaultdict(list)
    for (path, _), id in latest.items():
        by_path[path].append(id)
    found = enumerate(_same_place(file, by_path.get(file.path, []), known, same_path) for file in listed)
    pairs = {place: id for place, id in found if id is not None}
    if len(set(pairs.values())) < len(pairs):
        raise _other_meaning("replicas")
    return pairs


def _placed(file: SourceFile, path: str, name: str, beside: SourceFile) -> SourceFile:
    moved = tuple(file.copies[0]._replace(host=copy.host) for copy in beside.copies)
    copies = file.copies if _share_a_host(file, beside) else moved
    return file._replace(path=path, name=name, copies=copies)


def _share_a_host(one: SourceFile, other: SourceFile) -> bool:
    return any(mine.host == theirs.host for mine in one.copies for theirs in other.copies)


def _same_place(file: SourceFile, ids: list[int], known: dict[int, SourceFile], same_path: str | None) -> int | None:
    if here := [id for id in ids if _share_a_host(known[id], file)]:
        if len(here) > 1:
            raise _other_meaning("distinct")
        return here[0]
    if not ids:
        return None

    def is_copy(id: int) -> bool:
        old = known[id]
        return _content(old) == _content(file) if old.fingerprint else untouched(old, file)

    if same_path == "distinct":  # A file that was copied to or from a shared filesystem is still one file.
        shared = any(not copy.host for one in (file, *map(known.__getitem__, ids)) for copy in one.copies)
        return next((id for id in ids if shared and is_copy(id)), None)
    if len(ids) > 1:
        raise _other_meaning("distinct")
    if same_path is None and not is_copy(ids[0]):
        raise UsageError(
            f"{file.path} was read on {known[ids[0]].copies[0].host or 'a shared filesystem'} before, and a different "
            f"file is now on {file.copies[0].host or 'a shared filesystem'}.\n"
            "--same-path replicas replaces its rows, and --same-path distinct adds to them."
        )
    return ids[0]


def _other_meaning(before: str) -> UsageError:
    return UsageError(
        f"The output folder was written with --same-path {before}, and this would change its rows.\n"
        "Repeat the earlier options, start afresh with --overwrite, or choose another --out."
    )


def _root(file: SourceFile) -> str:
    return file.path.removesuffix(file.name)
