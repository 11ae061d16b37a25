"""`read`: ingest's plan and passes, ending in a Dask DataFrame whose partitions stay where they were read."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import uuid
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.dataframe as dd
import distributed
import pyarrow as pa

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job import partitions, tasks
from gdspipe._job.options import Options
from gdspipe._job.run import Run, planned
from gdspipe._model import Shard
from gdspipe._report.watch import Watcher

_ROUNDS = 4
_SWEEP_SECONDS = 5


@dataclass(frozen=True)
class _Partition:
    held: partitions.Held
    future: distributed.Future


_Found = dict[int, tuple[str, list[_Partition]]]  # by shard, with its worker's address


def read(options: Options, client: distributed.Client, watcher: Watcher) -> Any:
    with planned(options, client, watcher, keeps_rows=True) as run:
        return run.settle(functools.partial(_frames, run, count_rejects=options.quarantine))


def _frames(run: Run, job: tasks.Job, *, count_rejects: bool) -> Any:
    binding, on_gpu = run.planner.binding, run.session.setup.engine == "gpu"
    empty = _empty_cudf(binding.schema) if on_gpu else partitions.as_pandas(binding.schema.empty_table())
    totals: dict[str, Any] = {}
    if count_rejects:  # only a commit counts them, and a visit makes none
        run.commit_pending(job)
        totals = run.checked_rows()
    found = _read_all(run, job, on_gpu)
    run.require_every_host()
    if not on_gpu:
        partitions.allow_nullable_quantiles()
        with contextlib.suppress(TimeoutError):  # a frozen worker must not hold us up
            run.session.client.run(
                partitions.allow_nullable_quantiles, on_error="ignore", callback_timeout=_SWEEP_SECONDS
            )
    rows = Counter(dict.fromkeys(binding.subsets, 0))
    for partition in found:
        rows[partition.held.subset] += partition.held.rows
    run.tell_surprises(totals | {"subsets": rows}, job.program)
    frames = {subset: _frame([p.future for p in found if p.held.subset == subset], empty) for subset in rows}
    return frames.get("", frames)


def _empty_cudf(schema: pa.Schema) -> Any:
    if not importlib.util.find_spec("dask_cudf"):
        raise GdspipeError(
            "A frame on GPUs needs dask-cudf on this client too.\n"
            "Install the cu12 or cu13 extra of gdspipe, or pass engine='cpu'."
        )
    for field in schema:
        if not partitions.cudf_holds(field.type):
            raise UsageError(
                f"A cuDF DataFrame cannot hold column {field.name!r} ({field.type}).\n"
                "Leave it out with columns=, take a struct's fields with ops.Derive, or pass engine='cpu'."
            )
    import cudf
    import dask_cudf  # noqa: F401 (it registers cuDF with Dask)

    return cudf.DataFrame.from_arrow(schema.empty_table())


def _frame(futures: list[distributed.Future], empty: Any) -> Any:
    with dask.config.set({"dataframe.convert-string": False}):  # it would make text of any object column
        if not futures:
            return dd.from_pandas(empty, npartitions=1, sort=False)
        return dd.from_delayed(futures, meta=empty, prefix="gdspipe-frame", verify_meta=False)


def _read_all(run: Run, job: tasks.Job, on_gpu: bool) -> list[_Partition]:
    """In source order. Shards whose worker is lost meanwhile are read again."""
    token, client, shards = uuid.uuid4().hex, run.session.client, run.planner.journal.live
    job = replace(job, program=None, visit=functools.partial(partitions.hold, token, job.program, on_gpu))
    found: _Found = {}

    def claim(shard: Shard, held: partitions.Held, address: str) -> _Partition:
        path, key = run.planner.catalog.files[shard.pieces[0].file].path, f"gdspipe-partition-{held.name}"
        return _Partition(held, client.submit(partitions.hand_over, token, held.name, path, key=key, workers=[address]))

    try:
        for _ in range(_ROUNDS):
            for shard, every, address in run.over(job, [s for s in shards if s.id not in found], "read"):
                found[shard.id] = address, [claim(shard, held, address) for held in every]
            found = _survivors(run, found)
            if len(found) == len(shards):
                return [partition for shard in shards for partition in found[shard.id][1]]
    finally:
        with contextlib.suppress(Exception):  # what attempts that lost have left; a frozen worker must not hold us up
            client.run(partitions.discard, token, on_error="ignore", callback_timeout=_SWEEP_SECONDS)
    raise GdspipeError(
        f"Workers were lost, with the partitions that they held, {_ROUNDS} times.\n"
        "The frame may not fit in their memory: read fewer columns= or rows, or add workers."
    )


def _survivors(run: Run, found: _Found) -> _Found:
    """Wait until Dask has the partitions, and then unpin them: a task pinned to a lost worker would wait for ever."""
    session, client = run.session, run.session.client

    def on(workers: Any) -> _Found:
        return {id: (address, every) for id, (address, every) in found.items() if address in workers}

    while True:
        found = on(session.members)
        futures = [partition.future for _, every in found.values() for partition in every]
        with contextlib.suppress(TimeoutError):
            with client.as_current():
                distributed.wait(futures, timeout=1)
            break
        list(session.events())
    client.sync(client.scheduler.set_restrictions, worker={future.key: None for future in futures})
    alive = on(client.nthreads())
    return {id: pair for id, pair in alive.items() if all(p.future.status == "finished" for p in pair[1])}
