"""Counting categories in bounded memory.

Each shard counts its own values and spills them, ordered by a partition of their hash. A merge task then sums one
range of partitions over all spills, so it has the whole count of its values and can apply `min_count`. Last, the
survivors of a column are ranked, a range at a time. Only file names and sizes pass through the client.
"""

from __future__ import annotations

import itertools
import uuid
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._errors import GdspipeError
from gdspipe._frame import Frame
from gdspipe._pipeline.categorical import RESERVED_IDS
from gdspipe._pipeline.operators import Categorify
from gdspipe._pipeline.runner import Runner
from gdspipe._pipeline.steps import Pending
from gdspipe._pipeline.storage import Fit, read_arrow, write_arrow
from gdspipe._words import listed, show_size

_PARTITION_BITS = 10
_PARTITIONS = 1 << _PARTITION_BITS
_RANKING = (("count", "descending"), ("value", "ascending"))
_WORKING_COPIES = 6  # Counts, their concatenation, a hash table and the result are all in memory at once.
_HOST_BYTES = 8 << 20  # Of counts on their way to a GPU, whose share is far more than the host should hold.
_TASK_BYTES = 1 << 20  # Of counts: less is not worth a task of its own.
_INDEX_BYTES = 24  # Per value, at most, for its hash table.
_MOST_BYTES = 2**31 - 1  # Of one vocabulary: the limit of an Arrow text array, which keeps ids within int32 too.


@dataclass(frozen=True)
class Spill:
    path: Path
    rows: int
    nbytes: int


def _share(memory_budget: int) -> int:
    """The bytes of counts that a task may hold."""
    return min(max(memory_budget // _WORKING_COPIES, 1 << 14), 1 << 29)


def _spill(scratch: str, table: pa.Table) -> Spill:
    path = Path(scratch) / f"counts-{uuid.uuid4().hex}.arrow"
    write_arrow(path, table)
    return Spill(path, table.num_rows, table.nbytes)


def _summed(compute: Compute, frames: Sequence[Frame]) -> Frame:
    return compute.count(compute.concat(frames))


class Counter:
    """Counts the values of several columns over one shard, and spills whenever the counts outgrow their share."""

    def __init__(self, compute: Compute, scratch: str, memory_budget: int) -> None:
        self._compute, self._scratch, self._share = compute, scratch, _share(memory_budget)
        self._held: dict[str, list[Frame]] = defaultdict(list)
        self._held_bytes = 0
        self.spills: dict[str, list[Spill]] = defaultdict(list)

    def add(self, step: Pending, keys: Column, rows: int) -> None:
        counts = self._compute.count(Frame(pa.schema([("value", step.dtype)]), (keys,), rows))
        if counts.num_rows:
            self._held[step.key].append(counts)
            self._held_bytes += self._compute.nbytes(counts)
        if self._held_bytes > self._share:
            self.flush()

    def flush(self) -> None:
        compute = self._compute
        while self._held:
            key, frames = self._held.popitem()
            counts = frames[0] if len(frames) == 1 else _summed(compute, frames)
            # The top bits, because hash tables are addressed by the bottom ones.
            partitions = compute.hash(counts.columns[0]) >> np.uint64(64 - _PARTITION_BITS)
            counts = counts.with_column("partition", pa.int16(), compute.column(partitions, None, pa.int16()))
            table = compute.to_host(compute.sort(counts, [("partition", "ascending")]))
            self.spills[key].append(_spill(self._scratch, table))
        self._held_bytes = 0


def build(steps: Sequence[Pending], spills: Mapping[str, Sequence[Spill]], runner: Runner, fit: Fit) -> dict[str, Any]:
    """Store the vocabulary of each step, and return their statistics."""
    share, tasks, sizes = _share(runner.memory_budget), [], []
    for step in steps:
        own = spills.get(step.key, ())
        count = min(-(-sum(spill.nbytes for spill in own) // share), _PARTITIONS)
        for number in range(count):
            partitions = (number * _PARTITIONS // count, (number + 1) * _PARTITIONS // count)
            tasks.append((step.key, partial(_merge, step, own, partitions, runner.scratch, share)))
            sizes.append(sum(spill.nbytes for spill in own) // count)
    runs: dict[str, list[Spill]] = {step.key: [] for step in steps}
    for (key, _), run in zip(tasks, _bundled(runner, [task for _, task in tasks], sizes), strict=True):
        runs[key] += [run] if run else []
    found = {step.key: _statistic(step, runs[step.key]) for step in steps}
    _check_size([*fit.statistics.values(), *found.values()], runner.vocabulary_budget)
    sizes = [sum(run.nbytes for run in runs[step.key]) for step in steps]
    _bundled(runner, [partial(_rank, step, runs[step.key], fit, share) for step in steps], sizes)
    return found


def _bundled(runner: Runner, calls: Sequence[Callable[[Compute], Any]], sizes: Sequence[int]) -> list[Any]:
    """Results in order. Small calls share a task, since a survey can have a thousand columns of a few answers each."""
    bundles: list[list[int]] = []
    filled = room = min(_TASK_BYTES, _share(runner.memory_budget))
    for place in sorted(range(len(calls)), key=lambda place: -sizes[place]):  # the longest start first
        if filled >= room:
            bundles.append([])
            filled = 0
        bundles[-1].append(place)
        filled += sizes[place] + room // 64
    done = runner.each([partial(_call_each, [calls[place] for place in bundle]) for bundle in bundles])
    results = dict(zip(itertools.chain(*bundles), itertools.chain(*done), strict=True))
    return [results[place] for place in range(len(calls))]


def _call_each(calls: Sequence[Callable[[Compute], Any]], compute: Compute) -> list[Any]:
    return [call(compute) for call in calls]


def _options(step: Pending) -> tuple[int, int]:
    """The least count of a value, and the most values to keep."""
    assert isinstance(step.operator, Categorify)
    return step.operator.min_count, (step.operator.max_size or 2**63) - RESERVED_IDS


def _merge(
    step: Pending, spills: Sequence[Spill], partitions: tuple[int, int], scratch: str, share: int, compute: Compute
) -> Spill | None:
    """The best values of a range of partitions, ranked."""
    held: list[Frame] = []
    unsummed = 0
    for table in _partition_tables(spills, partitions, min(share, _HOST_BYTES)):
        if unsummed > share:
            held, unsummed = [_summed(compute, held)], 0
        held.append(compute.from_host(table))
        unsummed += table.nbytes
    if not held:
        return None
    counts, (min_count, most) = _summed(compute, held), _options(step)
    del held
    if min_count > 1:
        frequent = compute.values(counts.column("count"), pa.int64()) >= min_count
        counts = compute.filter(counts, compute.column(frequent, None, pa.bool_()))
    return _spill(scratch, _best(compute, counts, most)) if counts.num_rows else None


def _partition_tables(spills: Sequence[Spill], partitions: tuple[int, int], size: int) -> Iterator[pa.Table]:
    """The counts of a range of partitions, in tables of about that many bytes."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for number, spill in enumerate(spills, 1):
        for batch in read_arrow(spill.path).to_batches():
            start, stop = np.searchsorted(batch["partition"].to_numpy(), np.array(partitions, np.int16))
            if start < stop:  # Copied, so that thousands of files are not kept mapped.
                waiting.append(pa.concat_batches([batch.select(["value", "count"]).slice(start, stop - start)]))
                waiting_bytes += waiting[-1].nbytes
        if waiting and (waiting_bytes > size or number == len(spills)):
            yield pa.Table.from_batches(waiting)
            waiting, waiting_bytes = [], 0


def _best(compute: Compute, counts: Frame, most: int) -> pa.Table:
    return compute.to_host(compute.slice(compute.sort(counts, _RANKING), 0, min(most, counts.num_rows)))


def _statistic(step: Pending, runs: Sequence[Spill]) -> dict[str, Any]:
    rows, nbytes = sum(run.rows for run in runs), sum(run.nbytes for run in runs)
    values = min(rows, _options(step)[1])
    return {"column": step.reads[0], "values": values, "bytes": (nbytes - 8 * rows) * values // max(rows, 1)}


def _check_size(statistics: Sequence[Mapping[str, Any]], budget: int) -> None:
    found = sorted((each for each in statistics if "values" in each), key=lambda each: -each["bytes"])
    needed = sum(each["bytes"] + _INDEX_BYTES * each["values"] for each in found)
    if needed > budget:
        problem = f"The vocabularies need {show_size(needed)} on each worker, which can give them {show_size(budget)}"
    elif found[0]["bytes"] > _MOST_BYTES:
        problem = f"A vocabulary holds at most {show_size(_MOST_BYTES)}, but one needs {show_size(found[0]['bytes'])}"
    else:
        return
    largest = listed((f"{each['column']} ({each['values']:,} values)" for each in found), 3)
    raise GdspipeError(
        f"{problem}. The largest: {largest}. "
        "Give categorify a lower max_size or a higher min_count, or use hash_bucket."
    )


def _rank(step: Pending, runs: Sequence[Spill], fit: Fit, share: int, compute: Compute) -> None:
    """Rank the runs of a column together. Row n of the stored file is the value whose id is n + 2."""
    tables, room = [read_arrow(run.path) for run in runs], _options(step)[1]
    ranked = [pa.schema([("value", step.dtype), ("count", pa.int64())]).empty_table()]
    # Finding a range costs a search of every run, so there are never very many.
    for rows in _ranges(tables, max(share, _statistic(step, runs)["bytes"] // 256)) if len(runs) > 1 else ():
        ranked.append(_best(compute, compute.from_host(rows), room))
        if not (room := room - len(ranked[-1])):
            break
    fit.write_table(step.key, tables[0] if len(runs) == 1 else pa.concat_tables(ranked))


def _ranges(runs: Sequence[pa.Table], size: int) -> Iterator[pa.Table]:
    """Cut ranked runs into successive ranges of rank, of about `size` bytes each.

    A run is a sample by hash of all the values, so evenly spaced rows of one make even cuts of all.
    """

    def rank(run: pa.Table, row: int) -> tuple[int, Any]:
        return -run["count"][row].as_py(), run["value"][row].as_py()

    longest, starts = max(runs, key=len), [0] * len(runs)
    stride = max(1, len(longest) * size // sum(run.nbytes for run in runs))
    for row in range(stride, len(longest), stride):
        stops = [bisect_left(range(len(run)), rank(longest, row), key=partial(rank, run)) for run in runs]
        yield pa.concat_tables(run[start:stop] for run, start, stop in zip(runs, starts, stops, strict=True))
        starts = stops
    yield pa.concat_tables(run[start:] for run, start in zip(runs, starts, strict=True))
