"""What a job needs of its workers. `Session` has them on a Dask cluster, and `InProcess` is this thread alone."""

from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gdspipe._hostname import identify
from gdspipe._placement import Affinity, Assignment, Reader, Route
from gdspipe._proof.usage import SoFar
from gdspipe._runtime.worker import GPU_LANES, Setup, WorkerInfo

Call = tuple[Callable[..., Any], tuple[Any, ...]]


@dataclass(frozen=True)
class Member:
    reader: Reader  # Its name is the worker's address.
    info: WorkerInfo

    @property
    def lanes(self) -> int:
        """How many shards it reads at once. A GPU worker is sent more than that."""
        return GPU_LANES if self.reader.gpu else self.reader.lanes


@dataclass(frozen=True)
class Item:
    """A piece of work, as placement sees it."""

    size: int
    routes: tuple[Route, ...]
    paths: Callable[[], list[str]]  # for messages
    home: Assignment | None = None  # an earlier assignment to repeat, since its worker still holds the data


@dataclass(frozen=True)
class Finished:
    key: int
    result: Any  # If the call raised an exception, this is that exception.
    assignment: Assignment
    member: Member


class Underway(NamedTuple):
    """An item that a worker has been sent, as of that worker's last heartbeat."""

    assignment: Assignment
    member: Member
    size: int
    so_far: SoFar | None  # None until it has started


class Work(NamedTuple):
    label: str  # It names the tasks on Dask's dashboard.
    items: Mapping[int, Item]
    call_for: Callable[[int], Call | None]  # It is asked at the last moment, and None skips the item.
    affinity: Affinity = "off"


class Workers(Protocol):
    setup: Setup
    hosts: list[str]  # those that were there at the start, whether or not they still are
    members: dict[str, Member]  # by address
    infos: dict[str, WorkerInfo]  # by address, for workers that have left too

    def underway(self) -> list[Underway]:
        """The items of the current `dispatch` that have been sent and have not finished."""

    def waiting_for(self) -> str | None:
        """What holds the run up, in words that follow "Waiting for"."""

    def dispatch(self, work: Work) -> Generator[Finished]:
        """Yield each item once, as it finishes."""

    def late_hosts(self) -> list[str]:
        """The hosts that have joined since the start, up to this moment."""

    def open_memory(self) -> str | None:
        """Have every worker keep a `RunMemory` until the run ends. Returns its token."""

    def call_each(self, label: str, calls: Mapping[str, Call]) -> dict[str, Any]:
        """Make one call on the worker at each address. A worker that is lost gives no result."""


class InProcess:
    """One CPU worker, which is the calling thread. It reads what is too small to need a cluster."""

    def __init__(self) -> None:
        info = WorkerInfo("client", identify())
        self._member = Member(Reader(info.name, info.identity[0], None, 1), info)
        self.setup, self.hosts = Setup("cpu"), [info.identity[0]]
        self.members, self.infos = {info.name: self._member}, {info.name: info}

    def dispatch(self, work: Work) -> Generator[Finished]:
        for key, item in work.items.items():
            if call := work.call_for(key):
                try:
                    result = call[0](*call[1])
                except Exception as error:
                    result = error
                assignment = Assignment(key, self._member.reader, item.routes[0], None, True)
                yield Finished(key, result, assignment, self._member)

    def underway(self) -> list[Underway]:
        return []

    def waiting_for(self) -> None:
        """This thread waits for nobody."""

    def late_hosts(self) -> list[str]:
        return []

    def open_memory(self) -> None:
        """There is no Dask here to hold it."""

    def call_each(self, label: str, calls: Mapping[str, Call]) -> dict[str, Any]:
        return {address: function(*arguments) for address, (function, arguments) in calls.items()}


def call_all(workers: Workers, label: str, work: list[tuple[Item, Call]]) -> list[Any]:
    """Results in order. The first exception ends it."""
    results, items = {}, dict(enumerate(item for item, _ in work))
    for done in workers.dispatch(Work(label, items, lambda key: work[key][1])):
        if isinstance(done.result, BaseException):
            raise done.result
        results[done.key] = done.result
    return [results[key] for key in range(len(work))]


def threads_a_shard(workers: Workers, shards: int) -> int:
    """How many cores each shard can have to itself, when there are so many to read."""
    members = list(workers.members.values())
    neighbours, each = Counter(member.reader.host for member in members), -(-shards // max(1, len(members)))

    def share(member: Member) -> int:
        cores = member.info.host_cores // neighbours[member.reader.host] if member.reader.gpu else member.lanes
        return cores // max(1, min(member.lanes, each))

    return max(1, min(map(share, members), default=1))


def least_memory(workers: Workers) -> int:
    """The bytes that the smallest worker has, on the engine's device."""
    return min(info.total_memory for info in workers.infos.values())


def on_host(host: str, paths: Sequence[str], size: int = 1) -> Item:
    return Item(size, (Route(host, "", ()),), lambda: list(paths))


def anywhere(workers: Workers, what: str) -> Item:
    return Item(1, tuple(Route(host, "", ()) for host in workers.hosts), lambda: [what])
