"""One pass that gathers statistics. Each worker gathers the keys of all its shards in one table, on its own device.

A shard is added only once it has decoded without error, and the table records its id. At the end the client accepts a
table only if it has exactly the shards whose receipts came from that worker. The shards of any other table, and of one
that is lost, are read again. A table that is full, or a shard that is too large to wait, drains to exchange files.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cloudpickle

from gdspipe._compute import Compute
from gdspipe._engines.lane import Lane
from gdspipe._formats.reading import Findings
from gdspipe._frame import Frame
from gdspipe._job.passes import Accept
from gdspipe._job.tasks import Rows, run_function
from gdspipe._model import JsonObject, Shard
from gdspipe._output import exchange
from gdspipe._output.exchange import Spill
from gdspipe._pipeline.fitting import feed_statistics
from gdspipe._pipeline.legs import Transform
from gdspipe._pipeline.steps import Pending, Step
from gdspipe._pipeline.storage import Fit
from gdspipe._runtime.run_memory import run_memory
from gdspipe._runtime.worker import Setup
from gdspipe._runtime.workers import Call, Workers, threads_a_shard
from gdspipe._stats import Statistic
from gdspipe._stats.accumulator import Accumulator

Keys = list[tuple[str, Frame]]  # the states of keyed statistics, each with its name


@dataclass(frozen=True)
class Gathered:
    """What one shard, or one worker's table, adds to the statistics."""

    rows: int
    states: Mapping[str, list[Any]]  # by statistic; those of a keyed one are files of the exchange
    is_resident: bool = False  # whether the shard's keys are in its worker's table
    read: Sequence[int] = ()  # the records of each piece of a shard
    finished: Mapping[str, JsonObject] = field(default_factory=dict)  # the statistics that a table has stored whole


class _Table:
    """A worker's keyed states for one pass."""

    def __init__(self) -> None:
        self._lock, self._shards, self._is_open = threading.Lock(), set[int](), True
        self._counter: Accumulator | None = None
        self._spills: dict[str, list[Spill]] = defaultdict(list)

    def add(self, compute: Compute, shard: int, keys: Keys, sink: "StatisticsSink") -> bool:
        """Whether the table now has the shard. If adding fails, a part of it may be there, so the table is void."""
        with self._lock:
            if self._is_open and shard not in self._shards:
                counter, self._counter, self._is_open = self._counter, None, False
                counter = counter or Accumulator(sink.statistics, sink.table_bytes)
                counter.add(compute, keys)
                if counter.is_full:
                    _drain(compute, counter, sink, self._spills)
                else:
                    self._counter = counter
                self._shards.add(shard)
                self._is_open = True
            return self._is_open

    def close(self, shards: Collection[int]) -> tuple[Accumulator | None, dict[str, list[Spill]]] | None:
        """What it holds, if that is exactly these shards."""
        with self._lock:
            is_exact, counter = self._is_open and self._shards == {*shards}, self._counter
            self._counter, self._is_open = None, False
        return (counter, self._spills) if is_exact else None


@dataclass(frozen=True)
class StatisticsSink:
    program: Transform
    ready: Sequence[Step]
    scratch: Path
    state_bytes: int  # what one task may hold
    table_bytes: int
    table: tuple[str, str] | None  # the token of the workers' `RunMemory`, and that of this pass

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        return {step.key: step.statistic for step in self.ready if isinstance(step, Pending)}

    def consume(self, lane: Lane, shard: Shard, reader: Rows) -> Gathered:
        compute, keys = lane.compute, Keys()
        states: dict[str, list[Any]] = defaultdict(list)
        held_bytes, has_drained, most_bytes = 0, False, max(self.state_bytes, lane.batch_bytes)

        def drain() -> None:
            (counter := Accumulator(self.statistics, self.state_bytes)).add(compute, keys)
            keys.clear()
            _drain(compute, counter, self, states)

        def observe(step: Pending, state: Any) -> None:
            nonlocal held_bytes, has_drained
            if step.statistic.keys:
                keys.append((step.key, state))
                held_bytes += compute.nbytes(state)
            else:
                states[step.key].append(state)
            if held_bytes > most_bytes:
                held_bytes, has_drained = 0, True
                drain()

        rows = feed_statistics(self.program, self.ready, compute, reader.frames(), observe)
        is_resident = bool(keys and self.table and not has_drained and self._table().add(compute, shard.id, keys, self))
        if keys and not is_resident:
            drain()
        for name, statistic in self.statistics.items():
            if name in states and not statistic.keys:
                states[name] = [statistic.merge(compute, states[name])]
        return Gathered(rows, dict(states), is_resident, [counts.read for counts in reader.counts])

    def _table(self) -> _Table:
        assert self.table
        return run_memory(self.table[0]).get("counts", self.table[1], _Table)

    def close_table(self, shards: Collection[int], fit: Fit | None, threads: int, compute: Compute) -> Gathered | None:
        """With `fit`, no other table or file has any keys, so the statistics are finished here if they all fit."""
        if not (held := self._table().close(shards)):
            return None
        counter, spills = held
        if counter and fit and not spills:
            return Gathered(0, {}, finished=_finish(compute, counter, self, fit, threads))
        if counter:
            _drain(compute, counter, self, spills, threads)
        return Gathered(0, dict(spills))


def _each(compute: Compute, threads: int, function: Callable[[str], Any], names: Iterable[str]) -> list[Any]:
    """A GPU lane's work stays on its thread, since its stream is that thread's."""
    if compute.engine == "gpu" or threads == 1:
        return list(map(function, names))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, names))


def _drain(
    compute: Compute, counter: Accumulator, sink: StatisticsSink, spills: dict[str, list[Any]], threads: int = 1
) -> None:
    def drain(name: str) -> None:
        keys = sink.statistics[name].keys
        spills[name].append(exchange.write_buckets(compute, counter.take(compute, name), keys, sink.scratch))

    _each(compute, threads, drain, counter.names)


def _finish(compute: Compute, counter: Accumulator, sink: StatisticsSink, fit: Fit, threads: int) -> JsonObject:
    """Each table is written to the fit while the next is ranked."""
    statistics, names, writes = sink.statistics, counter.names, []
    with ThreadPoolExecutor(threads) as writers:

        def finish(name: str) -> JsonObject:
            summary, table = statistics[name].finish(compute, counter.take(compute, name), sink.state_bytes)
            if table is not None:
                writes.append(writers.submit(fit.write_table, name, table))
            return summary

        summaries = _each(compute, threads, finish, names)
    for write in writes:
        write.result()
    return dict(zip(names, summaries, strict=True))


Pass = Callable[[StatisticsSink, Sequence[Shard], Accept[Gathered]], list[Gathered] | Findings]


def gather(
    workers: Workers, setup: Setup, over: Pass, sink: StatisticsSink, shards: Sequence[Shard], fit: Fit
) -> list[Gathered] | Findings:
    """What each shard adds, in their order, and then what the tables do. Every row is in it exactly once."""
    receipts: dict[int, Gathered] = {}
    holders: dict[str, set[int]] = defaultdict(set)

    def accept(shard: Shard, receipt: Gathered, address: str) -> None:
        receipts[shard.id] = receipt
        if receipt.is_resident:
            holders[address].add(shard.id)

    if isinstance(outcome := over(sink, shards, accept), Findings):
        return outcome
    keyed = [name for name, statistic in sink.statistics.items() if statistic.keys]
    is_alone = len(holders) == 1 and not any(name in each.states for each in receipts.values() for name in keyed)

    def closing(ids: set[int]) -> Call:
        close = partial(sink.close_table, ids, fit if is_alone else None, threads_a_shard(workers, 1))
        return run_function, (setup, cloudpickle.dumps(close))

    tables = workers.call_each("gdspipe-merge", {address: closing(ids) for address, ids in holders.items()})
    lost = {id for address, ids in holders.items() if not tables.get(address) for id in ids}
    again = [shard for shard in shards if shard.id in lost]
    if again and isinstance(outcome := over(replace(sink, table=None), again, accept), Findings):
        return outcome
    return [*(receipts[shard.id] for shard in shards), *filter(None, tables.values())]
