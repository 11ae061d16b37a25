"""`gdspipe.ingest` and `gdspipe.read`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack, overload

from gdspipe._api.pipeline import Pipeline
from gdspipe._errors import UsageError, plain_os_errors
from gdspipe._job import ingest as ingesting
from gdspipe._job.keywords import IngestOptions, PipelineOptions, SourceOptions, Sources
from gdspipe._job.options import check_options
from gdspipe._job.saving import free_folder
from gdspipe._model import StrPath
from gdspipe._pipeline.spec import Spec
from gdspipe._report.report import Report
from gdspipe._report.watch import Watcher
from gdspipe._runtime.cluster import current_client

if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from distributed import Client


def ingest(
    sources: Sources,
    out: StrPath | None = None,
    client: Client | None = None,
    pipeline: Pipeline | StrPath | None = None,
    **options: Unpack[IngestOptions],
) -> Report:
    """Read `sources`, apply `pipeline` and write Parquet to `out`. With no `out`, decode everything and only report.

    `options` are those of `gdspipe ingest`, by keyword: `shard_size="64MiB"`, `types={"C*": "string"}`. With no
    `client` or `scheduler`, a local cluster starts. Returns what `--json` prints. Raises `gdspipe.UsageError` for a
    wrong option, and `gdspipe.GdspipeError` when the data or the run fails. Notices go to the `gdspipe` logger.
    """
    with plain_os_errors():
        return ingesting.ingest(check_options(sources, options, out, _unwrapped(pipeline)), client, Watcher())


@overload
def read(sources: Sources, client: Client | None = None, **options: Unpack[SourceOptions]) -> DataFrame: ...
@overload
def read(
    sources: Sources,
    client: Client | None = None,
    pipeline: Pipeline | StrPath | None = None,
    *,
    save_fit: StrPath | None = None,
    **options: Unpack[PipelineOptions],
) -> DataFrame | dict[str, DataFrame]: ...
def read(
    sources: Sources,
    client: Client | None = None,
    pipeline: Pipeline | StrPath | None = None,
    *,
    save_fit: StrPath | None = None,
    **options: Unpack[PipelineOptions],
) -> DataFrame | dict[str, DataFrame]:
    """Read `sources` now, into a Dask DataFrame that the workers hold: of cuDF partitions on GPUs, else of pandas ones.

    The rows, their order and the checks are those of `ingest`, and so are the `options` that concern reading. A
    `pipeline` with a split gives a dict of frames, by subset. `save_fit` names a new folder for its fit, which
    `Pipeline.load` reads.

    `client` defaults to Dask's current one; the frame of any other is computed by `client.compute(frame)`. If a worker
    is lost later, whatever needs its partitions raises `gdspipe.GdspipeError`.
    """
    from gdspipe._job.read import read  # dask.dataframe takes a while to import.

    given = {name for name, value in options.items() if value is not None}
    if unwanted := given & ({"out"} | IngestOptions.__optional_keys__ - PipelineOptions.__optional_keys__):
        raise UsageError(f"read() takes no {min(unwanted)}=: it writes nothing, and runs on the cluster of its client.")
    with plain_os_errors():
        checked = check_options(sources, options, None, _unwrapped(pipeline))
        if save_fit is not None and not checked.pipeline:
            raise UsageError("save_fit= stores the fit of a pipeline, so it needs pipeline=.")
        return read(checked, client or current_client(), Watcher(), None if save_fit is None else free_folder(save_fit))


def _unwrapped(pipeline: Pipeline | StrPath | None) -> Spec | StrPath | None:
    return pipeline._spec if isinstance(pipeline, Pipeline) else pipeline
