"""`ingest`: a run whose last pass writes Parquet parts, or only counts rows if there is no output folder."""

import functools
from dataclasses import dataclass, replace

from gdspipe._engines.lane import Lane
from gdspipe._engines.reader import ShardReader
from gdspipe._formats.reading import Findings
from gdspipe._job.commit import Committer, Receipt, transform
from gdspipe._job.run import Run
from gdspipe._job.start import started
from gdspipe._model import Shard
from gdspipe._output.parts import PartWriter
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.steps import Misses
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan
from gdspipe._report import stored
from gdspipe._report.report import Report
from gdspipe._report.watch import Watcher
from gdspipe._runtime.cluster import Client


@dataclass(frozen=True)
class PartSink:
    program: Program | None
    staging: str | None
    codec: str

    def consume(self, lane: Lane, shard: Shard, reader: ShardReader) -> Receipt:
        parts = PartWriter(lane, shard, self.staging, self.codec)
        size = lane.part_bytes if self.staging else 0
        reader.set_aside, origins = parts.set_aside, bool(self.staging) and len(shard.pieces) > 1
        with parts.attempt():
            commit = transform(lane, shard, reader, self.program, parts.add, size, origins=origins)
        written = None if parts.origins is None else {subset: n.tolist() for subset, n in parts.origins.items()}
        return Receipt(replace(commit, outputs=parts.outputs, written=written), reader.left_out)


def ingest(options: Options, client: Client | None, watcher: Watcher) -> Report:
    with started(options, client, watcher, keeps_rows=bool(options.out)) as (run, plan, _):
        return run.execute(plan, functools.partial(_write, run, Committer(run)))


def _write(run: Run, committer: Committer, plan: Plan, program: Program | None) -> Report | Findings:
    folder, observer = run.folder, run.observer
    sink = PartSink(program, run.workers.setup.staging, run.options.compression)
    if findings := committer.over(plan, "ingest" if folder else "scan", sink, run.journal.pending):
        return findings
    rows = committer.totals(plan)
    if folder:
        folder.finish(plan.binding.schema, plan.binding.subsets)
    observer.notice(*committer.final_notices(plan, rows, program))

    shards, misses = run.journal.live, Misses()
    fresh = [shard for shard in shards if shard.id in committer.receipts]
    for commit in (run.journal.commits[shard.id] for shard in shards):
        misses.add(Misses(commit.unseen if commit.shard in committer.receipts else {}, commit.unmatched))
    files = len({piece.file for shard in shards for piece in shard.pieces})
    report = Report(version=1, engine=run.workers.setup.engine, files=files, shards=len(shards))
    report |= {"shards_reused": len(shards) - len(fresh)} | rows
    for key, counts in vars(misses).items():
        report |= {key: {name: missed / (sought or 1) for name, (missed, sought) in counts.items()}} if counts else {}
    report |= observer.tally.summary() | {"notices": list(observer.notices)}
    if folder:
        folder.succeed(stored.documents(report, observer.tally.timeline, run.survey.hosts))
    return report
