"""`--new-columns add`: rewrite the older parts with nulls, so that every part still has the same schema.

The new parts count from the record that finishes the run. The sources of the old ones are not needed.
"""

import contextlib
import uuid
from pathlib import Path

import pyarrow as pa

from gdspipe._errors import GdspipeError
from gdspipe._formats.parquet.host import open_parquet, write_parquet
from gdspipe._job.run import Run
from gdspipe._journal import Move, Output
from gdspipe._output.drives import Drives
from gdspipe._output.files import read_intact, written
from gdspipe._runtime.workers import Call, Work, anywhere, on_host
from gdspipe._store import store


def widened_parts(run: Run, schema: pa.Schema) -> list[Move]:
    """A new part in this schema for each that has another."""
    journal, folder, workers = run.journal, run.folder, run.workers
    if not (folder and run.keeper and journal.frozen) or journal.schema == journal.finished_schema:
        return []
    folder.settle()
    commits = (journal.commits[shard.id] for shard in journal.live)
    parts = [(commit.shard, output) for commit in commits for output in commit.outputs if output.subset is not None]
    paths = [part.staged if part.host else str(folder.place(part, held=id in journal.held)) for id, part in parts]
    target = folder.staging, run.keeper.drives, run.options.compression

    def call(key: int) -> Call:
        return _widen, (parts[key][1], paths[key], schema, *target)

    items = {
        key: on_host(part.host, [paths[key]], part.size) if part.host else anywhere(workers, paths[key])
        for key, (_, part) in enumerate(parts)
    }
    run.observer.start_pass("widen", sum(part.size for _, part in parts))
    moves = []
    with contextlib.closing(workers.dispatch(Work("gdspipe-widen", items, call))) as results:
        for done in results:
            if isinstance(done.result, BaseException):
                raise done.result
            shard, part = parts[done.key]
            moves += [Move(shard, part.staged, [done.result])] if done.result else []
            run.observer.pace.advance(part.size)
    return moves


def _widen(
    part: Output, path: str, schema: pa.Schema, staging: Path, drives: Drives | None, codec: str
) -> Output | None:
    with contextlib.suppress(OSError, pa.ArrowException), open_parquet(path) as old:
        if old.schema_arrow.equals(schema):
            return None
    rows = read_intact(part, path)
    try:
        columns = [
            rows[f.name].cast(f.type) if f.name in rows.column_names else pa.nulls(len(rows), f.type) for f in schema
        ]
    except pa.ArrowException as error:
        raise GdspipeError(f"{path} cannot take the new columns: {error}.\nStart afresh with --overwrite.") from None
    created = drives.create(part.name) if drives and part.host else store.create(staging / f"{uuid.uuid4().hex}.tmp")
    with store.writing(staging.parents[2]), created as file:
        write_parquet(pa.table(columns, schema), file, codec)
        return written(part, file)
