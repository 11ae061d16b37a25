"""The sink that runs a leg of the program, and puts what comes of it into an exchange."""

import time
from collections import Counter
from dataclasses import dataclass

from gdspipe._engines.lane import Lane
from gdspipe._frame import Frame
from gdspipe._job.across.chunks import Chunk, ChunkWriter, Depot
from gdspipe._job.across.routes import ROW_BITS, Route
from gdspipe._job.tasks import Rows
from gdspipe._journal import Commit
from gdspipe._model import Shard
from gdspipe._output.parts import PartWriter
from gdspipe._pipeline.batch import Misses
from gdspipe._pipeline.legs import Leg


@dataclass(frozen=True)
class Scattered:
    id: int  # of the task, as the rows' positions have it
    chunks: list[Chunk]
    rows: int  # that came out of the leg
    commit: Commit  # with the counts, and any file of rejects
    left_out: Counter[str]


@dataclass(frozen=True)
class ScatterSink:
    leg: Leg | None
    route: Route
    depot: Depot
    staging: str | None  # for rejects
    first_id: int = 0  # The shards of a history have the ids below this.

    def consume(self, lane: Lane, shard: Shard, reader: Rows) -> Scattered:
        compute, id, misses, rejects = (
            lane.compute,
            self.first_id + shard.id,
            Misses(),
            PartWriter(lane, shard, self.staging, ""),
        )
        chunks, waiting = ChunkWriter(self.depot, lane), list[Frame]()
        rows = size = added = 0

        def scatter() -> None:
            nonlocal rows, size
            started, frame = time.perf_counter(), compute.concat(waiting)
            waiting.clear()
            first, rows, size = (id << ROW_BITS) + rows, rows + frame.num_rows, 0
            frame, counts, labels = self.route.arrange(compute, frame, first)
            lane.usage.seconds["transform"] += time.perf_counter() - started
            started = time.perf_counter()
            if frame.num_rows:
                chunks.add(frame, counts, labels)
            lane.usage.seconds["write"] += time.perf_counter() - started

        reader.set_aside = rejects.set_aside
        with rejects.attempt():
            for frame in reader.frames():
                if self.leg and frame.num_rows:
                    started, batch = time.perf_counter(), self.leg.run(compute, frame)
                    frame, added = self.leg.output(batch) if batch.rows else batch.frame(()), added + batch.added
                    misses.add(batch.misses)
                    lane.usage.seconds["transform"] += time.perf_counter() - started
                    del batch
                if frame.num_rows:
                    waiting.append(frame)
                    size += compute.nbytes(frame)
                del frame
                if size >= lane.part_bytes:
                    scatter()
            if waiting:
                scatter()
            made = chunks.finish()
        read, rejected = [counts.read for counts in reader.counts], [counts.rejected for counts in reader.counts]
        commit = Commit(shard.id, rejects.outputs, read, rejected, None, {}, misses.unseen, added, misses.unmatched)
        return Scattered(id, made, rows, commit, reader.left_out)
