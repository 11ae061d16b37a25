"""The public functions."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import distributed

from gdspipe._errors import UsageError, plain_os_errors
from gdspipe._job import run
from gdspipe._job.options import check_options
from gdspipe._pipeline import Pipeline
from gdspipe._report.tally import Report
from gdspipe._report.watch import Watcher

Path = str | os.PathLike[str]
_NOT_FOR_READ = ("out", "compression", "overwrite", "new_source", "scheduler", "scheduler_file")


def ingest(
    sources: Path | Iterable[Path],
    out: Path | None = None,
    client: distributed.Client | None = None,
    pipeline: Pipeline | Path | None = None,
    **options: Any,
) -> Report:
    """Read `sources`, apply `pipeline` and write Parquet to `out`. With no `out`, decode everything and only report.

    `options` are those of `gdspipe ingest`, by keyword: `shard_size="64MiB"`, `types={"C*": "string"}`. With no
    `client` or `scheduler`, a local cluster starts. Returns what `--json` prints. Raises `gdspipe.UsageError` for a
    wrong option, and `gdspipe.GdspipeError` when the data or the run fails. Notices go to the `gdspipe` logger.
    """
    with plain_os_errors():
        return run.ingest(check_options(sources, options | {"out": out, "pipeline": pipeline}), client, Watcher())


def read(
    sources: Path | Iterable[Path],
    client: distributed.Client | None = None,
    pipeline: Pipeline | Path | None = None,
    **options: Any,
) -> Any:
    """Read `sources` now, into a Dask DataFrame that the workers hold: of cuDF partitions on GPUs, else of pandas ones.

    The rows, their order and the checks are those of `ingest`, and so are the `options` that concern reading. With
    `on_error="quarantine"` the sources are read twice. A `pipeline` with a split gives a dict of frames, by subset.

    `client` defaults to Dask's current one; the frame of any other is computed by `client.compute(frame)`. If a worker
    is lost later, whatever needs its partitions raises `gdspipe.GdspipeError`.
    """
    from gdspipe._job.read import read  # dask.dataframe takes a while to import

    for name in _NOT_FOR_READ:
        if options.get(name) is not None:
            raise UsageError(f"read() takes no {name}=: it writes nothing, and runs on the cluster of its client.")
    with plain_os_errors():
        checked = check_options(sources, options | {"pipeline": pipeline})
    try:
        client = client or distributed.get_client()
    except ValueError:
        raise UsageError(
            "read() needs a cluster that outlives it, to hold the frame.\nPass client=distributed.Client(...)."
        ) from None
    with plain_os_errors():
        return read(checked, client, Watcher())
