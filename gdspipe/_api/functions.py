"""`gdspipe.ingest`, `read`, `head` and `profile`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack, overload

from gdspipe._api.pipeline import Pipeline
from gdspipe._compute.dataframes import to_exact_pandas
from gdspipe._errors import UsageError, plain_os_errors
from gdspipe._job import ingest as ingesting
from gdspipe._job.head import head as first_rows
from gdspipe._job.keywords import ClusterOptions, IngestOptions, PipelineOptions, SourceOptions, Sources
from gdspipe._job.options import check_options
from gdspipe._job.profile import profile as profiled
from gdspipe._job.saving import free_folder
from gdspipe._model import StrPath
from gdspipe._pipeline.spec import Spec
from gdspipe._profile.view import Profile
from gdspipe._report.notebook import watching
from gdspipe._report.report import Report
from gdspipe._report.watch import Watcher
from gdspipe._runtime.cluster import current_client

if TYPE_CHECKING:
    import pandas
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
    with plain_os_errors(), watching() as watcher:
        return ingesting.ingest(check_options(sources, options, out, _unwrapped(pipeline)), client, watcher)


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

    _allow_only(PipelineOptions, options, "read() takes no {}=: it writes nothing, and runs on its client's cluster.")
    with plain_os_errors(), watching() as watcher:
        checked = check_options(sources, options, None, _unwrapped(pipeline))
        if save_fit is not None and not checked.pipeline:
            raise UsageError("save_fit= stores the fit of a pipeline, so it needs pipeline=.")
        return read(checked, client or current_client(), watcher, None if save_fit is None else free_folder(save_fit))


def head(
    sources: Sources, n: int = 10, client: Client | None = None, **options: Unpack[ClusterOptions]
) -> pandas.DataFrame:
    """The first `n` rows of `sources`, as `ingest` would read them with these `options`."""
    _allow_only(ClusterOptions, options, "head() takes no {}=: it only reads.")
    with plain_os_errors():
        return to_exact_pandas(first_rows(check_options(sources, options), n, client, Watcher()))


def profile(
    sources: Sources,
    client: Client | None = None,
    *,
    against: Sources | None = None,
    html: StrPath | None = None,
    suggest: StrPath | None = None,
    **options: Unpack[ClusterOptions],
) -> Profile:
    """The statistics of every column of `sources`, from one pass over the rows.

    `against` names other data to compare with. `html` is a file to write a page to, and `suggest` a new file for a
    pipeline to start from. `options` are those of `ingest` that concern reading.
    """
    _allow_only(ClusterOptions, options, "profile() takes no {}=: it only reads.")
    with plain_os_errors(), watching() as watcher:
        return profiled(check_options(sources, options), client, watcher, against=against, html=html, suggest=suggest)


def _allow_only(allowed: Any, options: Mapping[str, object], refusal: str) -> None:
    others = {"out", "pipeline"} | IngestOptions.__optional_keys__ - allowed.__optional_keys__
    if unwanted := others & {name for name, value in options.items() if value is not None}:
        raise UsageError(refusal.format(min(unwanted)))


def _unwrapped(pipeline: Pipeline | StrPath | None) -> Spec | StrPath | None:
    return pipeline._spec if isinstance(pipeline, Pipeline) else pipeline
