"""`head`: a run that reads shard after shard, and stops as soon as it has enough rows."""

import functools
import numbers
from dataclasses import dataclass, replace

import pyarrow as pa

from gdspipe._engines.lane import Lane
from gdspipe._errors import UsageError
from gdspipe._formats.reading import Findings
from gdspipe._frame import empty_table
from gdspipe._job.run import Run
from gdspipe._job.start import started
from gdspipe._job.tasks import Rows
from gdspipe._messages import counted
from gdspipe._model import Shard
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Plan
from gdspipe._report.watch import Watcher
from gdspipe._runtime.cluster import Client

_SHARD_BYTES = 32 << 20  # Downloads run ahead of the reader, as far as the end of its shard.


@dataclass(frozen=True)
class HeadSink:
    rows: int

    def consume(self, lane: Lane, shard: Shard, reader: Rows) -> tuple[list[pa.Table], int]:
        """The first rows, and the number of bad ones that it met."""
        tables, left = [], self.rows
        for frame in reader.frames():
            rows = lane.compute.to_host(lane.compute.slice(frame, 0, left))
            tables.append(rows.take(pa.array(range(len(rows)), pa.int64())))  # A slice would be pickled whole.
            if not (left := left - len(rows)):
                break
        return tables, sum(counts.rejected for counts in reader.counts)


def head(options: Options, rows: int, client: Client | None, watcher: Watcher) -> pa.Table:
    if not isinstance(rows, numbers.Integral) or isinstance(rows, bool) or rows < 0:
        raise UsageError(f"-n takes a number of rows, not {rows!r}.")
    is_local = not (client or options.scheduler or options.scheduler_file)
    if is_local and options.engine == "auto" and options.io != "gds":  # A GPU takes longer to start than this to run.
        options = replace(options, engine="cpu")
    options = replace(options, shard_size=options.shard_size or _SHARD_BYTES)
    with started(options, client, watcher, keeps_rows=False, is_brief=True) as (run, plan, _):
        return run.execute(plan, functools.partial(_first_rows, run, int(rows)))


def _first_rows(run: Run, rows: int, plan: Plan, program: object) -> pa.Table | Findings:
    """One shard at a time, since only a shard that was read to its end shows that the next starts at a row."""
    tables, rejected = [empty_table(plan.binding.schema)], 0
    for shard in run.journal.live:
        if not (left := rows - sum(map(len, tables))):
            break
        if isinstance(receipts := run.over(plan, "read", HeadSink(left), [shard]), Findings):
            return receipts
        tables, rejected = tables + receipts[0][0], rejected + receipts[0][1]
    run.observer.notice(*plan.guesses(), *[f"{counted(rejected, 'bad row')} passed over."] * bool(rejected))
    return pa.concat_tables(tables)
