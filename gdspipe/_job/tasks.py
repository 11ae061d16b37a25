"""What a worker does with one shard."""

from __future__ import annotations

import functools
import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gdspipe._compute import Compute
from gdspipe._engines.lane import Lane, Usage
from gdspipe._engines.reader import ShardReader
from gdspipe._engines.reading import Reading
from gdspipe._frame import Frame
from gdspipe._model import Shard, Source
from gdspipe._output.journal import Commit
from gdspipe._output.parts import Staged
from gdspipe._pipeline import Program
from gdspipe._runtime import worker
from gdspipe._runtime.worker import Meter, Setup

Visit = Callable[[Compute, Shard, Iterator[Frame]], Any]


@dataclass(frozen=True)
class Job:
    """One pass over shards. It writes parts, unless it has a `visit` to make or no staging folder."""

    setup: Setup
    reading: Reading
    program: Program | None = None
    codec: str = "snappy"
    visit: Visit | None = None
    counts_only: bool = False
    has_map: bool = False


@dataclass(frozen=True)
class Done:
    value: Any  # a Commit, what the visit returned, or a count
    usage: Usage
    before: Meter
    after: Meter
    left_out: Counter[str]


@functools.lru_cache(2)  # a job keeps its vocabularies on the device
def _unpacked(job: bytes) -> Job:
    return pickle.loads(job)


def run_shard(packed: bytes, shard: Shard, sources: Sequence[Source]) -> Done:
    job = _unpacked(packed)
    if job.has_map:  # a function that never returns must not keep the cluster's next run waiting
        worker.leave_thread_pool()
    before = worker.meter(job.setup)
    value, usage, left_out = worker.on_lane(
        job.setup, functools.partial(_work, job, shard, sources), sources[0].file.path
    )
    return Done(value, usage, before, worker.meter(job.setup), left_out)


def run_function(setup: Setup, packed: bytes) -> Any:
    function: Callable[[Compute], Any] = pickle.loads(packed)
    return worker.on_lane(setup, lambda lane: function(lane.compute), "Fitting")


def checking(job: Job) -> Job:
    """The same reading, for nothing but its checks."""
    return replace(job, setup=replace(job.setup, staging=None), program=None, visit=None)


def counting(job: Job) -> Job:
    return replace(checking(job), reading=job.reading.only_counting(), counts_only=True)


def _work(job: Job, shard: Shard, sources: Sequence[Source], lane: Lane) -> tuple[Any, Usage, Counter[str]]:
    staging, program = None if job.visit else job.setup.staging, job.program
    staged = Staged(lane, shard, staging, job.codec, program.shuffle_seed if program else None)
    reader = ShardReader(lane, job.reading, sources, staged.set_aside)
    if job.counts_only:
        return reader.count(), lane.usage, reader.left_out
    batches = _reported(reader.frames(origins=bool(staging) and len(sources) > 1))
    if job.visit:
        return job.visit(lane.compute, shard, batches), lane.usage, reader.left_out
    unseen: dict[str, tuple[int, int]] = {}
    added = 0
    with staged.attempt():
        for frame in batches:
            frames = {"": frame}
            if program:
                started = time.perf_counter()
                applied = program.apply(lane.compute, frame)
                frames, added = applied.frames, added + applied.added
                for name, (rare, total) in applied.unseen.items():
                    so_far = unseen.get(name, (0, 0))
                    unseen[name] = so_far[0] + rare, so_far[1] + total
                lane.usage.seconds["transform"] += time.perf_counter() - started
            del frame
            for subset in list(frames):
                staged.add(subset, frames.pop(subset))
    read, rejected = [counts.read for counts in reader.counts], [counts.rejected for counts in reader.counts]
    written = None if staged.origins is None else {subset: n.tolist() for subset, n in staged.origins.items()}
    commit = Commit(shard.id, staged.outputs, read, rejected, written, dict(staged.rows), unseen, added)
    return commit, lane.usage, reader.left_out


def _reported(frames: Iterator[Frame]) -> Iterator[Frame]:
    rows = 0
    for frame in frames:
        rows += frame.num_rows
        worker.report_progress(rows)
        yield frame
        del frame
