"""Which drives each rank reads, when the parts lie on the hosts' own drives. Pure, so every rank gets one answer."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gdspipe._datasets.hosted import HostedPart
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._messages import counted, listed

_REBUILD = "repeat the `gdspipe ingest` command, which rebuilds them"


@dataclass(frozen=True)
class Sighting:
    """What one rank sees of the parts."""

    rank: int
    host: str
    missing: Mapping[str, str]  # by the host that is recorded for them, one of the parts that it cannot see
    distances: Mapping[str, float]  # from its GPU to each drive, where that is known


@dataclass(frozen=True)
class Share:
    """A rank's rows. A pool is the parts of one host on the drives that no GPU there tells apart."""

    pools: tuple[tuple[str, ...], ...]  # the paths of the parts, for each pool of its host
    rows: tuple[range, ...]  # of each pool, once its row groups are in the order of an epoch

    @property
    def size(self) -> int:
        return sum(map(len, self.rows))


def share_out(folder: str, parts: Sequence[HostedPart], ranks: Sequence[Sighting]) -> list[Share]:
    """The share of each rank. The ranks of one host have equal shares, to within a row."""
    shares: dict[int, Share] = {}
    for holders, team in _teams(folder, parts, ranks).items():
        pools = defaultdict[tuple[float, ...], list[HostedPart]](list)
        for part in (part for part in parts if part.host in holders):
            pools[tuple(rank.distances.get(part.drive, math.inf) for rank in team)].append(part)
        paths = tuple(tuple(part.path for part in pool) for pool in pools.values())
        sizes = [sum(part.rows for part in pool) for pool in pools.values()]
        for rank, rows in zip(team, _nearest_first(list(pools), sizes, len(team)), strict=True):
            shares[rank.rank] = Share(paths, tuple(rows))
    return [shares[rank.rank] for rank in ranks]


def _nearest_first(distances: Sequence[Sequence[float]], sizes: Sequence[int], ranks: int) -> list[list[range]]:
    """For each rank, its rows of each pool. `distances` is by pool and then by rank."""
    least, spare = divmod(sum(sizes), ranks)
    room, taken = [least + (rank < spare) for rank in range(ranks)], [0] * len(sizes)
    rows = [[range(0)] * len(sizes) for _ in room]
    for _, rank, pool in sorted((far[n], n, pool) for pool, far in enumerate(distances) for n in range(ranks)):
        count = min(room[rank], sizes[pool] - taken[pool])
        rows[rank][pool] = range(taken[pool], taken[pool] + count)
        room[rank], taken[pool] = room[rank] - count, taken[pool] + count
    return rows


def _teams(folder: str, parts: Sequence[HostedPart], ranks: Sequence[Sighting]) -> dict[frozenset[str], list[Sighting]]:
    """The ranks of each host, by the names that its parts are recorded under.

    A container may have another name than at the ingest. It stands for any absent host whose parts it sees.
    """
    holders, present = Counter(part.host for part in parts), {rank.host for rank in ranks}
    teams: dict[frozenset[str], list[Sighting]] = defaultdict(list)
    for rank in ranks:
        teams[frozenset(h for h in holders if h not in rank.missing and (h == rank.host or h not in present))].append(
            rank
        )
    claims = Counter(host for team in teams for host in team)
    if broken := [rank for rank in ranks if rank.host in rank.missing and rank.host not in claims]:
        raise GdspipeError(
            f"{folder} has lost parts on {listed(sorted({rank.host for rank in broken}))}, such as "
            f"{broken[0].missing[broken[0].host]}. Mount that drive, or {_REBUILD}."
        )
    if away := sorted(holders.keys() - claims.keys()):
        raise GdspipeError(
            f"{folder} has {counted(sum(holders[host] for host in away), 'part')} on the drives of {listed(away)}, "
            f"where this job has no rank, so their rows would be left out. Run ranks there too. If a host is lost, "
            f"{_REBUILD}."
        )
    spread = "Repeat the `gdspipe ingest` command with workers on the hosts that train, which spreads the parts there."
    if idle := teams.get(frozenset()):
        raise UsageError(f"{listed(sorted({rank.host for rank in idle}))} has ranks, but no part of {folder}. {spread}")
    if doubled := sorted(host for host, count in claims.items() if count > 1):
        raise UsageError(f"Several hosts of this job see the parts that {listed(doubled)} wrote for {folder}. {spread}")
    return teams
