"""What a worker does with one shard."""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gdspipe._compute import Compute
from gdspipe._engines.lane import Lane, Reading, Usage
from gdspipe._engines.reader import ShardReader
from gdspipe._frame import Frame
from gdspipe._model import Shard, Source
from gdspipe._output.journal import Commit
from gdspipe._output.parts import Staged
from gdspipe._pipeline import Position, Program
from gdspipe._runtime import worker
from gdspipe._runtime.worker import Meter, Setup

Visit = Callable[[Compute, Iterator[tuple[Frame, Position]]], Any]


@dataclass(frozen=True)
class Job:
    """One pass over shards. It writes parts, unless it has a `visit` to make or no staging folder."""

    setup: Setup
    reading: Reading
    program: Program | None = None
    codec: str = "snappy"
    visit: Visit | None = None


@dataclass(frozen=True)
class Done:
    value: Any  # a Commit, or what the visit returned
    usage: Usage
    before: Meter
    after: Meter
    repeated_headers: int


@functools.lru_cache(2)  # a job keeps its vocabularies on the device
def _unpacked(job: bytes) -> Job:
    return pickle.loads(job)


def run_shard(packed: bytes, shard: Shard, sources: Sequence[Source]) -> Done:
    job = _unpacked(packed)
    before = worker.meter(job.setup)
    value, usage, repeated = worker.on_lane(
        job.setup, functools.partial(_work, job, shard, sources), sources[0].file.path
    )
    return Done(value, usage, before, worker.meter(job.setup), repeated)


def run_function(setup: Setup, packed: bytes) -> Any:
    function: Callable[[Compute], Any] = pickle.loads(packed)
    return worker.on_lane(setup, lambda lane: function(lane.compute), "Fitting")


def checking(job: Job) -> Job:
    """The same reading, for nothing but its checks."""
    return replace(job, setup=replace(job.setup, staging=None), program=None, visit=None)


def _work(job: Job, shard: Shard, sources: Sequence[Source], lane: Lane) -> tuple[Any, Usage, int]:
    staging, program = None if job.visit else job.setup.staging, job.program
    staged = Staged(lane, shard, staging, job.codec, program.shuffle_seed if program else None)
    reader = ShardReader(lane, job.reading, sources, staged.set_aside)
    batches = _positioned(reader.frames(origins=bool(staging) and len(sources) > 1), shard)
    if job.visit:
        return job.visit(lane.compute, batches), lane.usage, reader.repeated_headers
    unseen: dict[str, tuple[int, int]] = {}
    with staged.attempt():
        for frame, position in batches:
            frames = {"": frame}
            if program:
                started = time.perf_counter()
                applied = program.apply(lane.compute, frame, position)
                frames = applied.frames
                for name, (rare, total) in applied.unseen.items():
                    so_far = unseen.get(name, (0, 0))
                    unseen[name] = so_far[0] + rare, so_far[1] + total
                lane.usage.seconds["transform"] += time.perf_counter() - started
            del frame
            for subset in list(frames):
                staged.add(subset, frames.pop(subset))
    read, rejected = [counts.read for counts in reader.counts], [counts.rejected for counts in reader.counts]
    written = None if staged.origins is None else {subset: n.tolist() for subset, n in staged.origins.items()}
    commit = Commit(shard.id, staged.outputs, read, rejected, written, dict(staged.rows), unseen)
    return commit, lane.usage, reader.repeated_headers


def _positioned(frames: Iterator[Frame], shard: Shard) -> Iterator[tuple[Frame, Position]]:
    place, row = functools.reduce(lambda high, low: (high * 1_000_003 + low + 1) % 2**62, shard.ordinal), 0
    for frame in frames:
        row += frame.num_rows
        worker.report_progress(row)
        yield frame, Position(place, row - frame.num_rows)
        del frame
