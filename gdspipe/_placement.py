"""Which reader gets which shard. Reachability is a rule, nearness a preference.

Pure: no Dask, clock or I/O, so that tests and the simulation drive the very code that the dispatcher does.

Shards with equal routes wait in one `_Group`. Each route that a live reader can use has a `_Queue` of such groups,
and each queue a `_Team`, the readers with first claim on it. A decision looks at the queues of one host only.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# A helper expects a far read to take this much longer than its usual ones. It keeps the last few shards of an evenly
# spread job at home, where moving them would save next to nothing.
_FAR_COST = 1.5
# A reader that takes this many times as long as its teammates leaves them the last shards, which it would hold up.
_STRAGGLER = 2.0
# The weight that a reader's past keeps each time it finishes a shard.
_MEMORY = 0.8


Affinity = Literal["balanced", "strict", "off"]


@dataclass(frozen=True)
class Route:
    """One way to reach a shard's bytes. `distances` pairs GPU addresses with how far they are; empty is unknown."""

    host: str
    drive: str
    distances: tuple[tuple[str, float], ...]
    in_reserve: bool = False  # It is used only while no other route has a live reader.


Routes = tuple[Route, ...]


@dataclass(frozen=True)
class Reader:
    """A worker, which runs up to `lanes` shards at once."""

    name: str
    host: str
    gpu: str | None
    lanes: int


@dataclass(frozen=True)
class Assignment:
    """A shard given to a reader. `nearest` says that no live reader is known to be nearer."""

    shard: int
    reader: Reader
    route: Route
    distance: float | None
    nearest: bool


@dataclass
class _Pace:
    """Recent seconds per byte of one lane, as a ratio of sums so that a tiny shard's overhead does not sway it."""

    seconds: float = 0.0
    size: float = 0.0

    def record(self, seconds: float, size: int) -> None:
        self.seconds = self.seconds * _MEMORY + seconds
        self.size = self.size * _MEMORY + size

    def estimate(self, size: int, usual: float) -> float:
        """Seconds for a shard. Bytes beyond what was seen go at the usual pace, or tiny shards would brand a reader."""
        unseen = max(size - self.size, 0.0)
        return size * (self.seconds + unseen * usual) / (self.size + unseen)


@dataclass(eq=False)
class _Worker:
    reader: Reader
    running: list[tuple[Assignment, int]] = field(default_factory=list)
    pace: _Pace = field(default_factory=_Pace)
    taken: int = 0

    @property
    def free(self) -> int:
        return self.reader.lanes - len(self.running)


class _Shard(NamedTuple):
    turn: int  # Negative for a retry.
    shard: int
    size: int


@dataclass(eq=False)
class _Group:
    routes: tuple[Route, ...]
    shards: deque[_Shard] = field(default_factory=deque)
    queues: list["_Queue"] = field(default_factory=list)
    least: float = math.inf  # The distance of the nearest live reader.
    teams: int = 1  # How many teams share the work.


@dataclass(eq=False)
class _Team:
    workers: tuple[_Worker, ...]
    queues: list["_Queue"] = field(default_factory=list)


@dataclass(eq=False)
class _Queue:
    route: Route
    team: _Team
    home: bool  # False on a farther replica, where readers only help the team of a nearer one.
    distances: dict[str | None, float]
    waiting: int = 0  # Bytes; a shard with several routes counts in part.
    _heap: list[tuple[int, int, _Group]] = field(default_factory=list)
    _turns: dict[_Group, int] = field(default_factory=dict)

    def enlist(self, group: _Group) -> None:
        self._turns[group] = group.shards[0].turn
        heapq.heappush(self._heap, (group.shards[0].turn, id(group), group))

    def head(self) -> _Group:
        """The group with the earliest shard. Entries go stale when a shard leaves, and are put right here."""
        while True:
            turn, _, group = self._heap[0]
            if group.shards and group.shards[0].turn == turn:
                return group
            heapq.heappop(self._heap)
            if group.shards and self._turns[group] == turn:
                self.enlist(group)


class _Choice(NamedTuple):
    helping: bool
    detour: float  # The distance when helping, else zero.
    queue: _Queue


class Placer:
    """Hands out waiting shards as lanes come free.

    `strict` gives a shard only to the nearest of the live readers that can reach it. `balanced` also lets a reader
    with nothing near it help, and keeps slow readers off the last shards. `off` ignores distance.
    """

    def __init__(self, affinity: Affinity) -> None:
        self._affinity = affinity
        self._workers: dict[Reader, _Worker] = {}  # Those that left too: their shards are still to be released.
        self._live: dict[Reader, int] = {}  # The order in which ties are served.
        self._hosts: dict[str, list[_Worker]] = {}
        self._groups: dict[tuple[Route, ...], _Group] = {}
        self._groups_by_identity: dict[int, _Group] = {}  # Spares hashing a shared filesystem's long tuple.
        self._queues: defaultdict[str, dict[tuple[Route, _Team, bool], _Queue]] = defaultdict(dict)
        self._teams: dict[tuple[_Worker, ...], _Team] = {}
        self._reads: Counter[tuple[str, str]] = Counter()  # In flight, by host and drive.
        self._changed: set[str] = set()  # Hosts where a reader may have something new to take.
        self._pace = _Pace()
        self._turns = itertools.count(1)
        self._waiting = 0

    def __len__(self) -> int:
        return self._waiting

    def set_readers(self, readers: Iterable[Reader]) -> None:
        """Say who is alive. Shards that a departed reader held stay its own until they are released."""
        live = dict.fromkeys(readers)
        if live.keys() == self._live.keys():
            return
        self._hosts = {}
        for reader in live:
            self._hosts.setdefault(reader.host, []).append(self._workers.setdefault(reader, _Worker(reader)))
        across_hosts = itertools.chain.from_iterable(itertools.zip_longest(*self._hosts.values()))
        self._live = {worker.reader: rank for rank, worker in enumerate(across_hosts) if worker}
        self._changed = set(self._hosts)
        self._queues.clear()
        self._teams.clear()
        self._groups = {routes: group for routes, group in self._groups.items() if group.shards}
        self._groups_by_identity = {id(group.routes): group for group in self._groups.values()}
        for group in self._groups.values():
            self._connect(group)
            waiting = sum(_share(shard, group) for shard in group.shards)
            for queue in group.queues:
                queue.waiting += waiting
                queue.enlist(group)

    def add(self, shard: int, size: int, routes: tuple[Route, ...], *, first: bool = False) -> None:
        """Queue a shard. Several routes mean replicas or a shared filesystem; `first` puts a retry at the front."""
        group = self._groups_by_identity.get(id(routes)) or self._groups.get(routes)
        if group is None:
            group = self._groups[routes] = self._groups_by_identity[id(routes)] = _Group(routes)
            self._connect(group)
        entry = _Shard(-next(self._turns) if first else next(self._turns), shard, max(size, 1))
        (group.shards.appendleft if first else group.shards.append)(entry)
        self._waiting += 1
        share, leads = _share(entry, group), group.shards[0] is entry
        for queue in group.queues:
            queue.waiting += share
            self._changed.add(queue.route.host)
            if leads:
                queue.enlist(group)

    def take(self, reader: Reader) -> Assignment | None:
        """The shard that this reader should run next, if it is alive, has a free lane and there is one."""
        if reader not in self._live:
            return None
        worker = self._workers[reader]
        choice = self._choose(worker)
        return self._start(worker, choice.queue) if choice else None

    def repeat(self, assignment: Assignment, size: int) -> bool:
        """Give a shard that is not waiting here to the reader that had it before, if that has a free lane."""
        worker = self._workers[assignment.reader]
        if worker.free <= 0:
            return False
        self._occupy(worker, assignment, max(size, 1))
        return True

    def assign(self) -> list[Assignment]:
        """Fill every free lane: nearest readers before helpers, and among equals the least busy first."""
        # A bid only worsens during this call, so the best one stands if it is unchanged when looked at again.
        bids: list[tuple[tuple[float, ...], _Worker]] = [
            ((False, 0.0, len(worker.running), worker.taken, self._live[worker.reader]), worker)
            for host in self._changed
            for worker in self._hosts.get(host, ())
            if worker.free > 0
        ]
        self._changed.clear()
        heapq.heapify(bids)
        assignments = []
        while bids and self._waiting:
            earlier, worker = heapq.heappop(bids)
            if choice := self._choose(worker):
                bid = (choice.helping, choice.detour, len(worker.running), worker.taken, earlier[-1])
                if bid <= earlier:
                    assignments.append(self._start(worker, choice.queue))
                heapq.heappush(bids, (bid, worker))
        return assignments

    def release(self, assignment: Assignment, seconds: float | None = None) -> None:
        """Free the lane of a shard that ended after `seconds`, or was lost. To run it again, add it again."""
        worker = self._workers[assignment.reader]
        for index, (running, size) in enumerate(worker.running):
            if running == assignment:
                del worker.running[index]
                self._reads[assignment.route.host, assignment.route.drive] -= 1
                self._changed.add(assignment.route.host)
                if seconds is not None and seconds > 0:
                    worker.pace.record(seconds, size)
                    self._pace.record(seconds, size)
                return

    def stranded(self) -> list[int]:
        """Waiting shards that no live reader can reach."""
        return sorted(entry.shard for group in self._groups.values() if not group.queues for entry in group.shards)

    def _connect(self, group: _Group) -> None:
        """Find the queues through which live readers reach this group."""
        live = [route for route in group.routes if route.host in self._hosts]
        usable = [route for route in live if not route.in_reserve] or live
        reach: dict[Route, dict[str | None, float]] = {route: dict(route.distances) for route in usable}
        readers = ((far, worker.reader) for route, far in reach.items() for worker in self._hosts[route.host])
        group.least = min((far.get(reader.gpu, math.inf) for far, reader in readers), default=math.inf)
        limit = math.inf if self._affinity == "off" else group.least
        teams = {}
        for route, far in reach.items():
            # A reader at an unknown distance is not known to be farther, so it has a claim too.
            if near := tuple(w for w in self._hosts[route.host] if far.get(w.reader.gpu, limit) <= limit):
                teams[route] = self._teams.setdefault(near, _Team(near))
        group.teams = len(teams) or 1
        group.queues = []
        for route, far in reach.items():
            team, home = teams.get(route) or next(iter(teams.values())), route in teams
            queue = self._queues[route.host].get((route, team, home))
            if queue is None:
                queue = self._queues[route.host][route, team, home] = _Queue(route, team, home, far)
                if home:
                    team.queues.append(queue)
            group.queues.append(queue)

    def _choose(self, worker: _Worker) -> _Choice | None:
        if worker.free <= 0:
            return None
        queues = [queue for queue in self._queues[worker.reader.host].values() if queue.waiting]
        own = [queue for queue in queues if queue.home and worker in queue.team.workers]
        balanced = self._affinity == "balanced"
        for queue in sorted(own, key=self._urgency):
            if not (balanced and self._straggles(worker, queue)):
                return _Choice(False, 0.0, queue)
        others = [queue for queue in queues if balanced and queue not in own]
        if far := [queue for queue in others if self._helps(worker, queue)]:
            gpu = worker.reader.gpu
            # Of drives equally far, help with the one that is least near to anyone: that loses least.
            best = min(far, key=lambda queue: (queue.distances[gpu], -queue.head().least, self._urgency(queue)))
            return _Choice(True, best.distances[gpu], best)
        return None

    def _urgency(self, queue: _Queue) -> tuple[int, float, int]:
        """Retries first. Then reads go to drives in proportion to what waits there, so that all end together."""
        turn = queue.head().shards[0].turn
        return min(turn, 0), self._reads[queue.route.host, queue.route.drive] / queue.waiting, turn

    def _helps(self, worker: _Worker, queue: _Queue) -> bool:
        own, team, rounds = self._forecast(worker, queue)
        return own * _FAR_COST < team * rounds

    def _straggles(self, worker: _Worker, queue: _Queue) -> bool:
        """Never true of a team's fastest member, so the queue always drains."""
        own, team, rounds = self._forecast(worker, queue)
        return own > team * max(rounds, _STRAGGLER)

    def _forecast(self, worker: _Worker, queue: _Queue) -> tuple[float, float, float]:
        """Seconds for the next shard on this worker and on the queue's team, and the rounds that the team has left."""
        size = queue.head().shards[0].size
        usual = self._pace.seconds / self._pace.size if self._pace.size else 1.0
        team = queue.team.workers
        lanes = sum(member.reader.lanes for member in team)
        rate = sum(member.reader.lanes / member.pace.estimate(size, usual) for member in team)
        shards = sum(own.waiting for own in queue.team.queues) / size + sum(len(member.running) for member in team)
        return worker.pace.estimate(size, usual), lanes / rate, max(shards / lanes, 1.0)

    def _start(self, worker: _Worker, queue: _Queue) -> Assignment:
        group = queue.head()
        entry = group.shards.popleft()
        self._waiting -= 1
        share = _share(entry, group)
        for other in group.queues:
            other.waiting -= share
        distance = queue.distances.get(worker.reader.gpu)
        nearest = distance is None or distance <= group.least
        assignment = Assignment(entry.shard, worker.reader, queue.route, distance, nearest)
        self._occupy(worker, assignment, entry.size)
        worker.taken += 1
        return assignment

    def _occupy(self, worker: _Worker, assignment: Assignment, size: int) -> None:
        """Count a shard against its reader's lanes and its drive, until it is released."""
        worker.running.append((assignment, size))
        self._reads[assignment.route.host, assignment.route.drive] += 1


def _share(shard: _Shard, group: _Group) -> int:
    """The bytes of a shard that each of its teams can expect to read. Never zero, which means an empty queue."""
    return -(-shard.size // group.teams)
