"""`gdspipe bench`."""

import contextlib
import os

import click

from gdspipe._cli._common import console, output_options, print_json, scheduler_options
from gdspipe._errors import GdspipeError, UsageError


@click.command("bench")
@click.argument("path")
@click.option("--seconds", type=float, default=20, metavar="N", help="About how long to measure. [default: 20]")
@click.option(
    "--cache",
    type=click.Choice(["cold", "warm"]),
    default="cold",
    help="Drop the files from the page cache before each measurement, or load them. [default: cold]",
)
@scheduler_options
@output_options
def command(
    path: str, seconds: float, cache: str, scheduler: str | None, scheduler_file: str | None, as_json: bool
) -> None:
    """Time the same reads through each I/O path, side by side, and recommend settings for ingest.

    PATH is a file, folder or glob, and is only read. With a scheduler, every worker reads at once.
    """
    if not 0 < seconds <= 3600:
        raise UsageError(f"--seconds takes a number above 0 and up to 3600, not {seconds:g}.")
    if not path:
        raise UsageError("PATH is empty. Is a shell variable unset?")
    if "://" in path:
        raise UsageError("bench times reads from a drive, so PATH cannot be a URL.\nGive it a folder on that drive.")
    from rich.progress import Progress

    from gdspipe._bench import group
    from gdspipe._bench.run import bench
    from gdspipe._bench.view import print_bench
    from gdspipe._runtime import cluster

    cluster.silence_dask()
    source, errors = os.path.abspath(os.path.expanduser(path)), console(stderr=True)
    with contextlib.ExitStack() as stack:
        if scheduler or scheduler_file:
            client = stack.enter_context(cluster.connect(scheduler, scheduler_file))
            workers = stack.enter_context(group.on_cluster(client, source, cache, seconds))
        else:
            workers = stack.enter_context(group.alone(source, cache))
        bar = Progress(console=errors, transient=True, refresh_per_second=2)
        if errors.is_terminal:
            stack.enter_context(bar)
        task = bar.add_task("measuring", total=None)
        result = bench(workers, source, cache, seconds, lambda done, of: bar.update(task, completed=done, total=of))
    if as_json:
        print_json(result)
    else:
        print_bench(console(), result)
    if wrong := next((row for row in result["totals"] if row["wrong_bytes"]), None):
        raise GdspipeError(
            f"{wrong['wrong_bytes']}: the {wrong['path']} path gave other bytes than a plain read.\n"
            "Unless the file was being written, avoid that path until you know why; `gdspipe doctor` may say."
        )
