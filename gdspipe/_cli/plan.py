from typing import Any

import click

from gdspipe._cli._common import console, print_json
from gdspipe._cli._job import checked, job_options


@click.command("plan")
@job_options
def command(sources: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Show what ingest would do: files, formats, schema, steps and who is nearest to what."""
    options = checked(sources, given)
    from gdspipe._job.dry_run import dry_run
    from gdspipe._report.terminal import TerminalWatcher, print_plan

    with TerminalWatcher(console(stderr=True)) as watcher:
        found = dry_run(options, watcher)
    if as_json:
        print_json(found)
    else:
        print_plan(console(), found)
