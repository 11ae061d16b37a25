"""Keep every lane busy with the nearest waiting work, and see that each item is done despite lost workers."""

from __future__ import annotations

import pickle
import time
from collections import Counter, defaultdict, deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gdspipe._errors import GdspipeError
from gdspipe._messages import listed
from gdspipe._placement import Assignment, Placer
from gdspipe._runtime import pickling
from gdspipe._runtime.cluster import timeout_seconds
from gdspipe._runtime.worker import Cancelled
from gdspipe._runtime.workers import Finished, Member, Underway, Work

if TYPE_CHECKING:
    from gdspipe._runtime.session import Session

_DEATHS = 4  # An item fails when its worker has died once beside other items, and three times with only this one.


@dataclass(frozen=True)
class Returned:
    ticket: int
    value: Any

    def result(self) -> Any:
        return self.value if isinstance(self.value, BaseException) else pickle.loads(self.value)


@dataclass(frozen=True)
class Lost:
    """The call will not return."""

    ticket: int
    died: bool  # whether its worker went away or fell silent, which the call may have caused


class Dispatch:
    def __init__(self, session: Session, work: Work) -> None:
        self._session, self._label, self._items, self._call_for = session, work.label, work.items, work.call_for
        self._placer = Placer(work.affinity)
        self._members: dict[str, Member] = {}
        # Assigned items wait here while one that may have crashed a worker runs alone.
        self._held: dict[str, deque[Assignment]] = defaultdict(deque)
        self._at_home: dict[str, deque[Assignment]] = defaultdict(deque)  # These wait for the worker that holds them.
        self._running: dict[int, tuple[Assignment, Member, float]] = {}
        self._busy: dict[str, set[int]] = defaultdict(set)
        self._deaths: Counter[int] = Counter()
        self._stranded_since: float | None = None
        self._next_check = 0.0

    def run(self) -> Generator[Finished]:
        self._follow_membership()
        for key, item in self._items.items():
            if item.home and item.home.reader.name in self._members:
                self._at_home[item.home.reader.name].append(item.home)
            else:
                self._placer.add(key, item.size, item.routes)
        try:
            self._fill()
            while self._running or self._held or self._at_home or len(self._placer):
                finished = [done for event in self._session.events() if (done := self._settle(event))]
                self._follow_membership()
                if not any(isinstance(done.result, BaseException) for done in finished):
                    self._fill()  # Do this before the caller commits, so that lanes do not wait for its disk.
                yield from finished
                self._fill()
                self._check_stranded()
        finally:
            self._session.abandon(list(self._running))

    def underway(self) -> list[Underway]:
        return [
            Underway(assignment, member, self._items[assignment.shard].size, self._session.so_far.get(ticket))
            for ticket, (assignment, member, _) in self._running.items()
        ]

    def lost_hosts(self) -> list[str]:
        """Those without a worker that alone can reach some of the work."""
        stranded = self._placer.stranded() if self._stranded_since else ()
        return sorted({route.host for key in stranded for route in self._items[key].routes})

    def _settle(self, event: Returned | Lost) -> Finished | None:
        if event.ticket not in self._running:
            return None
        assignment, member, started = self._running.pop(event.ticket)
        self._busy[assignment.reader.name].discard(assignment.shard)
        if isinstance(event, Lost):
            self._deaths[assignment.shard] += event.died
        else:
            result = event.result()
            if not isinstance(result, Cancelled):  # A worker that is closing cancels its tasks.
                self._placer.release(assignment, time.monotonic() - started)
                return Finished(assignment.shard, result, assignment, member)
        if self._deaths[assignment.shard] >= _DEATHS:
            raise GdspipeError(
                f"{listed(self._items[assignment.shard].paths())}: {_DEATHS} workers died or fell silent on this, "
                "three of them with nothing else to do.\nIt may need more memory than a worker has, or crash a "
                "library: see the workers' logs, and try --engine cpu if it is cuDF. If it is only slow, raise "
                "DASK_GDSPIPE__TIMEOUTS__SILENT_WORKER. Finished shards are kept."
            )
        self._put_back(assignment)
        return None

    def _put_back(self, assignment: Assignment) -> None:
        self._placer.release(assignment)
        item = self._items[assignment.shard]
        self._placer.add(assignment.shard, item.size, item.routes, first=True)

    def _follow_membership(self) -> None:
        if self._members is not self._session.members:
            self._members = self._session.members
            self._placer.set_readers(member.reader for member in self._members.values())
            if not self._placer.stranded():
                self._stranded_since = None
            for waiting in (self._held, self._at_home):
                for address in waiting.keys() - self._members.keys():
                    for assignment in waiting.pop(address):
                        self._put_back(assignment)

    def _fill(self) -> None:
        skipped = True
        while skipped:
            for address, waiting in list(self._at_home.items()):
                while waiting and self._placer.repeat(waiting[0], self._items[waiting[0].shard].size):
                    self._held[address].append(waiting.popleft())
                if not waiting:
                    del self._at_home[address]
            for assignment in self._placer.assign():
                self._held[assignment.reader.name].append(assignment)
            skipped = any([self._start_held(address) for address in list(self._held)])  # noqa: C419 (all must run)

    def _start_held(self, address: str) -> bool:
        """An item that was on a worker when it died runs alone from then on, to show whether it was the cause."""
        held, busy, skipped = self._held[address], self._busy[address], False
        while held and not (busy and any(self._deaths[key] for key in (held[0].shard, *busy))):
            assignment = held.popleft()
            if (call := self._call_for(assignment.shard)) is None:
                self._placer.release(assignment)
                skipped = True
                continue
            ticket = self._session.call(address, self._label, pickling.dumps(call))
            self._running[ticket] = assignment, self._members[address], time.monotonic()
            busy.add(assignment.shard)
        if not held:
            del self._held[address]
        return skipped

    def _check_stranded(self) -> None:
        """Work that only a lost host can reach waits for it a while. All other work is finished first."""
        now = self._session.clock()
        if now < self._next_check:
            return
        self._next_check, stranded = now + 0.5, self._placer.stranded()
        self._stranded_since = (self._stranded_since or now) if stranded else None
        if self._stranded_since and now - self._stranded_since > timeout_seconds("lost-host") and not self._running:
            hosts = self.lost_hosts()
            paths = dict.fromkeys(path for key in stranded for path in self._items[key].paths())
            raise GdspipeError(
                f"No worker on {listed(hosts)} for {timeout_seconds('lost-host'):g} s, and no other host can read: "
                f"{listed(paths)}.\nBring the host back and repeat the command: finished shards are kept."
            )
