"""`ingest`: a run whose last pass writes Parquet parts, or only counts rows if there is no output folder."""

import functools
import os
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gdspipe._engines.lane import Lane
from gdspipe._formats.hive import folder_name
from gdspipe._formats.reading import Findings
from gdspipe._frame import Frame
from gdspipe._job.across.pickup import ShareReader
from gdspipe._job.commit import Committer, Receipt, transform
from gdspipe._job.downloads import end_downloads
from gdspipe._job.hosted.balancing import Balancer
from gdspipe._job.run import Run
from gdspipe._job.start import started
from gdspipe._job.tasks import Rows, Sink
from gdspipe._job.widening import widened_parts
from gdspipe._journal import Commit
from gdspipe._model import PARTITIONS, Shard, part_name
from gdspipe._output.drives import Drives
from gdspipe._output.parts import PartWriter
from gdspipe._pipeline.batch import Misses
from gdspipe._pipeline.legs import Transform
from gdspipe._pipeline.program import Program
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan
from gdspipe._report import stored
from gdspipe._report.report import Report
from gdspipe._report.watch import Watcher
from gdspipe._runtime.cluster import Client
from gdspipe._types import type_name


@dataclass(frozen=True)
class PartSink:
    program: Transform | None
    staging: str | None
    codec: str
    drives: Drives | None

    def consume(self, lane: Lane, shard: Shard, reader: Rows) -> Receipt:
        parts = PartWriter(lane, shard, self.staging, self.codec, self.drives)
        size = lane.part_bytes if self.staging else 0
        reader.set_aside, origins = parts.set_aside, bool(self.staging) and len(shard.pieces) > 1
        with parts.attempt():
            commit = transform(lane, shard, reader, self.program, parts.add, size, origins=origins)
        written = None if parts.origins is None else {subset: n.tolist() for subset, n in parts.origins.items()}
        return Receipt(replace(commit, outputs=parts.outputs, written=written), reader.left_out)


@dataclass(frozen=True)
class LaidOutSink:
    """Writes each segment of a share as one part, in the folder that its label names."""

    schema: pa.Schema  # of the parts
    subsets: tuple[str, ...]
    partition_by: tuple[str, ...]
    stem: tuple[int, ...]
    seed: int | None  # of a shuffle within each part
    staging: str | None
    codec: str
    drives: Drives | None

    def consume(self, lane: Lane, shard: Shard, reader: ShareReader) -> Receipt:
        parts, rows = PartWriter(lane, shard, self.staging, self.codec, self.drives), Counter[str]()
        with parts.attempt():
            for segment, frame in reader.by_segment():
                subset, folders = self.subsets[segment.label[0]], map(folder_name, self.partition_by, segment.label[1:])
                name = part_name(self.stem, segment.number, os.path.join(subset, *folders))
                frame = Frame(self.schema, frame.select(self.schema.names).columns, frame.num_rows)
                if self.seed is not None:
                    state = np.random.SeedSequence([self.seed, segment.number]).generate_state(1, np.uint64)
                    (frame,) = lane.compute.shuffle(frame, int(state[0]))
                parts.add(subset, frame, name)
                rows[subset] += frame.num_rows
        return Receipt(Commit(shard.id, parts.outputs, [], [], None, dict(rows), {}), reader.left_out)


def ingest(options: Options, client: Client | None, watcher: Watcher) -> Report:
    with started(options, client, watcher, keeps_rows=bool(options.out)) as (run, plan, _):
        return run.execute(plan, functools.partial(_write, run, Committer(run)))


def _write(run: Run, committer: Committer, plan: Plan, program: Program | None) -> Report | Findings:
    folder, keeper, observer = run.folder, run.keeper, run.observer
    if run.journal.pending and (findings := _write_parts(run, committer, plan, program)):
        return findings
    rows = committer.totals(plan)
    if keeper and keeper.drives:
        moved = Balancer(keeper, run.journal, run.workers, observer).run()
        rows |= {"rows_by_host": keeper.rows_by_host(), "bytes_moved": moved}
    if folder:
        rewritten = widened_parts(run, plan.binding.part_schema)
        observer.phase("finish")
        folder.finish(plan.binding.schema, plan.binding.subsets, rewritten)
    observer.notice(*committer.final_notices(plan, rows, program))

    shards, misses = run.journal.live, Misses()
    fresh = [shard for shard in shards if shard.id in committer.receipts]
    for commit in (run.journal.commits[shard.id] for shard in shards):
        misses.add(Misses(commit.unseen if commit.shard in committer.receipts else {}, commit.unmatched))
    files = len({piece.file for shard in shards for piece in shard.pieces})
    report = Report(version=1, engine=run.workers.setup.engine, started=observer.started)
    report |= {"sources": list(map(str, run.options.sources)), "files": files, "shards": len(shards)}
    report |= {"shards_reused": len(shards) - len(fresh)} | rows
    for key, counts in vars(misses).items():
        report |= {key: {name: missed / (sought or 1) for name, (missed, sought) in counts.items()}} if counts else {}
    report |= {"snapshots": {table.root: table.snapshot for table in tables}} if (tables := run.snapshot.tables) else {}
    report |= {"bytes_downloaded": end_downloads(run.workers, run.options)}
    report |= observer.tally.summary() | {"notices": list(observer.notices)}
    observer.report = report
    if folder and keeper:
        documents = stored.documents(folder.path, report, observer.tally.timeline, run.survey.hosts)
        documents |= keeper.documents()
        types = {name: type_name(plan.binding.schema.field(name).type) for name in plan.binding.partition_by}
        folder.succeed(documents | ({PARTITIONS: types} if types else {}))
        keeper.sweep()
    return report


def _write_parts(run: Run, committer: Committer, plan: Plan, program: Program | None) -> Findings | None:
    flow, options, binding, staging = run.flow, run.options, plan.binding, run.workers.setup.staging
    is_staged = program and (program.looks_across or options.lays_out)
    leg = flow.advance(program) if program and is_staged else None
    if isinstance(leg, Findings):
        return leg
    target = staging, options.compression, run.keeper.drives if run.keeper else None
    sink: Sink[Receipt] = PartSink(leg or program, *target)
    if options.lays_out:
        if findings := flow.lay_out(leg, binding.partition_by, options.rows_per_file):
            return findings
        seed = program.shuffle_seed if program else None
        sink = LaidOutSink(binding.part_schema, binding.subsets, binding.partition_by, flow.stem, seed, *target)
    if not (findings := committer.over(plan, "ingest" if run.folder else "scan", sink, flow.shards)):
        committer.commit_all()
    return findings
