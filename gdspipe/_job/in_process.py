"""Jobs that run in this thread, by the same loop as any other: reading a join's table, and fitting on a frame."""

from pathlib import Path

import pyarrow as pa

from gdspipe._engines.lane import Lane
from gdspipe._engines.reader import ShardReader
from gdspipe._formats.reading import Findings
from gdspipe._frame import empty_table
from gdspipe._job.observer import Observer
from gdspipe._job.run import Run
from gdspipe._job.saving import save_fit
from gdspipe._job.survey import list_files
from gdspipe._journal import Journal
from gdspipe._model import Reject, Shard
from gdspipe._pipeline.builder import JoinTables
from gdspipe._pipeline.program import Program
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan
from gdspipe._report.watch import Watcher
from gdspipe._runtime.workers import InProcess

Rows = tuple[list[pa.Table], list[Reject]]


class TableSink:
    def consume(self, lane: Lane, shard: Shard, reader: ShardReader) -> Rows:
        rejects: list[Reject] = []
        reader.set_aside = lambda path, reject: rejects.append(reject)
        return [frame.to_arrow() for frame in reader.frames()], rejects


class _Silent(Watcher):
    def notice(self, text: str) -> None:
        """The caller reports what matters from the plan."""


def _started(options: Options, watcher: Watcher, tables: JoinTables) -> tuple[Run, Plan]:
    workers, observer = InProcess(), Observer(options, watcher)
    observer.begin(workers)
    run = Run(options, workers, observer)
    run.compare(list_files(workers, options), Journal(), {}, None)
    run.begin(first := run.first_plan(tables))
    return run, first


def fit_here(options: Options, tables: JoinTables, folder: Path) -> None:
    run, first = _started(options, Watcher(), tables)

    def save(plan: Plan, program: Program | None) -> None:
        assert program
        run.observer.notice(*program.notices)
        save_fit(program, folder)

    with run.cleanup:
        run.execute(first, save)


def read_here(options: Options) -> tuple[pa.Table, list[Reject], Plan]:
    run, first = _started(options, _Silent(), {})

    def collect(plan: Plan, program: Program | None) -> tuple[pa.Table, list[Reject], Plan] | Findings:
        if isinstance(shards := run.over(plan, "read", TableSink(), run.journal.live), Findings):
            return shards
        tables = [empty_table(plan.binding.schema), *(table for some, _ in shards for table in some)]
        return pa.concat_tables(tables), [reject for _, some in shards for reject in some], plan

    return run.execute(first, collect)
