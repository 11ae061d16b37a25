from typing import Any

import click

from gdspipe._cli._common import console, output_options, print_json
from gdspipe._cli._job import checked, cluster_options, reader_options, sources_argument


@click.command("head")
@sources_argument
@click.option("-n", "rows", type=int, default=10, metavar="N", help="How many rows to show. [default: 10]")
@reader_options
@cluster_options
@output_options
def command(sources: tuple[str, ...], rows: int, as_json: bool, **given: Any) -> None:
    """Show the first rows, as ingest would read them."""
    options = checked(sources, given)
    from gdspipe._job.head import head
    from gdspipe._profile.values import json_value
    from gdspipe._profile.view import print_rows
    from gdspipe._report.terminal import QuietWatcher

    table = head(options, rows, None, QuietWatcher(console(stderr=True)))
    types = {field.name: str(field.type) for field in table.schema}
    found = [dict(zip(types, map(json_value, row), strict=True)) for row in zip(*table.columns, strict=True)]
    if as_json:
        print_json({"schema": [{"name": name, "type": dtype} for name, dtype in types.items()], "rows": found})
    else:
        print_rows(console(), types, found)
