from typing import Any

import click

from gdspipe._cli._common import console, output_options, print_json
from gdspipe._cli._job import checked, cluster_options, reader_options, sources_argument


@click.command("profile")
@sources_argument
@click.option("--html", metavar="FILE", help="Also write one offline page, with a chart for each column.")
@click.option("--suggest", metavar="FILE", help="Also write a pipeline to start from, to this new file.")
@click.option("--against", metavar="SOURCE", multiple=True, help="Name the columns that differ from this data's.")
@reader_options
@cluster_options
@output_options
def command(
    sources: tuple[str, ...],
    html: str | None,
    suggest: str | None,
    against: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Show the statistics of every column, from one pass over the rows."""
    options = checked(sources, given)
    from gdspipe._job.profile import profile
    from gdspipe._profile.view import print_profile
    from gdspipe._report.terminal import TerminalWatcher

    with TerminalWatcher(console(stderr=True)) as watcher:
        found = profile(options, None, watcher, against=against or None, html=html, suggest=suggest)
    if as_json:
        print_json(found)
    else:
        print_profile(console(), found)
