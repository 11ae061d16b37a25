from typing import Any

import click

from gdspipe._cli._common import console, print_json
from gdspipe._cli._job import checked, job_options


@click.command("ingest")
@job_options
def command(sources: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Read, transform and write Parquet.

    SOURCE is a file, folder, glob, table or URL, resolved on the workers.
    Without --out, decode everything and only report.
    """
    options = checked(sources, given)
    from gdspipe._job.ingest import ingest
    from gdspipe._report.terminal import TerminalWatcher, print_report

    with TerminalWatcher(console(stderr=True)) as watcher:
        report = ingest(options, None, watcher)
    if as_json:
        print_json(report)
    else:
        print_report(console(), report)
