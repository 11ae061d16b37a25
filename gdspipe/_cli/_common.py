"""Options and output that every command shares."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gdspipe._messages import printable
from gdspipe._model import JsonObject

if TYPE_CHECKING:
    from rich.console import Console

Command = TypeVar("Command", bound=Callable[..., Any])


def stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator made of several, in the order that `--help` lists them."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


debug_option = click.option("--debug", is_flag=True, expose_value=False, help="Show tracebacks and Dask's log.")
output_options = stacked(
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else, on stdout."),
    debug_option,
)
scheduler_options = stacked(
    click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster at this address."),
    click.option("--scheduler-file", metavar="FILE", help="Use the Dask cluster that this file describes."),
)


def console(*, stderr: bool = False) -> Console:
    """A console that never reads markup. Pass users' text through `printable` first."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(document: JsonObject) -> None:
    click.echo(json.dumps({"version": 1} | document))


def notice(text: str) -> None:
    click.echo(f"Notice: {printable(text)}", err=True)
