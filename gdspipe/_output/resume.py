"""Compare the files listed now with those in the journal. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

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
    carried: dict[int, SourceFile] = field(default_factory=dict)  # deleted or outdated files, where they would now be


def match_files(journal: Journal, listed: Sequence[SourceFile], same_path: str | None, *, moved: bool) -> Match:
    known = {piece.file: journal.files[piece.file] for shard in journal.live for piece in shard.pieces}
    by_path = defaultdict(list)
    for number, file in known.items():
        by_path[file.path].append(number)
    pairs: dict[int, int] = {}
    for place, file in enumerate(listed):
        if (id := _same_place(file, by_path.get(file.path, []), known, same_path)) is not None:
            pairs[place] = id
    if len(set(pairs.values())) < len(pairs):
        raise _other_meaning("replicas")
    relocated = _pair_moved(listed, known, pairs, journal.sources) if moved else set()

    match, fresh = Match(absent=known.keys() - set(pairs.values())), journal.next_file
    for place, file in enumerate(listed):
        id = pairs.get(place)
        if id is not None and (_unchanged(known[id], file) or (place in relocated and known[id].size == file.size)):
            hosts = {host for host, _ in file.copies}
            away = () if place in relocated else tuple(copy for copy in known[id].copies if copy[0] not in hosts)
            file = known[id]._replace(path=file.path, name=file.name, copies=tuple(sorted(file.copies + away)))
        else:
            if id is None:
                match.new.append(fresh)
            else:
                match.changed[id] = fresh
            id, fresh = fresh, fresh + 1
        match.ids.append(id)
        match.files[id] = file
    for old, new in match.changed.items():  # an undo must find the old version where the new one is
        if (file := _placed(known[old], match.files[new].path, match.files[new].name, match.files[new])) != known[old]:
            match.carried[old] = file
    moves = {_root(known[pairs[place]]): (known[pairs[place]], listed[place]) for place in relocated}
    for id in match.absent:  # or one that comes back would pass for new
        if _root(file := known[id]) in moves:
            was, now = moves[_root(file)]
            match.carried[id] = _placed(file, _root(now) + file.name, file.name, now if _meet(file, was) else file)
    return match


def _placed(file: SourceFile, path: str, name: str, beside: SourceFile) -> SourceFile:
    copies = file.copies if _meet(file, beside) else tuple((host, file.copies[0][1]) for host, _ in beside.copies)
    return file._replace(path=path, name=name, copies=copies)


def _meet(one: SourceFile, other: SourceFile) -> bool:
    """Whether some host has both."""
    return not dict(one.copies).keys().isdisjoint(dict(other.copies))


def _same_place(file: SourceFile, ids: list[int], known: dict[int, SourceFile], same_path: str | None) -> int | None:
    if here := [id for id in ids if _meet(known[id], file)]:
        if len(here) > 1:
            raise _other_meaning("distinct")
        return here[0]
    if not ids:
        return None
    if same_path == "distinct":  # a copy to or from a shared filesystem is still one file, if it is untouched
        shared = any("" in dict(one.copies) for one in (file, *map(known.__getitem__, ids)))
        return next((id for id in ids if shared and _unchanged(known[id], file)), None)
    if len(ids) > 1:
        raise _other_meaning("distinct")
    earlier = known[ids[0]]
    if same_path is None and not _unchanged(earlier, file):
        raise UsageError(
            f"{file.path} was read on {earlier.copies[0][0] or 'a shared filesystem'} before, and a different file is "
            f"now on {file.copies[0][0] or 'a shared filesystem'}.\n"
            "--same-path replicas replaces its rows, and --same-path distinct adds to them."
        )
    return ids[0]


def _other_meaning(before: str) -> UsageError:
    return UsageError(
        f"The output folder was written with --same-path {before}, and this would change its rows.\n"
        "Repeat the earlier options, start afresh with --overwrite, or choose another --out."
    )


def _unchanged(before: SourceFile, now: SourceFile) -> bool:
    times = dict(before.copies)
    same = [times[host] == mtime for host, mtime in now.copies if host in times]
    return before.size == now.size and (all(same) if same else any(mtime in times.values() for _, mtime in now.copies))


def _pair_moved(
    listed: Sequence[SourceFile], known: dict[int, SourceFile], pairs: dict[int, int], sources: Sequence[str]
) -> set[int]:
    """Pair files by what a move keeps, surest first. Namesakes pair in order, those of the last SOURCE first."""
    before = set(pairs)

    def pair(key: Callable[[SourceFile], Hashable], ids: Iterable[int]) -> None:
        taken, waiting = set(pairs.values()), defaultdict(list)
        for id in reversed([id for id in ids if id not in taken]):
            waiting[key(known[id])].append(id)
        for place, file in enumerate(listed):
            if place not in pairs and waiting[key(file)]:
                pairs[place] = waiting[key(file)].pop()

    roots = {root for root in set(map(_root, known.values())) if any(f"{s}/".startswith(root) for s in sources)}
    ids = sorted(known, key=lambda id: _root(known[id]) not in roots)
    pair(lambda file: (file.name, file.size, file.copies[0][1]), ids)
    pair(lambda file: (file.name, file.size), [id for id in ids if _root(known[id]) in roots])
    pair(lambda file: file.name, [id for id in ids if _root(known[id]) in roots])
    pair(lambda file: (file.size, file.copies[0][1]), ids)
    pair(lambda file: (file.name, file.size), ids)
    roots |= {_root(known[id]) for id in pairs.values()}  # a name alone must not replace the rows of an older SOURCE
    pair(lambda file: file.name, [id for id in ids if _root(known[id]) in roots])
    if len(listed) == len(known) == 1:
        pair(lambda file: file.size, ids)
    if known and not pairs:
        raise UsageError(
            f"--new-source moved: no file here is named as one read before, like {known[ids[0]].name}.\n"
            "Name the folder that holds the same files, or use --new-source more or --overwrite."
        )
    return pairs.keys() - before


def _root(file: SourceFile) -> str:
    return file.path.removesuffix(file.name)
