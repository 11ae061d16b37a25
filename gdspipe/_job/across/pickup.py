"""What a worker does with one share of an exchange: read it into a sink, in frames that fit its memory."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa

from gdspipe._compute import Array, Compute
from gdspipe._engines.lane import Lane
from gdspipe._engines.reader import Counts
from gdspipe._errors import GdspipeError
from gdspipe._frame import Frame
from gdspipe._job.across import shares
from gdspipe._job.across.chunks import Depot
from gdspipe._job.across.routes import RANK, with_positions
from gdspipe._job.across.shares import Segment
from gdspipe._job.tasks import Done, Sink, unpacked
from gdspipe._messages import listed, show_size
from gdspipe._model import Reject, Shard
from gdspipe._pipeline.operators.dedup import KeepFirst
from gdspipe._pipeline.operators.pack import Repack
from gdspipe._pipeline.ordering import argsort
from gdspipe._pipeline.steps import Step
from gdspipe._proof.usage import SoFar, Usage
from gdspipe._runtime import dask_internals, worker
from gdspipe._runtime.worker import Setup

R = TypeVar("R")


@dataclass(frozen=True)
class Pickup:
    """Reads a segment as it is."""

    depot: Depot

    def frames(self, compute: Compute, segment: Segment) -> Iterator[Frame]:
        yield self.depot.get(compute, segment.slices)


@dataclass(frozen=True)
class Numbered(Pickup):
    def frames(self, compute: Compute, segment: Segment) -> Iterator[Frame]:
        yield with_positions(compute, self.depot.get(compute, segment.slices), segment.first)


@dataclass(frozen=True)
class Packed(Pickup):
    step: Repack

    def frames(self, compute: Compute, segment: Segment) -> Iterator[Frame]:
        items = self.depot.get(compute, segment.slices)
        yield self.step.rows(compute, items, segment.label[0], segment.first // self.step.length)


@dataclass(frozen=True)
class InRankOrder(Pickup):
    """A segment with too many bytes is read several times, for a narrower range of ranks each time."""

    most_bytes: int

    def frames(self, compute: Compute, segment: Segment) -> Iterator[Frame]:
        if segment.nbytes <= self.most_bytes:
            yield self._finished(compute, self.depot.get(compute, segment.slices))
            return
        waiting = [segment.ranks]
        while waiting:
            low, high = waiting.pop()
            if high - low == 1:
                yield from self._of_one_rank(compute, self._pieces(compute, segment, low, high))
                continue
            held, size = list[Frame](), 0
            for piece in self._pieces(compute, segment, low, high):
                held.append(piece)
                if (size := size + compute.nbytes(piece)) > self.most_bytes:
                    ranks = compute.xp.concatenate([_ranks(compute, each) for each in held])
                    middle = int(
                        ranks[argsort(compute, ranks)[len(ranks) // 2]]
                    )  # If one key is most of it, that is it.
                    waiting += [(a, b) for a, b in ((middle + 1, high), (middle, middle + 1), (low, middle)) if a < b]
                    break
            else:
                yield from [self._finished(compute, compute.concat(held))] if held else []

    def _pieces(self, compute: Compute, segment: Segment, low: int, high: int) -> Iterator[Frame]:
        for run in shares.cut(segment.slices, shares.counts_by_bytes(segment.slices, self.most_bytes // 4 + 1)):
            frame = self.depot.get(compute, run)
            frame = compute.filter(frame, compute.between(_ranks(compute, frame), low, high - 1))
            if frame.num_rows:
                yield frame

    def _finished(self, compute: Compute, frame: Frame) -> Frame:
        return compute.take(frame.without(RANK), argsort(compute, _ranks(compute, frame)))

    def _of_one_rank(self, compute: Compute, pieces: Iterator[Frame]) -> Iterator[Frame]:
        return (piece.without(RANK) for piece in pieces)


@dataclass(frozen=True)
class WholeKeys(InRankOrder):
    """Each frame has all the rows of its keys, and each key's are in source order."""

    step: Step
    most_key_bytes: int

    def _finished(self, compute: Compute, frame: Frame) -> Frame:
        return frame.without(RANK)

    def _of_one_rank(self, compute: Compute, pieces: Iterator[Frame]) -> Iterator[Frame]:
        held, size, step = list[Frame](), 0, self.step
        for piece in pieces:
            held.append(piece.without(RANK))
            if isinstance(step, KeepFirst) and not step.marks:  # It need not see all of a key's rows at once.
                frame = compute.concat(held)
                held, size = [compute.filter(frame, step.kept(compute, frame, None))], 0
            if (size := size + compute.nbytes(held[-1])) > self.most_key_bytes:
                raise self._too_large(compute, held[0])
        yield from [compute.concat(held)] if held else []

    def _too_large(self, compute: Compute, frame: Frame) -> GdspipeError:
        keys = compute.to_host(compute.slice(frame.select(self.step.across or ()), 0, 1))
        key = listed(f"{name} = {keys[name][0].as_py()!r:.80}" for name in keys.column_names)
        advice = "Raise --gpu-memory" if compute.engine == "gpu" else "Give each worker's thread more memory"
        return GdspipeError(
            f"The rows {f'with the key {key}' if key else 'of a step with no `by`'} take more than "
            f"{show_size(self.most_key_bytes)}, and a key's rows must fit in one task.\n{advice}, filter that key out, "
            "add a column to `by`, or `select` fewer columns first."
        )


def _ranks(compute: Compute, frame: Frame) -> Array:
    return compute.values(frame.column(RANK), pa.int64())


class ShareReader:
    """See `gdspipe._job.tasks.Rows`."""

    def __init__(self, lane: Lane, pickup: Pickup, segments: Sequence[Segment]) -> None:
        self._lane, self._pickup, self._segments = lane, pickup, segments
        self.counts, self.left_out = list[Counts](), Counter[str]()
        self.set_aside: Callable[[str, Reject], None] = lambda path, reject: None

    def frames(self, *, origins: bool = False) -> Iterator[Frame]:
        return (frame for _, frame in self.by_segment())

    def by_segment(self) -> Iterator[tuple[Segment, Frame]]:
        for done, segment in enumerate(self._segments):
            started = time.perf_counter()
            for frame in self._pickup.frames(self._lane.compute, segment):
                self._lane.usage.seconds["transform"] += time.perf_counter() - started
                worker.report_progress(SoFar(share=done / len(self._segments)))
                yield segment, frame
                del frame
                started = time.perf_counter()


@dataclass(frozen=True)
class SharePass(Generic[R]):
    setup: Setup
    pickup: Pickup
    sink: Sink[R]
    runs_user_code: bool


def run_share(packed: bytes, shard: Shard, segments: Sequence[Segment]) -> Done[Any]:
    given: SharePass[Any] = unpacked(packed)
    if given.runs_user_code:
        dask_internals.leave_thread_pool()

    def work(lane: Lane) -> tuple[Any, int, Usage]:
        return given.sink.consume(lane, shard, ShareReader(lane, given.pickup, segments)), 0, lane.usage

    before = worker.meter(given.setup)
    return Done(*worker.on_lane(given.setup, work, "Exchanging rows"), before, worker.meter(given.setup), False)
