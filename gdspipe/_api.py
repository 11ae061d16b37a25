"""The public functions."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import distributed

from gdspipe._job import run
from gdspipe._job.options import check_options
from gdspipe._job.watch import Watcher
from gdspipe._pipeline import Pipeline
from gdspipe._report.tally import Report

Path = str | os.PathLike[str]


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
    return run.ingest(check_options(sources, options | {"out": out, "pipeline": pipeline}), client, Watcher())
