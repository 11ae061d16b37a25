"""What a worker does with one shard: read it into a sink, and return the receipt."""

import contextlib
import functools
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from gdspipe._compute import Compute
from gdspipe._engines.kept import Decoded, KeptShards, Recording
from gdspipe._engines.lane import Lane
from gdspipe._engines.reader import Counts, ShardReader
from gdspipe._formats.reading import Reading
from gdspipe._frame import Frame
from gdspipe._model import Reject, Shard, Source
from gdspipe._placement import Affinity
from gdspipe._plan.holders import span_of
from gdspipe._proof.usage import Meter, Usage
from gdspipe._runtime import dask_internals, worker
from gdspipe._runtime.run_memory import run_memory
from gdspipe._runtime.worker import Setup
from gdspipe._store import cache
from gdspipe._store.urls import Remote

R = TypeVar("R", covariant=True)
unpacked = functools.lru_cache(2)(pickle.loads)  # While a stage is cached, its vocabularies stay on the device.


class Rows(Protocol):
    """What a sink reads: a shard of the source, or a share of an exchange, which has no counts and no bad rows."""

    counts: list[Counts]
    left_out: Counter[str]
    set_aside: Callable[[str, Reject], None]

    def frames(self, *, origins: bool = False) -> Iterator[Frame]: ...


class Sink(Protocol[R]):
    """Attempts at a shard may overlap, so nothing that one does may count until the client accepts its receipt."""

    def consume(self, lane: Lane, shard: Shard, reader: Any) -> R:
        """The reader is a `Rows`."""


@dataclass(frozen=True)
class Keeping:
    """How the passes of one plan share decoded shards."""

    memory: str  # the token of the workers' `RunMemory`
    plan: str
    budget: int  # bytes on each worker
    is_last_pass: bool = False


@dataclass(frozen=True)
class Stage(Generic[R]):
    """One pass over shards."""

    name: str
    setup: Setup
    reading: Reading
    sink: Sink[R]
    affinity: Affinity
    runs_user_code: bool
    threads: int  # the cores that one shard may use
    keeping: Keeping | None = None


@dataclass(frozen=True)
class Done(Generic[R]):
    receipt: R
    rows: int
    usage: Usage
    before: Meter
    after: Meter
    is_kept: bool  # whether the worker holds the decoded shard for the next pass


class RowCounter:
    """A sink whose receipt is the number of records, bad ones included."""

    def consume(self, lane: Lane, shard: Shard, reader: ShardReader) -> int:
        return reader.count()


def run_shard(packed: bytes, shard: Shard, sources: Sequence[Source]) -> Done[Any]:
    stage: Stage[Any] = unpacked(packed)
    if stage.runs_user_code:  # A function that never returns must not keep the cluster's next run waiting.
        dask_internals.leave_thread_pool()

    keeping, kept = stage.keeping, None
    if keeping:
        memory = run_memory(keeping.memory)  # This task may have started before the one that keeps it alive.
        kept = memory.get("shards", keeping.plan, functools.partial(KeptShards, keeping.budget))
    earlier: Decoded | None = None  # These two outlive the lane, which must have finished before batches are freed.
    recording: Recording | None = None

    def work(lane: Lane) -> tuple[Any, int, Usage]:
        nonlocal earlier, recording
        if recording:
            recording.discard()
        if keeping and kept:
            earlier = kept.get(shard.id, remove=keeping.is_last_pass)
            recording = None if earlier or keeping.is_last_pass else Recording(kept)
        reader = ShardReader(lane, stage.reading, sources, worker.report_progress, stage.threads)
        reader.earlier, reader.recording = earlier, recording
        with contextlib.closing(reader):
            return stage.sink.consume(lane, shard, reader), sum(counts.read for counts in reader.counts), lane.usage

    before = worker.meter(stage.setup)
    try:
        result = worker.on_lane(stage.setup, work, sources[0].file.path)
        for source in sources:
            if isinstance(source.file.path, Remote):
                cache.note_piece(source.file.path, span_of(source.piece))
        is_kept = recording.keep(shard.id) if recording else bool(earlier)
        return Done(*result, before, worker.meter(stage.setup), is_kept)
    finally:
        if recording:
            recording.discard()


def run_function(setup: Setup, packed: bytes) -> Any:
    function: Callable[[Compute], Any] = pickle.loads(packed)
    return worker.on_lane(setup, lambda lane: function(lane.compute), "Fitting")
