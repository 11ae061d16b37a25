"""Compute a pipeline's statistics on the workers, in as few passes as they allow and in bounded memory."""

import contextlib
import itertools
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import Frame
from gdspipe._job.statistics import Gathered, StatisticsSink
from gdspipe._job.tasks import run_function
from gdspipe._messages import listed, show_size
from gdspipe._model import JsonObject
from gdspipe._output import exchange
from gdspipe._output.exchange import Spill
from gdspipe._pipeline.fitting import ready_steps, start_fit
from gdspipe._pipeline.legs import Transform, legs_of
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.steps import Pending
from gdspipe._pipeline.storage import Fit, SourceFacts
from gdspipe._runtime.worker import Setup
from gdspipe._runtime.workers import Call, Workers, anywhere, call_all, least_memory
from gdspipe._stats import Statistic
from gdspipe._store import store

_WORKING_COPIES = 6  # States, their concatenation, a hash table and the result are all in memory at once.
_HOST_BYTES = 8 << 20  # States pass through the host in pieces of this size on their way to a GPU.
_RETURNED_BYTES = 512 << 20  # States without keys may bring the client this much, and one statistic a sixteenth.
_TASK_BYTES = 1 << 20  # Merging less than this is not worth a task of its own.
_INDEX_BYTES = 24  # A table's hash index takes up to this much for each value.
_MOST_BYTES = 2**31 - 1  # This is the limit of an Arrow text array, and it keeps ids within int32 too.
Task = Callable[[Compute], Any]


@dataclass(frozen=True)
class Resources:
    scratch: Path  # a temporary folder that all workers share
    task_memory: int  # bytes that one task may use on its device
    table_memory: int  # bytes that a worker can give to all the tables of a fit
    run_all: Callable[[Sequence[Task]], list[Any]]  # It returns the results in order, and may run a task twice.
    counter_memory: int = 0  # bytes for the table in which a worker counts
    memory: Callable[[], str | None] = lambda: None  # It gives the token of the workers' `RunMemory`, if they have one.

    @property
    def state_bytes(self) -> int:
        """How much state a task may hold."""
        return min(max(self.task_memory // _WORKING_COPIES, 1 << 14), 1 << 29)


class Fitter:
    """Run the sink of `next_pass` over every shard and `learn` from its receipts, until there is no next pass."""

    def __init__(self, program: Program, facts: SourceFacts, folder: Path, resources: Resources) -> None:
        self.program, self.fit, self._resources = program, start_fit(program, folder, facts), resources
        self.passes, self._source, self._pending = 0, program.source, list[Pending]()
        self.leg = 0  # the number of the leg whose rows the next pass must see
        self._advice: dict[str, str] = {}  # by statistic, how to make its table smaller

    def next_pass(self, shards: int) -> StatisticsSink | None:
        """A sink for so many shards, or None once all is known. The fit is then stored, and `program` is fitted."""
        self.program = Program.fitted(self.program.definition, self.fit)
        legs: Sequence[Transform] = legs_of(self.program) if self.program.looks_across else [self.program]
        for self.leg, leg in enumerate(legs):
            if not (ready := ready_steps(leg.chain.steps)):
                continue
            self._pending = [step for step in ready if isinstance(step, Pending)]
            size = min(_RETURNED_BYTES // len(self._pending), _RETURNED_BYTES // 16) // max(shards, 1)
            ready = [replace(s, statistic=s.statistic.within(size)) if isinstance(s, Pending) else s for s in ready]
            given, memory = self._resources, self._resources.memory()
            table = (memory, uuid.uuid4().hex) if memory else None
            return StatisticsSink(leg, ready, given.scratch, given.state_bytes, given.counter_memory, table)
        self.fit.write_manifest(self.program.definition.as_data())
        self.program = self.program.reading(self._source)
        return None

    def learn(self, shards: Sequence[Gathered]) -> None:
        if not any(shard.rows for shard in shards):
            where = f"the first subset, {self.program.subsets[0]}, but no row belongs to it. Check the split"
            first_run = "the rows of the first run, and it has none. Repeat it once there are some"
            raise GdspipeError(f"Statistics come from {where if self.program.split else first_run}.")
        states = {step.key: [s for shard in shards for s in shard.states.get(step.key, ())] for step in self._pending}
        finished = {key: summary for shard in shards for key, summary in shard.finished.items()}
        if blank := [s.statistic.column for s in self._pending if not (states[s.key] or s.key in finished)]:
            raise GdspipeError(
                f"There is no value in {listed(blank)} among the rows to fit on, so there is nothing to learn.\n"
                "Add rows that have one, or leave it out of the step."
            )
        found, host = {**self.fit.statistics, **finished}, CpuCompute()
        for key, statistic in ((step.key, step.statistic) for step in self._pending if not step.statistic.keys):
            found[key] = statistic.summarize([statistic.reduce(host, statistic.merge(host, states[key]))])
        if counted := [step for step in self._pending if step.statistic.keys]:
            keyed = {step.key: step.statistic for step in counted if step.key not in finished}
            buckets, size = self._merged(keyed, states), self._resources.state_bytes
            found |= {key: statistic.summarize(_tables(buckets[key])) for key, statistic in keyed.items()}
            self._advice |= {step.key: step.statistic.advice for step in counted}
            _require_room(found, self._resources.table_memory, self._advice)
            tasks = [partial(_store_table, keyed[key], buckets[key], self.fit, key, size) for key in keyed]
            self._run_bundled(tasks, [sum(bucket.nbytes for bucket in buckets[key]) for key in keyed])
        self.fit, self.passes = replace(self.fit, statistics=found), self.passes + 1

    def _merged(self, statistics: Mapping[str, Statistic], spills: Mapping[str, list[Spill]]) -> dict[str, list[Spill]]:
        """Each task takes a range of buckets from every spill, so it sees the whole state of its keys."""
        resources, keys, tasks, sizes = self._resources, [], [], []
        for key, statistic in statistics.items():
            size = sum(spill.nbytes for spill in spills[key])
            count = min(-(-size // resources.state_bytes), exchange.BUCKETS)
            for buckets in itertools.pairwise(number * exchange.BUCKETS // count for number in range(count + 1)):
                tasks.append(partial(_merge, statistic, spills[key], buckets, resources.scratch, resources.state_bytes))
                keys.append(key)
                sizes.append(size // count)
        merged: dict[str, list[Spill]] = {key: [] for key in statistics}
        for key, spill in zip(keys, self._run_bundled(tasks, sizes), strict=True):
            merged[key] += [spill] if spill else []
        return merged

    def _run_bundled(self, calls: Sequence[Task], sizes: Sequence[int]) -> list[Any]:
        """Results in order. Small calls share a task, since there may be a thousand columns with few values."""
        bundles: list[list[int]] = []
        filled = room = min(_TASK_BYTES, self._resources.state_bytes)
        for place in sorted(range(len(calls)), key=lambda place: -sizes[place]):  # The longest start first.
            if filled >= room:
                bundles.append([])
                filled = 0
            bundles[-1].append(place)
            filled += sizes[place] + room // 64
        tasks = [partial(_call_each, [calls[place] for place in bundle]) for bundle in bundles]
        done = self._resources.run_all(tasks) if tasks else []
        results = dict(zip(itertools.chain(*bundles), itertools.chain(*done), strict=True))
        return [results[place] for place in range(len(calls))]


@contextlib.contextmanager
def fitter_on(workers: Workers, setup: Setup, program: Program, facts: SourceFacts, home: Path) -> Iterator[Fitter]:
    """A fitter whose fit and scratch files are below `home`, which every worker must see."""
    folder, scratch = home / uuid.uuid4().hex, home / uuid.uuid4().hex
    with store.writing(home):
        store.make_folder(folder)
        store.make_folder(scratch)
    item = anywhere(workers, "the merging of fitted statistics")
    if not (setup.staging or all_see(workers, folder)):  # Each worker has shown already that it sees the output folder.
        raise UsageError("Fitting on several hosts needs a folder that they share.\nGive --out, or use --fitted.")

    def run_all(tasks: Sequence[Task]) -> list[Any]:
        calls: list[Call] = [(run_function, (setup, cloudpickle.dumps(task))) for task in tasks]
        return call_all(workers, "gdspipe-merge", [(item, call) for call in calls])

    task_memory = min(info.task_memory for info in workers.infos.values())
    total = least_memory(workers)
    counter_memory = total // 8 if setup.engine == "gpu" else task_memory // 4
    resources = Resources(scratch, task_memory, total // 2, run_all, counter_memory, workers.open_memory)
    try:
        yield Fitter(program, facts, folder, resources)
    finally:
        store.delete_folder(scratch)


def all_see(workers: Workers, folder: Path) -> bool:
    item = anywhere(workers, "a look at the scratch folder")
    look: Call = store.is_folder, (folder,)
    return all(call_all(workers, "gdspipe-list", [(replace(item, routes=(route,)), look) for route in item.routes]))


def _call_each(calls: Sequence[Task], compute: Compute) -> list[Any]:
    return [call(compute) for call in calls]


def _merge(
    statistic: Statistic, spills: Sequence[Spill], buckets: tuple[int, int], scratch: Path, size: int, compute: Compute
) -> Spill | None:
    held: list[Frame] = []
    unmerged = 0
    for table in exchange.read_buckets(spills, buckets, min(size, _HOST_BYTES)):
        if unmerged > size:
            held, unmerged = [statistic.merge(compute, held)], 0
        held.append(compute.from_host(table))
        unmerged += table.nbytes
    if not held:
        return None
    held = [statistic.merge(compute, held)]
    kept = statistic.reduce(compute, held.pop())
    return exchange.spill(scratch, kept) if len(kept) else None


def _tables(spills: Sequence[Spill]) -> list[pa.Table]:
    return [store.read_table(spill.path) for spill in spills]


def _store_table(
    statistic: Statistic, buckets: Sequence[Spill], fit: Fit, key: str, size: int, compute: Compute
) -> None:
    if (table := statistic.table(compute, _tables(buckets), size)) is not None:
        fit.write_table(key, table)


def _require_room(statistics: Mapping[str, JsonObject], budget: int, advice: Mapping[str, str]) -> None:
    keys = sorted((key for key in advice if "values" in statistics[key]), key=lambda key: -statistics[key]["bytes"])
    found = [statistics[key] for key in keys]
    needed = sum(each["bytes"] + _INDEX_BYTES * each["values"] for each in found)
    widest = max((int(each["key_bytes" if "key_bytes" in each else "bytes"]) for each in found), default=0)
    if needed > budget:
        problem = (
            f"The fitted tables need {show_size(needed)} on each worker, which can give them {show_size(budget)}: "
            "half of its memory, or of --gpu-memory"
        )
    elif widest > _MOST_BYTES:
        problem = f"A fitted table holds at most {show_size(_MOST_BYTES)} of keys, but one has {show_size(widest)}"
    else:
        return
    largest = listed((f"{each['column']} ({each['values']:,} values)" for each in found), 3)
    raise GdspipeError(f"{problem}. The largest: {largest}. {advice[keys[0]]}")
