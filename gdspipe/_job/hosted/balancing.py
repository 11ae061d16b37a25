"""Move surplus rows between hosts, until each has as many of every subset for each of its workers.

A part that is to be shared is first cut on its own host. Then whole parts are copied. Each cut and each copy counts
from its record in the journal, so at every moment the journal has each row in exactly one part.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gdspipe._errors import GdspipeError
from gdspipe._job.hosted.keeper import Keeper, rewrite
from gdspipe._job.observer import Observer
from gdspipe._journal import Journal, Move, Output
from gdspipe._output.drives import Drives
from gdspipe._output.files import damaged, written
from gdspipe._plan.balance import Pieces, rebalance
from gdspipe._runtime import transfer
from gdspipe._runtime.cluster import timeout_seconds
from gdspipe._runtime.workers import Call, Item, Work, Workers, on_host

_ROUNDS = 4


class _Transfer(NamedTuple):
    shard: int
    part: Output
    pieces: Pieces


class Balancer:
    def __init__(self, keeper: Keeper, journal: Journal, workers: Workers, observer: Observer) -> None:
        assert keeper.drives
        self._keeper, self._journal, self._workers, self._observer = keeper, journal, workers, observer
        self._drives, self._turns = keeper.drives, itertools.count()
        self._moved, self._failure = 0, ""

    def run(self) -> int:
        """Returns the bytes that moved. If a worker is lost while it sends, what is left is planned again."""
        for _ in range(_ROUNDS):
            if lost := self._keeper.damaged():  # This also waits for a host whose workers are restarting.
                raise GdspipeError(
                    f"{lost[min(lost)]} was lost during this run.\nRepeat the command to write it again."
                )
            self._failure = ""
            self._copy(self._cut(list(self._plan())))
            if not self._failure:
                return self._moved
        raise GdspipeError(
            f"{self._failure}.\nWorkers must be able to reach each other. Repeat the command: nothing has been lost."
        )

    def _plan(self) -> Iterator[_Transfer]:
        by_subset = defaultdict(list)
        for shard, part in self._keeper.parts():
            by_subset[part.subset].append((shard, part))
        for parts in by_subset.values():
            changes = rebalance([(part.host, part.rows) for _, part in parts], self._keeper.workers_by_host)
            yield from (_Transfer(*parts[place], pieces) for place, pieces in changes.items())

    def _cut(self, transfers: list[_Transfer]) -> list[_Transfer]:
        """Returns transfers of whole parts only."""
        whole, shared = (
            [each for each in transfers if not each.pieces[1:]],
            [each for each in transfers if each.pieces[1:]],
        )

        def call(each: _Transfer) -> Call:
            edges = itertools.accumulate((rows for _, rows in each.pieces), initial=0)
            slices = list(itertools.starmap(slice, itertools.pairwise(edges)))
            return rewrite, (self._drives, each.part, slices, self._keeper.codec)

        for each, outputs in self._each("cut", shared, lambda each: each.part.host, call):
            self._journal.move([Move(each.shard, each.part.staged, outputs)])
            pairs = zip(outputs, each.pieces, strict=True)
            whole += [_Transfer(each.shard, output, [piece]) for output, piece in pairs if piece[0] != output.host]
        return whole

    def _copy(self, transfers: list[_Transfer]) -> None:
        def call(each: _Transfer) -> Call | None:
            senders = [address for address, one in self._workers.members.items() if one.reader.host == each.part.host]
            if not senders:
                self._failure = f"{each.part.host} has no worker to send {each.part.staged}"
                return None
            sender = senders[next(self._turns) % len(senders)]
            return _receive, (self._drives, each.part, sender, timeout_seconds("silent-worker"))

        for each, result in self._each("balance", transfers, lambda each: each.pieces[0][0], call):
            if isinstance(result, transfer.PeerFailed):
                self._failure = f"{each.pieces[0][0]} cannot fetch {each.part.staged} from {each.part.host}: {result}"
            else:
                self._journal.move([Move(each.shard, each.part.staged, [replace(result, host=each.pieces[0][0])])])
                self._moved += result.size

    def _each(
        self,
        stage: str,
        transfers: Sequence[_Transfer],
        host: Callable[[_Transfer], str],
        call: Callable[[_Transfer], Call | None],
    ) -> Iterator[tuple[_Transfer, Any]]:
        """Make each one's call on its host, and yield the results as they come."""
        if not transfers:
            return
        items: dict[int, Item] = {n: on_host(host(e), [e.part.staged], e.part.size) for n, e in enumerate(transfers)}
        self._observer.start_pass(stage, sum(each.part.size for each in transfers))
        work = Work(f"gdspipe-{stage}", items, lambda key: call(transfers[key]))
        with contextlib.closing(self._workers.dispatch(work)) as results:
            for done in results:
                if isinstance(done.result, BaseException) and not isinstance(done.result, transfer.PeerFailed):
                    raise done.result
                self._observer.pace.advance(transfers[done.key].part.size)
                yield transfers[done.key], done.result


def _receive(drives: Drives, part: Output, sender: str, timeout: float) -> Output:
    with drives.create(part.name) as file:
        file.writelines(transfer.fetch(sender, part.staged, part.size, timeout))
        copy = written(part, file)
        if copy.checksum != part.checksum:
            raise damaged(part, part.staged, "its checksum has changed")
        return copy
