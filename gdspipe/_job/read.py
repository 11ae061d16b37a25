"""`read`: a run whose last pass makes DataFrames, which stay on the workers that read them."""

import contextlib
import functools
import itertools
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gdspipe._compute.dataframes import to_cudf, to_exact_pandas
from gdspipe._engines.lane import Lane
from gdspipe._errors import GdspipeError
from gdspipe._formats.reading import Findings
from gdspipe._frame import Frame
from gdspipe._job.commit import Committer, Receipt, transform
from gdspipe._job.run import Run
from gdspipe._job.saving import save_fit
from gdspipe._job.start import started
from gdspipe._job.tasks import Rows
from gdspipe._model import Shard
from gdspipe._pipeline.legs import Transform
from gdspipe._pipeline.program import Program
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan
from gdspipe._report.watch import Watcher
from gdspipe._runtime.cluster import Client
from gdspipe._runtime.partitions import Partitions, hold
from gdspipe._runtime.session import Session

_ROUNDS = 4
_PARTITION_BYTES = 1 << 30  # A compressed shard can decode to far more than a cuDF column holds.


@dataclass(frozen=True)
class FrameSink:
    program: Transform | None
    token: str
    on_gpu: bool
    least_partitions: int  # for each subset of a shard

    def consume(self, lane: Lane, shard: Shard, reader: Rows) -> Receipt:
        """Nothing is held unless the whole shard passes its checks."""
        compute, subsets, made = lane.compute, {}, dict[str, object]()

        def add(subset: str, frame: Frame) -> None:
            count = min(self.least_partitions, frame.num_rows)
            for start, stop in itertools.pairwise(frame.num_rows * place // count for place in range(count + 1)):
                rows, name = compute.slice(frame, start, stop), uuid.uuid4().hex
                subsets[name] = subset
                made[name] = to_cudf(compute, rows) if self.on_gpu else to_exact_pandas(compute.to_host(rows))

        commit = transform(lane, shard, reader, self.program, add, _PARTITION_BYTES)
        hold(self.token, made)
        return Receipt(commit, reader.left_out, subsets)


def read(options: Options, client: Client, watcher: Watcher, fit_folder: Path | None) -> Any:
    with started(options, client, watcher, keeps_rows=True) as (run, plan, session):
        return run.execute(plan, functools.partial(_frames, run, session, fit_folder))


def _frames(run: Run, session: Session, fit_folder: Path | None, plan: Plan, program: Program | None) -> Any:
    """Shards whose worker is lost before Dask has their partitions are read again."""
    partitions, committer = Partitions(session, plan.binding.schema), Committer(run)
    leg = run.flow.advance(program) if program and program.looks_across else None
    if isinstance(leg, Findings):
        return leg
    shards = run.flow.shards if leg else run.journal.live
    sink = FrameSink(
        leg or program, partitions.token, partitions.on_gpu, -(-len(session.members) // max(1, len(shards)))
    )

    def claim(shard: Shard, receipt: Receipt, address: str) -> None:
        partitions.claim(shard.id, address, receipt.partitions, "the exchanged rows" if leg else plan.path_of(shard))

    with contextlib.closing(partitions):
        for _ in range(_ROUNDS):
            missing = [shard for shard in shards if shard.id not in partitions.by_shard]
            if findings := committer.over(plan, "read", sink, missing, claim):
                return findings
            partitions.settle()
            if len(partitions.by_shard) == len(shards):
                break
        else:
            raise GdspipeError(
                f"Workers were lost, with the partitions that they held, {_ROUNDS} times.\n"
                "The frame may not fit in their memory: read fewer columns= or rows, or add workers."
            )
    committer.commit_all()
    run.observer.notice(*committer.final_notices(plan, committer.totals(plan), program))
    if program and fit_folder:
        save_fit(program, fit_folder)
    frames = partitions.frames([shard.id for shard in shards], plan.binding.subsets)
    return frames.get("", frames)
