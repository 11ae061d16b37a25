"""Find hosted parts. A part's path is unique, so it is known on its drive even when its host has got another name."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from gdspipe._journal import Journal, Move
from gdspipe._output.files import fault_of
from gdspipe._runtime.workers import Call, Item, Workers, call_all, on_host
from gdspipe._store import store


class Found(NamedTuple):
    host: str
    real: str  # with links resolved
    mtime_ns: int
    ctime_ns: int
    inode: int


def locate(workers: Workers, parts: Iterable[tuple[str, str, int]]) -> dict[str, Found]:
    """Each part is its last known host, its path and its size. Returns those that are there, by path."""
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for host, path, size in parts:
        sizes[host][path] = size
    found = _ask(workers, {host: sizes[host] for host in workers.hosts if host in sizes})
    missing = {path: size for some in sizes.values() for path, size in some.items() if path not in found}
    return found | _ask(workers, dict.fromkeys(reversed(workers.hosts), missing) if missing else {})


def damaged_hosted(workers: Workers, journal: Journal, suspects: Collection[str]) -> dict[int, str]:
    """Committed shards that have lost a hosted part, each with one such part. Records any that is on another host.

    `suspects` names the parts that `verify` has found damaged. Only those are read.
    """
    parts = journal.hosted(journal.shards)
    found = locate(workers, ((part.host, part.staged, part.size) for _, part in parts))
    seen = [(shard, part, found[part.staged].host) for shard, part in parts if part.staged in found]
    journal.move([Move(id, part.staged, [replace(part, host=host)]) for id, part, host in seen if host != part.host])
    doubted = [(part, host) for _, part, host in seen if part.name in suspects]
    work: list[tuple[Item, Call]] = [(on_host(host, [p.staged]), (fault_of, (p, p.staged))) for p, host in doubted]
    for (part, _), fault in zip(doubted, call_all(workers, "gdspipe-verify", work) if work else (), strict=True):
        if fault:
            del found[part.staged]
    return {
        shard: f"{part.staged} on {part.host}{'' if part.host in workers.hosts else ' (not in the cluster)'}"
        for shard, part in parts
        if part.staged not in found and shard not in journal.retiring
    }


def _ask(workers: Workers, sizes: Mapping[str, Mapping[str, int]]) -> dict[str, Found]:
    work: list[tuple[Item, Call]] = [(on_host(host, [*some]), (_look, (host, some))) for host, some in sizes.items()]
    answers = call_all(workers, "gdspipe-locate", work) if work else []
    return {path: found for answer in answers for path, found in answer.items()}


def _look(host: str, sizes: Mapping[str, int]) -> dict[str, Found]:
    found = {}
    for path, size in sizes.items():
        with contextlib.suppress(OSError):  # A drive that has failed loses its parts too.
            if (status := store.status(path)).st_size == size:
                found[path] = Found(host, store.resolve(path), status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return found
