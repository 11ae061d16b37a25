"""The options that `ingest` and `plan` share, and how a terminal watches them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from gdspipe._cli._common import output_options, scheduler_options, stacked

if TYPE_CHECKING:
    from gdspipe._model import JsonObject
    from gdspipe._plan.options import Options

option = click.option
job_options = stacked(
    click.argument("sources", metavar="SOURCE...", nargs=-1, required=True),
    option("--out", metavar="DIR", help="Write Parquet here. Repeating the command resumes it."),
    option("--parts-dir", metavar="DIR", multiple=True, help="Put the parts here, on each host; one for each drive."),
    option("--cache-dir", metavar="DIR", help="Keep what is downloaded here, on each host, for later passes and runs."),
    option("--cache-size", metavar="SIZE", help="The most to keep there. [default: half of the drive's free space]"),
    option("--snapshot", type=int, metavar="N", help="A Delta version or an Iceberg snapshot id. [default: current]"),
    option("--columns", metavar="A,B", help="Read only these columns; globs are allowed."),
    option("--filter", metavar="EXPR", help="Keep the rows where this SQL condition is true."),
    option("--pipeline", metavar="FILE", help="Fit and apply this pipeline file."),
    option("--fitted", metavar="DIR", help="Apply the pipeline that the run in DIR fitted."),
    option("--score", is_flag=True, help="With --fitted, keep every row in order: no filter, split or shuffle."),
    option("--history", metavar="SOURCE", multiple=True, help="With --score, past rows for the pipeline's windows."),
    option("--partition-by", metavar="A,B", help="Write Hive folders, such as day=2024-01-31/, by these columns."),
    option("--rows-per-file", type=int, metavar="N", help="The most rows in a part. Parts are cut evenly."),
    option("--compression", metavar="snappy|zstd|lz4|gzip|none", help="The output's codec. [default: snappy]"),
    option("--tables", metavar="stored|current", help="Which to join, if a table has changed since the fit."),
    option("--new-source", metavar="more|moved", help="Whether new files are more data, or the same again."),
    option("--new-columns", metavar="fail|ignore|add", help="What a later file's new column does. [default: fail]"),
    option("--allow-empty", is_flag=True, help="Go on if a SOURCE, or a host, has no files."),
    option("--overwrite", is_flag=True, help="Start afresh in a DIR that gdspipe wrote."),
    scheduler_options,
    option("--workers", type=int, metavar="N", help="The local cluster's size, or how many workers to wait for."),
    option("--engine", metavar="auto|gpu|cpu", help="auto takes the GPU engine when it can run. [default: auto]"),
    option("--io", metavar="auto|gds|compat", help="gds never falls back; compat never enters cuFile. [default: auto]"),
    option("--affinity", metavar="balanced|strict|off", help="How much distance counts. [default: balanced]"),
    option("--same-path", metavar="replicas|distinct", help="Read a path that several hosts have once, or on each."),
    option("--shard-size", metavar="SIZE", help="Stored bytes a shard. [default: by the job, up to 512MiB]"),
    option("--gpu-memory", metavar="SIZE", help="The most that each worker takes. [default: 80% of what is free]"),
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
    output_options,
)


def checked(sources: tuple[str, ...], given: JsonObject) -> Options:
    from gdspipe._job.options import check_options

    keywords = {name: value for name, value in given.items() if value != () and name not in ("out", "pipeline")}
    options = check_options(sources, keywords, given["out"], given["pipeline"])
    from gdspipe._runtime.cluster import silence_dask

    silence_dask()
    return options
