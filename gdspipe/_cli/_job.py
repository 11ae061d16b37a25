"""The options that the commands which read data share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from gdspipe._cli._common import output_options, stacked

if TYPE_CHECKING:
    from gdspipe._model import JsonObject
    from gdspipe._plan.options import Options

option = click.option


def _site_option(name: str, **settings: Any) -> Callable[[Any], Any]:
    """One that says where to run, and so may have a default in the environment. None of these changes the rows."""
    return option(name, envvar=f"GDSPIPE_{name[2:].replace('-', '_').upper()}", show_envvar=True, **settings)


def _unless_overridden(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """Either way to name a scheduler overrides the environment's. click takes the command line's options first."""
    sources = {context.get_parameter_source(name) for name in ("scheduler", "scheduler_file")}
    is_default = context.get_parameter_source(parameter.name or "") is click.core.ParameterSource.ENVIRONMENT
    return None if is_default and click.core.ParameterSource.COMMANDLINE in sources else value


sources_argument = click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
reader_options = stacked(
    option("--columns", metavar="A,B", help="Read only these columns; globs are allowed."),
    option("--filter", metavar="EXPR", help="Keep the rows where this SQL condition is true."),
    option("--snapshot", type=int, metavar="N", help="A Delta version or an Iceberg snapshot id. [default: current]"),
    option("--allow-empty", is_flag=True, help="Go on if a SOURCE, or a host, has no files."),
    option("--format", metavar="parquet|orc|arrow|csv|tsv|jsonl|json", help="Override the detected format."),
    option("--delimiter", metavar="TEXT", help="The separator; \\t for a tab."),
    option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    option("--names", metavar="A,B", help="Names for all the columns of delimited text."),
    option("--type", "types", metavar="COLUMN=TYPE", multiple=True, help="Declare a type, as in 'C*=string'."),
    option("--null", metavar="TEXT", multiple=True, help="A value that means null in every column."),
    option("--encoding", metavar="NAME", help="The text encoding."),
    option("--decimal", metavar=".|,", help="The decimal mark. Thousands marks are then understood too."),
    option("--date-format", metavar="FORMAT", help="How dates are spelled, as in %d/%m/%Y."),
    option("--quoting", metavar="double|backslash|none|escaped", help="How text is quoted or escaped."),
    option("--short-rows", metavar="pad", help="Fill rows that have too few fields with nulls."),
    option("--on-error", metavar="fail|quarantine", help="Stop at bad data, or set it aside. [default: fail]"),
    option("--max-rejects", metavar="N|P%", help="Fail if more rows than this are set aside."),
    option("--same-path", metavar="replicas|distinct", help="Read a path that several hosts have once, or on each."),
)
cluster_options = stacked(
    _site_option(
        "--scheduler", metavar="ADDRESS", callback=_unless_overridden, help="Use the Dask cluster at this address."
    ),
    _site_option(
        "--scheduler-file",
        metavar="FILE",
        callback=_unless_overridden,
        help="Use the Dask cluster that this file describes.",
    ),
    _site_option("--workers", type=int, metavar="N", help="The local cluster's size, or how many workers to wait for."),
    _site_option("--engine", metavar="auto|gpu|cpu", help="auto takes the GPU engine when it can run. [default: auto]"),
    _site_option(
        "--io", metavar="auto|gds|compat", help="gds never falls back; compat never enters cuFile. [default: auto]"
    ),
    _site_option("--affinity", metavar="balanced|strict|off", help="How much distance counts. [default: balanced]"),
    _site_option(
        "--gpu-memory", metavar="SIZE", help="The most that each worker takes. [default: 80% of what is free]"
    ),
    _site_option(
        "--cache-dir", metavar="DIR", help="Keep what is downloaded here, on each host, for later passes and runs."
    ),
    _site_option(
        "--cache-size", metavar="SIZE", help="The most to keep there. [default: half of the drive's free space]"
    ),
    option("--shard-size", metavar="SIZE", help="Stored bytes a shard. [default: by the job, up to 512MiB]"),
)
job_options = stacked(
    sources_argument,
    option("--out", metavar="DIR", help="Write Parquet here. Repeating the command resumes it."),
    option("--pipeline", metavar="FILE", help="Fit and apply this pipeline file."),
    option("--fitted", metavar="DIR", help="Apply the pipeline that the run in DIR fitted."),
    option("--score", is_flag=True, help="With --fitted, keep every row in order: no filter, split or shuffle."),
    option("--history", metavar="SOURCE", multiple=True, help="With --score, past rows for the pipeline's windows."),
    option("--tables", metavar="stored|current", help="Which to join, if a table has changed since the fit."),
    option("--parts-dir", metavar="DIR", multiple=True, help="Put the parts here, on each host; one for each drive."),
    option("--partition-by", metavar="A,B", help="Write Hive folders, such as day=2024-01-31/, by these columns."),
    option("--rows-per-file", type=int, metavar="N", help="The most rows in a part. Parts are cut evenly."),
    option("--compression", metavar="snappy|zstd|lz4|gzip|none", help="The output's codec. [default: snappy]"),
    option("--new-source", metavar="more|moved", help="Whether new files are more data, or the same again."),
    option("--new-columns", metavar="fail|ignore|add", help="What a later file's new column does. [default: fail]"),
    option("--overwrite", is_flag=True, help="Start afresh in a DIR that gdspipe wrote."),
    reader_options,
    cluster_options,
    output_options,
)


def checked(sources: tuple[str, ...], given: JsonObject) -> Options:
    from gdspipe._job.options import check_options

    keywords = {name: value for name, value in given.items() if value != () and name not in ("out", "pipeline")}
    options = check_options(sources, keywords, given.get("out"), given.get("pipeline"))
    from gdspipe._runtime.cluster import silence_dask

    silence_dask()
    return options
