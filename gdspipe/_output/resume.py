"""Compare the files listed now with those in the journal. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from gdspipe._errors import UsageError
from gdspipe._model import SourceFile
from gdspipe._output.journal import Journal


@dataclass
class Match:
    ids: list[int] = field(default_factory=list)  # of each listed file; a changed or new one has a fresh id
    files: dict[int, SourceFile] = field(default_factory=dict)  # with what earlier runs learnt of unchanged ones
    changed: dict[int, int] = field(default_factory=dict)  # old id to new
    new: list[int] = field(default_factory=list)
    absent: set[int] = field(default_factory=set)


def match_files(journal: Journal, listed: Sequence[SourceFile], same_path: str | None, *, moved: bool) -> Match:
    known = {piece.file: journal.files[piece.file] for shard in journal.live for piece in shard.pieces}
    by_path = defaultdict(list)
    for number, file in known.items():
        by_path[file.path].append(number)
    pairs: dict[int, int] = {}
    for place, file in enumerate(listed):
        if (id := _same_place(file, by_path.get(file.path, []), known, same_path)) is not None:
            pairs[place] = id
            by_path[file.path].remove(id)
    relocated = _pair_moved(listed, known, pairs) if moved else set()

    match, fresh = Match(absent=known.keys() - set(pairs.values())), journal.next_file
    for place, file in enumerate(listed):
        id = pairs.get(place)
        if id is not None and (_unchanged(known[id], file) or (place in relocated and known[id].size == file.size)):
            hosts = {host for host, _ in file.copies}
            away = () if place in relocated else tuple(copy for copy in known[id].copies if copy[0] not in hosts)
            file = replace(known[id], path=file.path, name=file.name, copies=tuple(sorted(file.copies + away)))
        else:
            if id is None:
                match.new.append(fresh)
            else:
                match.changed[id] = fresh
            id, fresh = fresh, fresh + 1
        match.ids.append(id)
        match.files[id] = file
    return match


def _same_place(file: SourceFile, ids: list[int], known: dict[int, SourceFile], same_path: str | None) -> int | None:
    hosts = {host for host, _ in file.copies}
    for id in ids:
        if any(host in hosts for host, _ in known[id].copies):
            return id
    if not ids or (same_path == "distinct" and "" not in hosts and all(host for host, _ in known[ids[0]].copies)):
        return None
    earlier = known[ids[0]]
    if same_path is None and not _unchanged(earlier, file):
        raise UsageError(
            f"{file.path} was read on {earlier.copies[0][0] or 'a shared filesystem'} before, and a different file is "
            f"now on {file.copies[0][0] or 'a shared filesystem'}.\n"
            "--same-path replicas replaces its rows, and --same-path distinct adds to them."
        )
    return ids[0]


def _unchanged(before: SourceFile, now: SourceFile) -> bool:
    times = dict(before.copies)
    same = [times[host] == mtime for host, mtime in now.copies if host in times]
    return before.size == now.size and (all(same) if same else any(mtime in times.values() for _, mtime in now.copies))


def _pair_moved(listed: Sequence[SourceFile], known: dict[int, SourceFile], pairs: dict[int, int]) -> set[int]:
    """Pair by name below the SOURCE, then by what a rename keeps. Namesakes pair in order."""
    before = set(pairs)
    keys: list[Callable[[SourceFile], Hashable]] = [
        lambda file: (file.name, file.size),
        lambda file: file.name,
        lambda file: (file.size, file.copies[0][1]),
    ]
    if len(listed) == len(known) == 1:
        keys.append(lambda file: file.size)
    for key in keys:
        taken, waiting = set(pairs.values()), defaultdict(list)
        for id in reversed(known):
            if id not in taken:
                waiting[key(known[id])].append(id)
        for place, file in enumerate(listed):
            if place not in pairs and waiting[key(file)]:
                pairs[place] = waiting[key(file)].pop()
    if known and not pairs:
        raise UsageError(
            f"--new-source moved: no file here is named as one read before, like {next(iter(known.values())).name}."
            "\nName the folder that holds the same files, or use --new-source more or --overwrite."
        )
    return pairs.keys() - before
